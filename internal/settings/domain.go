package settings

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ebbstream/ebb/internal/units"
)

// Type is the kind of value that a key takes, as Kafka names them.
type Type int

// The types, with the numbers of Kafka's protocol.
const (
	Boolean Type = 1
	String  Type = 2
	Int     Type = 3
	Long    Type = 5
	Double  Type = 6
	List    Type = 7
)

// Normalize spells a valid value as Kafka describes it, such as "true" for "TRUE" and "7" for "007".
func (t Type) Normalize(value string) string {
	switch t {
	case Boolean:
		return strings.ToLower(value)
	case Int, Long:
		return strconv.FormatInt(parseChecked(value), 10)
	case Double:
		f, _ := strconv.ParseFloat(value, 64)
		if f == math.Trunc(f) {
			return strconv.FormatFloat(f, 'f', 1, 64)
		}
		return strconv.FormatFloat(f, 'f', -1, 64)
	case List:
		return strings.Join(splitList(value), ",")
	default:
		return value
	}
}

// domain is the set of values that a key accepts.
type domain struct {
	typ   Type
	valid func(value string) bool
	want  string // completes "want ..." in an error
	// canonical, if set, normalizes a value before it is checked and stored.
	canonical func(value string) string
}

func booleans() domain {
	return domain{typ: Boolean, valid: func(s string) bool { return isTrue(s) || strings.EqualFold(s, "false") }, want: "true or false"}
}

func ints(lowest, highest int64) domain {
	valid := func(s string) bool {
		n, err := strconv.ParseInt(s, 10, 64)
		return err == nil && lowest <= n && n <= highest
	}
	return domain{typ: Int, valid: valid, want: fmt.Sprintf("a whole number from %d to %d", lowest, highest)}
}

func longs(lowest int64) domain {
	d := ints(lowest, math.MaxInt64)
	d.typ = Long
	return d
}

func eraseTimes() domain {
	d := longs(time.Second.Milliseconds())
	inRange := d.valid
	d.valid = func(s string) bool { return s == "-1" || inRange(s) }
	d.want = "-1 or " + d.want
	return d
}

// undoTimes has a limit because a wait can't be shortened, not even one that was mistyped.
func undoTimes() domain {
	d := ints(0, (30 * 24 * time.Hour).Milliseconds())
	d.typ = Long
	return d
}

func ratios() domain {
	valid := func(s string) bool {
		f, err := strconv.ParseFloat(s, 64)
		return err == nil && 0 <= f && f <= 1
	}
	return domain{typ: Double, valid: valid, want: "a number from 0 to 1"}
}

func oneOf(choices ...string) domain {
	return domain{typ: String, valid: func(s string) bool { return slices.Contains(choices, s) }, want: "one of " + strings.Join(choices, ", ")}
}

func texts() domain { return domain{typ: String, valid: func(string) bool { return true }} }

func lists() domain { return domain{typ: List, valid: texts().valid} }

func names() domain {
	return domain{typ: String, valid: func(s string) bool { return s != "" }, want: "a name that is not empty"}
}

// minDedupeRetention is how long a Kafka producer retries by default.
const minDedupeRetention = 2 * time.Minute

func dedupeRetentions() domain {
	valid := func(s string) bool {
		_, ok := dedupeRetention(s)
		return ok
	}
	return domain{
		typ: String, valid: valid, canonical: normalizeZero,
		want: "a duration with a unit, such as 24h or 7d, of at least 2m (a producer may retry for that long), or 0 for ever",
	}
}

// normalizeZero rewrites any duration of zero as "0". An older broker reads only that as
// no limit: with "0s" it would expire each id at once.
func normalizeZero(duration string) string {
	if _, err := units.ParseDuration(duration); err == nil && !strings.ContainsAny(duration, "123456789") {
		return "0"
	}
	return duration
}

// dedupeRetention parses a value of dedupe.retention. A duration that overflows means no
// limit.
func dedupeRetention(s string) (ms int64, ok bool) {
	d, err := units.ParseDuration(s)
	if errors.Is(err, units.ErrOverflow) || s == "0" {
		return NoLimit, true
	}
	return d.Milliseconds(), err == nil && d >= minDedupeRetention
}

func cleanupPolicies() domain {
	valid := func(s string) bool {
		policies := splitList(s)
		return len(policies) > 0 && !slices.ContainsFunc(policies, func(p string) bool { return p != "delete" && p != "compact" })
	}
	return domain{typ: List, valid: valid, want: "delete, compact or compact,delete"}
}

func compacts(cleanupPolicy string) bool { return slices.Contains(splitList(cleanupPolicy), "compact") }

// parseChecked reads a value that ints or longs has accepted.
func parseChecked(checked string) int64 {
	n, _ := strconv.ParseInt(checked, 10, 64)
	return n
}

func isTrue(s string) bool { return strings.EqualFold(s, "true") }

// splitList splits a comma list, dropping blanks and repeats.
func splitList(list string) []string {
	var all []string
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		if item != "" && !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return all
}
