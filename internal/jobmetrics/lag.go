package jobmetrics

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Lag is a gauge of how overdue a job's oldest work is. It stores a point in
// time and not a number, so it keeps rising while the job hangs, fails or does
// not run, and a scrape costs no query. It is zero until the first cycle.
//
// A cycle calls Begin, then Behind or CaughtUp as it learns more, then End.
type Lag struct {
	prometheus.Collector

	mu      sync.Mutex
	due     time.Time // when the oldest known work fell due or, with none, when the next check does
	failing time.Time // due, as it was when the current run of failed cycles began
}

// NewLag returns a gauge, in seconds, that is not yet registered.
func NewLag(name, help string) *Lag {
	l := new(Lag)
	l.Collector = prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return l.Overdue().Seconds() })
	return l
}

// Begin notes that the job is about to look for work. Until it has the answer,
// there may be some.
func (l *Lag) Begin() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.due = earliest(l.due, time.Now())
}

// Behind notes how overdue the oldest work is now.
func (l *Lag) Behind(overdue time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.due = time.Now().Add(-overdue)
}

// CaughtUp notes that no work is due. The gauge stays at zero until the job
// has let nextCheck pass without another check.
func (l *Lag) CaughtUp(nextCheck time.Duration) {
	l.Behind(-nextCheck)
}

// End notes how the cycle ended. Work that fails goes to the back of its queue,
// where it no longer looks overdue, so after a failure only a cycle that succeeds lowers
// the gauge.
func (l *Lag) End(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.failing = time.Time{}
		return
	}
	l.failing = earliest(l.failing, earliest(l.due, time.Now()))
}

// Overdue is the gauge's value.
func (l *Lag) Overdue() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	return now.Sub(earliest(earliest(l.due, l.failing), now))
}

// earliest treats the zero time as unset.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
