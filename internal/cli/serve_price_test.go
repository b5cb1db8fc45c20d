package cli

import (
	"io"
	"path/filepath"
	"testing"
)

func TestAPriceCanBeZeroButNothingOtherThanANumber(t *testing.T) {
	got, err := servedWith(t, []byte("price-get: 4e-4\nprice-storage: .015"), "serve --price-put=0")
	if err != nil {
		t.Fatal(err)
	}
	if c := got.config(); *c.PricePut != 0 || *c.PriceGet != 0.0004 || *c.PriceStorage != 0.015 {
		t.Errorf("got %v, %v and %v", *c.PricePut, *c.PriceGet, *c.PriceStorage)
	}
	for _, bad := range []string{"-1", "NaN", "inf", "0,023", "$0.023", "0x1p2", "1e999", ""} {
		_, _, err := prepared(t, "serve --price-storage="+bad)
		wantUsageError(t, err, `--price-storage: "`+bad+`" is not a number`)
	}
}

func TestAPriceOrALimitOfSeriesOutOfRangeIsRefused(t *testing.T) {
	// The missing certificate would end the start before any listening.
	missing := filepath.Join(t.TempDir(), "missing.pem")
	for flag, value := range map[string]string{"--price-put": "1e300", "--metrics-max-groups": "100001"} {
		grammar, command, err := parse(t, "serve", flag, value, "--tls-cert", missing, "--tls-key", missing)
		if err != nil {
			t.Fatal(err)
		}
		wantUsageError(t, grammar.Serve.Run(t.Context(), &console{err: io.Discard}, command), flag+": ")
	}
}
