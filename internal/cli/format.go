package cli

import (
	"fmt"
	"strconv"
	"time"

	"github.com/ebbstream/ebb/internal/units"
)

// plural counts things: "1 record", "2 records".
func plural[N int | int32 | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func formatInt[N int | int32 | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

func fromSeconds(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

func formatRoundedSeconds(seconds float64) string {
	if seconds < 10 {
		return units.FormatDuration(fromSeconds(seconds).Round(100 * time.Millisecond))
	}
	return units.FormatDuration(fromSeconds(seconds).Round(time.Second))
}
