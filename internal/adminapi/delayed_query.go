package adminapi

import (
	"fmt"
	"math"
	"net/url"
)

// The query parameters that encode a [DelayedQuery].
const (
	DelayedParamPartition = "partition"
	DelayedParamKey       = "key"
	DelayedParamFrom      = "from"
	DelayedParamUntil     = "until"
	DelayedParamAll       = "all"
	DelayedParamAfter     = "after"
	DelayedParamLimit     = "limit"
)

// DelayedQuery picks some of a topic's delayed records. A zero field picks all.
type DelayedQuery struct {
	Partition   *int32
	Key         string // its bytes
	From, Until int64  // bound the due time, in Unix ms; Until is excluded
	// All lets a change go ahead though nothing above narrows it.
	All bool

	After string // "next" of the previous response
	Limit int    // of this request; at most [MaxDelayedPage]
}

// Encode returns q as a URL query string.
func (q DelayedQuery) Encode() string {
	values := url.Values{}
	set := func(name string, given bool, value string) {
		if given {
			values.Set(name, value)
		}
	}
	if q.Partition != nil {
		values.Set(DelayedParamPartition, fmt.Sprint(*q.Partition))
	}
	set(DelayedParamKey, q.Key != "", q.Key)
	set(DelayedParamFrom, q.From != 0, fmt.Sprint(q.From))
	set(DelayedParamUntil, q.Until != 0, fmt.Sprint(q.Until))
	set(DelayedParamAll, q.All, "true")
	set(DelayedParamAfter, q.After != "", q.After)
	set(DelayedParamLimit, q.Limit != 0, fmt.Sprint(q.Limit))
	return values.Encode()
}

// Narrows reports whether the query can leave any of a topic's records out.
func (q DelayedQuery) Narrows() bool {
	return q.Partition != nil || q.Key != "" || q.From != 0 || q.Until != 0
}

// CheckUnits refuses a bound in another unit than milliseconds, which would make a
// change pick every record. The minimum and maximum values pass: they mean "no bound".
func (q DelayedQuery) CheckUnits() error {
	const least, most = 1e11, 1e15   // above any Unix time in seconds; below any in microseconds
	const maxSafeInteger = 1<<53 - 1 // JavaScript's Number.MAX_SAFE_INTEGER
	switch {
	case 1 < q.From && q.From < least:
		return fmt.Errorf("from is %d, which in Unix milliseconds is before 1974 and so leaves no record out: check its unit", q.From)
	case most < q.Until && q.Until < math.MaxInt64 && q.Until != maxSafeInteger:
		return fmt.Errorf("until is %d, which in Unix milliseconds is after the year 30000 and so leaves no record out: check its unit", q.Until)
	}
	return nil
}
