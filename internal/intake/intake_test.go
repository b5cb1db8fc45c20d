package intake

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch"
	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

var (
	now  = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	both = settings.Layers{Topic: map[string]string{"dedupe.enable": "true", "delay.enable": "true"}}.Values()
)

// record has headers given as key, value, key, value.
func record(value string, pairs ...string) kmsg.Record {
	r := kmsg.Record{Value: []byte(value)}
	for pair := range slices.Chunk(pairs, 2) {
		r.Headers = append(r.Headers, kmsg.Header{Key: pair[0], Value: []byte(pair[1])})
	}
	return r
}

func parse(topic settings.Values, records ...kmsg.Record) (Batch, error) {
	return Parse(batchtest.Encode(batchtest.Of(records...)), topic, now)
}

func split(t *testing.T, topic settings.Values, records ...kmsg.Record) Parts {
	t.Helper()
	b, err := parse(topic, records...)
	if err != nil {
		t.Fatal(err)
	}
	parts, err := b.Split()
	if err != nil {
		t.Fatal(err)
	}
	return parts
}

func TestDelayHeadersAcceptEachTimeFormat(t *testing.T) {
	inAYear := now.Add(meta.MaxDelay).UnixMilli()
	for _, c := range []struct {
		header, value string
		want          meta.Due
	}{
		{DelayHeader, "5000", meta.Due{AfterMs: 5000}},
		{DelayHeader, " 7\n", meta.Due{AfterMs: 7}},
		{DelayHeader, "-1", meta.Due{}},
		{DeliverAtHeader, "2030-01-01T02:00:00+02:00", meta.Due{At: now.UnixMilli()}},
		{DeliverAtHeader, "2030-01-01t00:00:00.0001z", meta.Due{At: now.UnixMilli() + 1}},
		{DeliverAtHeader, "1900-01-01T00:00:00Z", meta.Due{}},
		{DeliverAtHeader, "0", meta.Due{}},
		{DeliverAtHeader, "-1893456000", meta.Due{}},
		{DeliverAtHeader, "999999999", meta.Due{At: 999_999_999}},
		{DeliverAtHeader, "10000000000", meta.Due{At: 10_000_000_000}},
		{DeliverAtHeader, "1970-02-01T00:00:00Z", meta.Due{At: 2_678_400_000}},
		{DeliverAtHeader, strconv.FormatInt(inAYear, 10), meta.Due{At: inAYear}},
	} {
		if got := split(t, both, record("v", c.header, c.value)).Conditionals[0].Delay.Due; got != c.want {
			t.Errorf("%s %q is due %+v, want %+v", c.header, c.value, got, c.want)
		}
	}
}

func TestABadHeaderIsRefusedByName(t *testing.T) {
	strict := both
	strict.Dedupe.RequireID = true
	for want, headers := range map[string][]string{
		`x-delay "5s", want whole milliseconds`:       {DelayHeader, "5s"},
		`x-delay "", want`:                            {DelayHeader, ""},
		`x-delay "\x00\x00\x13\x88", want`:            {DelayHeader, "\x00\x00\x13\x88"},
		`x-delay "31622400001", which is more than a`: {DelayHeader, "31622400001"},
		`999", which is more than a year`:             {DelayHeader, strings.Repeat("9", 30)},
		`x-deliver-at "2030-01-02", want RFC 3339`:    {DeliverAtHeader, "2030-01-02"},
		`00Z", which is more than a year`:             {DeliverAtHeader, "2031-01-03T00:00:00Z"},
		"both x-delay and x-deliver-at":               {DelayHeader, "1", DeliverAtHeader, "1"},
		"no id in the header x-dedupe-id":             {"x-dedupe-id", ""},
	} {
		_, err := parse(strict, record("good", "x-dedupe-id", "1"), record("bad", append([]string{"x-dedupe-id", "2"}, headers...)...))
		if !errors.Is(err, batch.ErrInvalid) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "record 1 has") {
			t.Errorf("got %v, want an invalid batch with %q", err, want)
		}
	}
}

