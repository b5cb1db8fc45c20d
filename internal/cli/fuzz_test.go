package cli

import (
	"math"
	"math/big"
	"net/url"
	"strconv"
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

// A parameter that is ignored could leave a port without its login.
func FuzzListenerLosesNoParameter(f *testing.F) {
	for _, seed := range []string{"A://:1", "b://h:1/?auth=sasl&tls=true&advertise=x:2", "A://:1?auth=sasl;tls=1", "A://:1?tls-cert=a%20b&tls-key=k", "A://:1?auth=a&auth=b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		l, err := parseListener(text)
		if err != nil {
			return
		}
		_, query, _ := strings.Cut(strings.TrimSpace(text)[len(l.Name):], "?")
		given, _ := url.ParseQuery(query)
		taken := map[string]string{"advertise": l.Advertise, "auth": string(l.Auth), "tls-cert": l.TLSCert, "tls-key": l.TLSKey}
		for key, values := range given {
			secure, _ := strconv.ParseBool(values[0])
			if len(values) != 1 || key == "tls" && secure != l.TLS || key != "tls" && taken[key] != values[0] {
				t.Errorf("%q is taken for %+v", text, l)
			}
		}
	})
}

func FuzzPriceIsFiniteAndNotNegative(f *testing.F) {
	for _, seed := range []string{"0.005", " 1e-3 ", "-0", "NaN", "1e999", "0x1p2", "1_0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var p price
		if err := p.UnmarshalText([]byte(text)); err == nil && (math.Signbit(float64(p)) || !(p <= math.MaxFloat64)) {
			t.Errorf("%q is taken for %v", text, p)
		}
	})
}
