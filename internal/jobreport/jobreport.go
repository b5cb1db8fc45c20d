// Package jobreport carries what a built-in job tells its broker beyond a
// cycle's result: its lag, its backoff and what it has freed. Public jobs import it,
// so it links no driver.
package jobreport

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ebbstream/ebb/internal/jobmetrics"
)

// Report is the lasting state of a built-in job.
type Report struct {
	Metrics *jobmetrics.Set          // which its scheduler retires at a stop
	Lag     *jobmetrics.Lag          // nil if the job has no lag gauge
	Backoff *atomic.Pointer[Backoff] // nil unless the job backs off by itself
}

// Source gives a job that embeds it a [Report]. It exports nothing, so under an unexported
// alias it adds nothing to the job's public API.
type Source struct{ report Report }

// NewSource returns the source of report.
func NewSource(report Report) Source { return Source{report} }

func (s Source) jobReport() Report { return s.report }

// Of returns the report of a job, which is zero unless that embeds a [Source].
func Of(job any) Report {
	if source, ok := job.(interface{ jobReport() Report }); ok {
		return source.jobReport()
	}
	return Report{}
}

// Backoff is a wait in which a job's cycles do no work.
type Backoff struct {
	Delay time.Duration
	Until time.Time
}

// Freed is what a job took out of logs, or the objects that it deleted or wrote.
type Freed struct{ Partitions, Objects, Bytes int64 }

// Tally adds up what some cycles have freed. The zero value is ready for use, and a
// nil one counts nothing. It is safe for concurrent use.
type Tally struct {
	mu      sync.Mutex
	freed   Freed
	trimmed map[int64]bool // by log
}

type tallyKey struct{}

// NewContext returns the context for a cycle that reports to tally.
func NewContext(ctx context.Context, tally *Tally) context.Context {
	return context.WithValue(ctx, tallyKey{}, tally)
}

// FromContext returns a cycle's tally, or nil if nobody has asked what it frees.
func FromContext(ctx context.Context) *Tally {
	tally, _ := ctx.Value(tallyKey{}).(*Tally)
	return tally
}

// Trimmed counts bytes that have left a log. The log counts once, however often it is trimmed.
func (t *Tally) Trimmed(log, bytes int64) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.trimmed == nil {
		t.trimmed = make(map[int64]bool)
	}
	t.trimmed[log] = true
	t.freed.Partitions = int64(len(t.trimmed))
	t.freed.Bytes += bytes
}

// Objects counts objects that the job has deleted or written.
func (t *Tally) Objects(objects, bytes int64) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.freed.Objects += objects
	t.freed.Bytes += bytes
}

// Freed returns the sums so far.
func (t *Tally) Freed() Freed {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.freed
}
