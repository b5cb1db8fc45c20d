package controlplane

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/ebbstream/ebb/internal/settings"
)

const maxAgeMillis = math.MaxInt64 / int64(time.Millisecond)

// Policy says what retention removes from a log, an extent at a time. A limit of zero is
// none, so the zero value keeps everything.
type Policy struct {
	// MaxAge removes the records that were committed longer ago, by the database's clock.
	// It is rounded up to a millisecond.
	MaxAge time.Duration
	// MaxBytes is the size to which the log is trimmed, and never below.
	MaxBytes int64
}

// settings returns the policy as those of a topic.
func (p Policy) settings() (map[string]string, error) {
	if p.MaxAge < 0 || p.MaxBytes < 0 {
		return nil, fmt.Errorf("the policy %+v has a negative limit; zero is no limit", p)
	}
	millis := p.MaxAge.Milliseconds()
	if p.MaxAge%time.Millisecond != 0 && millis < maxAgeMillis {
		millis++
	}
	return map[string]string{
		"retention.ms":    strconv.FormatInt(cmp.Or(millis, settings.NoLimit), 10),
		"retention.bytes": strconv.FormatInt(cmp.Or(p.MaxBytes, settings.NoLimit), 10),
	}, nil
}

func policyOf(v settings.Values) Policy {
	return Policy{MaxAge: time.Duration(max(v.RetentionMs, 0)) * time.Millisecond, MaxBytes: max(v.RetentionBytes, 0)}
}