func TestATimeInAnotherUnitIsRefusedNamingTheUnit(t *testing.T) {
	for value, want := range map[string]string{
		"1893456000":          "Unix seconds: want milliseconds, such as 1893456000000",
		"+1000000000":         "Unix seconds",
		"9999999999":          "Unix seconds",
		"1893456000.5":        "Unix milliseconds",
		"1893456000000000":    "Unix milliseconds",
		"1893456000000000000": "Unix milliseconds",
	} {
		_, err := parse(both, record("v", DeliverAtHeader, value))
		if !errors.Is(err, batch.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an invalid batch with %q", value, err, want)
		}
	}
}

func TestATopicWithoutTheSettingsLeavesHeadersAlone(t *testing.T) {
	b, err := parse(settings.Layers{}.Values(), record("a", DelayHeader, "soon", "x-dedupe-id", "1"), record("b"))
	if err != nil || b.Conditionals != 0 || b.IgnoredDelays != 1 {
		t.Fatalf("%d conditional, %d ignored, %v", b.Conditionals, b.IgnoredDelays, err)
	}
	if parts, err := b.Split(); err != nil || !slices.Equal(parts.Immediate.AppendTo(nil), b.AppendTo(nil)) {
		t.Errorf("the batch was changed: %v", err)
	}
}

func TestDelayedRecordsAreSplitOffWithoutTheirDelayHeader(t *testing.T) {
	late := record("late", "trace", "t", DelayHeader, "9", "x-dedupe-id", "1")
	late.TimestampDelta64 = 99
	parts := split(t, both, record("plain"), late, record("twin", "x-dedupe-id", "1"), record("other", "x-dedupe-id", "2"))

	var immediate []string
	for _, r := range batchtest.Consume(t, parts.Immediate.AppendTo(nil)) {
		immediate = append(immediate, string(r.Value))
	}
	if !slices.Equal(immediate, []string{"plain", "twin", "other"}) || parts.MaxTime != 0 || len(parts.Delayed) != 1 {
		t.Fatalf("immediate records %q up to time %d, and %d delayed", immediate, parts.MaxTime, len(parts.Delayed))
	}
	r := batchtest.Consume(t, parts.Delayed[0].AppendTo(nil))[0]
	if string(r.Value) != "late" || r.Timestamp.UnixMilli() != 99 || len(r.Headers) != 2 || r.Headers[0].Key != "trace" || r.Headers[1].Key != "x-dedupe-id" {
		t.Errorf("the delayed record is %+v", r)
	}
	m := parts.Conditionals
	if len(m) != 3 || m[0].Delay == nil || m[0].ID != m[1].ID || m[1].ID == m[2].ID || m[1].Record != 1 || m[2].Record != 2 {
		t.Errorf("conditional records = %+v", m)
	}

	if parts := split(t, both, late); parts.Immediate.Size() != 0 || parts.MaxTime != math.MinInt64 {
		t.Errorf("a batch of delayed records leaves %d bytes", parts.Immediate.Size())
	}
}

func FuzzHeaders(f *testing.F) {
	f.Add(DelayHeader, "5000", "x-dedupe-id", "a")
	f.Add(DeliverAtHeader, "2030-01-01T00:00:00.5+01:00", DelayHeader, "")
	f.Add(DeliverAtHeader, "-9223372036854775809", "", "")
	f.Fuzz(func(t *testing.T, key1, value1, key2, value2 string) {
		b, err := parse(both, record("v", key1, value1, key2, value2))
		if err != nil {
			if !errors.Is(err, batch.ErrInvalid) && !errors.Is(err, batch.ErrTooLarge) {
				t.Fatal(err)
			}
			return
		}
		parts, err := b.Split()
		if err != nil || len(parts.Conditionals) != b.Conditionals {
			t.Fatalf("%d conditional records of %d, %v", len(parts.Conditionals), b.Conditionals, err)
		}
		for i, delayedBatch := range parts.Delayed {
			due, longest := parts.Conditionals[i].Delay.Due, meta.MaxDelay.Milliseconds()
			if due.At < 0 || due.At > now.UnixMilli()+longest || due.AfterMs < 0 || due.AfterMs > longest {
				t.Errorf("due = %+v", due)
			}
			if again, err := Parse(delayedBatch.AppendTo(nil), both, now); err != nil || again.RebuiltBytes > 0 {
				t.Errorf("the stored record has %d bytes to rebuild, %v", again.RebuiltBytes, err)
			}
		}
	})
}
