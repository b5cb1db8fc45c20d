package cli

import (
	"math/big"
	"strings"
	"testing"
	"time"
)

func FuzzPositionTakesANumberAsWritten(f *testing.F) {
	for _, seed := range []string{"start", " END ", "0", "-5", "010", "9223372036854775808", "2h", "-1d", "2026-01-31 08:00:00Z"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := parsePosition(text)
		if err != nil || (p.kind != atOffset && p.kind != beforeEnd) {
			return
		}
		offset := p.offset
		if p.kind == beforeEnd {
			offset = -offset
		}
		if written, ok := new(big.Int).SetString(strings.TrimSpace(text), 10); !ok || p.offset < 0 || written.Cmp(big.NewInt(offset)) != 0 {
			t.Fatalf("%q is taken for %+v", text, p)
		}
	})
}

func FuzzDueTimeSurvivesPrinting(f *testing.F) {
	for _, seed := range []string{"now", "2h", "5000", "1900000000000", "2030-01-31t08:00:00.0001+01:00", "1970-01-01T00:00:00Z"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
		var due, again dueTime
		if due.UnmarshalText([]byte(text)) != nil {
			return
		}
		ms := due.unixMilli(now)
		if ms <= 0 {
			t.Fatalf("%q is %d, and a query takes that for no time at all", text, ms)
		}
		if ms >= time.Date(10_000, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli() { // past RFC 3339, and past any delay
			return
		}
		if err := again.UnmarshalText([]byte(formatDueTime(ms))); err != nil || again.unixMilli(now) != ms {
			t.Fatalf("%q is %d, but its printed form is %d, %v", text, ms, again.unixMilli(now), err)
		}
	})
}
