package cli

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/units"
)

// maxDelayedKey keeps a URL within the server's limit on headers, though each byte
// may take three.
const maxDelayedKey = 4 << 10

type delayedCmd struct {
	List       delayedListCmd       `cmd:"" help:"List a topic's delayed records, in the order of delivery."`
	Show       delayedShowCmd       `cmd:"" help:"Print one delayed record whole."`
	Cancel     delayedCancelCmd     `cmd:"" help:"Drop delayed records, so that they are never delivered."`
	Reschedule delayedRescheduleCmd `cmd:"" help:"Give delayed records a new time."`

	jsonFlag
	adminFlags
}

// delayedPath needs no escaping, since it refuses a name that would. id may be nil.
func delayedPath(topic string, id *int64) (string, error) {
	if err := meta.CheckTopicName(topic); err != nil {
		return "", usageError{err}
	}
	switch {
	case id == nil:
		return "/v1/delayed/" + topic, nil
	case *id < 1:
		return "", usagef("%d is not the id of a record: ids begin at 1", *id)
	}
	return fmt.Sprintf("/v1/delayed/%s/%d", topic, *id), nil
}

// delayedFilter picks the records that match all of the flags given.
type delayedFilter struct {
	Partition *index   `env:"-" selects:"" short:"p" group:"Selection" example:"0" placeholder:"N" help:"Only records of this partition."`
	Key       *string  `env:"-" selects:"" short:"k" group:"Selection" xor:"key" placeholder:"KEY" help:"Only records with this key."`
	KeyBase64 *string  `name:"key-base64" env:"-" selects:"" group:"Selection" xor:"key" placeholder:"KEY" help:"The same, for a key that can't be typed."`
	From      *dueTime `env:"-" selects:"" group:"Selection" placeholder:"TIME" help:"Only records due at or after this: now, a duration from now (2h) or a time (2030-01-31T08:00:00Z)."`
	Until     *dueTime `env:"-" selects:"" group:"Selection" placeholder:"TIME" help:"Only records due before this."`
}

func (f *delayedFilter) query() (q adminapi.DelayedQuery, err error) {
	now := time.Now()
	q.Partition = (*int32)(f.Partition)
	if f.From != nil {
		q.From = f.From.unixMilli(now)
	}
	if f.Until != nil {
		if q.Until = f.Until.unixMilli(now); q.From >= q.Until {
			return q, usagef("--from must be before --until, which is excluded")
		}
	}
	switch {
	case f.Key != nil:
		q.Key = *f.Key
	case f.KeyBase64 != nil:
		key, err := base64.StdEncoding.DecodeString(*f.KeyBase64)
		if err != nil {
			return q, usagef("--key-base64: %.80q is not base64; for example --key-base64=AAE=", *f.KeyBase64)
		}
		q.Key = string(key)
	default:
		return q, nil
	}
	// An empty key is most likely a variable that a script forgot to set.
	if q.Key == "" || len(q.Key) > maxDelayedKey {
		return q, usagef("the key has %d bytes, and one to search for must have 1 to %d", len(q.Key), maxDelayedKey)
	}
	return q, nil
}

// dueTime is an instant, or a duration from now.
type dueTime struct {
	at    time.Time // zero for a duration
	after time.Duration
}

// UnmarshalText reads a bare number as Unix milliseconds only if it has the length
// of one: 5000 is more likely a duration that lacks its unit than a day in 1970.
func (t *dueTime) UnmarshalText(data []byte) error {
	const leastUnixMilli = 1e12
	text := strings.TrimSpace(string(data))
	if text == "now" {
		*t = dueTime{}
	} else if after, err := units.ParseDuration(text); err == nil {
		*t = dueTime{after: after}
	} else if at, err := time.Parse(time.RFC3339, strings.ToUpper(text)); err == nil && at.UnixMilli() > 0 {
		*t = dueTime{at: at.Add(time.Millisecond - 1)} // rounded up, as a header is
	} else if ms, err := strconv.ParseInt(text, 10, 64); err == nil && ms >= leastUnixMilli {
		*t = dueTime{at: time.UnixMilli(ms)}
	} else {
		return fmt.Errorf("%q is not a time: write now, a duration from now such as 2h, "+
			"a time such as 2030-01-31T08:00:00Z, or Unix milliseconds", data)
	}
	return nil
}

func (t dueTime) unixMilli(now time.Time) int64 {
	if t.at.IsZero() {
		return now.Add(t.after).UnixMilli()
	}
	return t.at.UnixMilli()
}

// formatDueTime prints Unix milliseconds in a form that [dueTime] reads back.
func formatDueTime(ms int64) string {
	return time.UnixMilli(ms).UTC().Format("2006-01-02T15:04:05.000Z")
}
