package cleaner

import (
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	minBackoff = 2 * time.Second
	maxBackoff = 20 * time.Second
)

// backoff spaces out the cycles that call a failing store. Nothing sleeps: a
// cycle that comes too early leaves its work due. The zero value allows a call.
type backoff struct {
	delay time.Duration
	until time.Time
	cause error
}

// fail doubles the delay. That counts from the start of the cycle that failed,
// as the time for which a call hung is part of the delay.
func (b *backoff) fail(began time.Time, cause error, jitter bool) {
	b.delay = min(max(2*b.delay, minBackoff), maxBackoff)
	b.until = began.Add(b.delay)
	if jitter { // seeded by the clock, so that it repeats on a fake one
		random := rand.New(rand.NewPCG(uint64(began.UnixNano()), 0))
		b.until = b.until.Add(-time.Duration(random.Int64N(int64(b.delay / 4))))
	}
	b.cause = cause
}

// check returns the last failure while it is too early for another call, so that
// the job goes on counting as failing.
func (b *backoff) check() error {
	if time.Now().Before(b.until) {
		return fmt.Errorf("backing off after: %w", b.cause)
	}
	return nil
}
