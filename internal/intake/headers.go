package intake

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ebbstream/ebb/internal/batch"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

// The headers that delay a record.
const (
	DelayHeader     = "x-delay"      // milliseconds from the commit
	DeliverAtHeader = "x-deliver-at" // RFC 3339, or Unix milliseconds
)

// maxTimeText bounds a header that is read as a time.
const maxTimeText = 64

// rules are the topic's settings that decide which headers apply.
type rules struct {
	dedupe settings.Dedupe
	delay  bool
	now    int64 // Unix ms; only the limit on delays depends on it
}

// headers is the parsed dedupe and delay headers of one record.
type headers struct {
	id           []byte // nil if it has none; valid as long as the record
	delayed      bool
	due          meta.Due
	ignoredDelay bool
}

// read takes the last of the headers that share a key, as Kafka's clients do.
// An error completes "record N ...".
func (ru rules) read(r batch.Record) (h headers, err error) {
	var (
		delay, deliverAt       []byte
		hasDelay, hasDeliverAt bool
	)
	for key, value := range r.Headers() {
		if ru.dedupe.Enable && string(key) == ru.dedupe.Header {
			h.id = value
		}
		switch string(key) {
		case DelayHeader:
			delay, hasDelay = value, true
		case DeliverAtHeader:
			deliverAt, hasDeliverAt = value, true
		}
	}
	if len(h.id) == 0 {
		h.id = nil
		if ru.dedupe.Enable && ru.dedupe.RequireID {
			return h, fmt.Errorf("has no id in the header %s, and the topic has dedupe.require.id", ru.dedupe.Header)
		}
	}

	switch {
	case !hasDelay && !hasDeliverAt:
		return h, nil
	case !ru.delay:
		h.ignoredDelay = true
		return h, nil
	case hasDelay && hasDeliverAt:
		return h, fmt.Errorf("has both %s and %s: give one", DelayHeader, DeliverAtHeader)
	case hasDelay:
		if h.due.AfterMs, err = parseDelay(timeText(delay)); err != nil {
			return h, fmt.Errorf("has %s %.40q, %w", DelayHeader, delay, err)
		}
	default:
		if h.due.At, err = parseDeliverAt(timeText(deliverAt), ru.now); err != nil {
			return h, fmt.Errorf("has %s %.40q, %w", DeliverAtHeader, deliverAt, err)
		}
	}
	h.delayed = true
	return h, nil
}

func timeText(value []byte) string {
	if len(value) > maxTimeText {
		return ""
	}
	return strings.TrimSpace(string(value))
}

var errTooFar = errors.New("which is more than a year (366 days) away")

func parseDelay(text string) (ms int64, err error) {
	ms, err = strconv.ParseInt(text, 10, 64)
	switch {
	case ms > meta.MaxDelay.Milliseconds():
		return 0, errTooFar
	case err != nil:
		return 0, errors.New("want whole milliseconds as text, such as 5000")
	}
	return max(ms, 0), nil
}

// Unix seconds have ten digits from 2001 to 2286. As milliseconds they would be
// in 1970, and due at once.
const minUnixSeconds, maxUnixSeconds = 1_000_000_000, 9_999_999_999

func parseDeliverAt(text string, now int64) (at int64, err error) {
	at, err = strconv.ParseInt(text, 10, 64)
	isNumber := !errors.Is(err, strconv.ErrSyntax)
	if !isNumber {
		var t time.Time
		t, err = time.Parse(time.RFC3339, strings.ToUpper(text))
		at = t.Add(time.Millisecond - 1).UnixMilli() // rounded up, so as not to be early
	}
	switch tooFar := at > now+meta.MaxDelay.Milliseconds(); {
	case isNumber && minUnixSeconds <= at && at <= maxUnixSeconds:
		return 0, fmt.Errorf("which has the ten digits of Unix seconds: want milliseconds, such as %d", at*1000)
	case isNumber && tooFar:
		return 0, fmt.Errorf("%w as Unix milliseconds", errTooFar)
	case tooFar:
		return 0, errTooFar
	case err != nil:
		return 0, errors.New("want RFC 3339 or Unix milliseconds as text, such as 2030-01-02T15:04:05Z")
	}
	return max(at, 0), nil
}
