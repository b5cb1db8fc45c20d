package scheduler

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ebbstream/ebb/internal/logthrottle"
)

// entry is a job with its place in the schedule.
type entry struct {
	Spec
	metrics jobMetrics

	// Written under Scheduler.mu, and read without it at the job's safe points. A
	// count, so that a cycle sees a pause even if a resume has followed it.
	pauses atomic.Uint64

	// Guarded by Scheduler.mu.
	nextTick         time.Time
	pendingTick      time.Time // the oldest tick that no cycle has served; zero if none
	request          *request  // the callers of RunNow that no cycle has served; nil if none
	paused           bool
	cancel           context.CancelFunc // of the running cycle; nil if none
	yieldedToOtherAt time.Time          // when a cycle last yielded to another job

	// Owned by the running cycle. A stream of errors must not hide a panic.
	errorLog, panicLog logthrottle.Throttle
}

// request is a cycle that callers of RunNow wait for.
type request struct {
	at     time.Time
	done   chan struct{} // closed once result and err are set
	result Result
	err    error
}

func (r *request) complete(result Result, err error) {
	r.result, r.err = result, err
	close(r.done)
}

func (e *entry) running() bool { return e.cancel != nil }

// dueSince returns since when the job has been due, or zero if it is not.
func (e *entry) dueSince() time.Time {
	if e.request != nil && (e.pendingTick.IsZero() || e.request.at.Before(e.pendingTick)) {
		return e.request.at
	}
	return e.pendingTick
}

// advanceTicks counts the ticks up to now, of which at most one stays pending.
func (e *entry) advanceTicks(now time.Time) {
	if now.Before(e.nextTick) {
		return
	}
	first := e.nextTick
	ticks := int64(now.Sub(first)/e.Interval) + 1
	e.nextTick = first.Add(time.Duration(ticks) * e.Interval)
	if e.paused {
		return
	}
	if e.pendingTick.IsZero() {
		e.pendingTick = first
		ticks--
	}
	e.metrics.missedTicks.Add(float64(ticks))
}

// byPriority puts the longest-due job first. Ties are common, because all jobs
// tick from one start, and the winner of a tie has to yield to the loser after
// one unit of work. So the job that last had to do that goes last: otherwise it
// would lose its budget at every tick.
func byPriority(a, b *entry) int {
	return cmp.Or(
		a.dueSince().Compare(b.dueSince()),
		a.yieldedToOtherAt.Compare(b.yieldedToOtherAt),
		cmp.Compare(a.Interval, b.Interval),
	)
}

// dispatch gives the free workers to the jobs that are first by priority. It must
// follow every change to the schedule. The caller holds s.mu.
func (s *Scheduler) dispatch() {
	if s.stopped.Load() {
		return
	}
	now := time.Now()
	if s.timer != nil {
		sleep := time.Duration(math.MaxInt64)
		for _, e := range s.entries {
			e.advanceTicks(now)
			sleep = min(sleep, e.nextTick.Sub(now))
		}
		s.timer.Reset(sleep)
	}

	var ready []*entry
	for _, e := range s.entries {
		if !e.running() && !e.dueSince().IsZero() {
			ready = append(ready, e)
		}
	}
	slices.SortStableFunc(ready, byPriority)
	free := s.workers - s.busy
	s.contended.Store(len(ready) > free)
	for _, e := range ready[:min(free, len(ready))] {
		s.begin(e, now)
	}
}

// begin takes a worker and starts a cycle, which serves both the pending tick
// and the pending request. The caller holds s.mu.
func (s *Scheduler) begin(e *entry, now time.Time) {
	e.metrics.startDelay.Observe(now.Sub(e.dueSince()).Seconds())
	ctx, cancel := context.WithCancel(context.Background())
	r := &run{
		entry:   e,
		request: e.request,
		logger:  s.logger,
		began:   now,
		cycle: Cycle{
			scheduler: s,
			entry:     e,
			pauses:    e.pauses.Load(),
			budgetEnd: now.Add(e.Budget),
			onDemand:  e.request != nil,
		},
	}
	e.pendingTick, e.request, e.cancel = time.Time{}, nil, cancel
	s.busy++
	s.metrics.busyWorkers.Inc()
	go func() {
		defer s.end(r)
		defer cancel()
		r.execute(ctx)
	}()
}

// end frees a cycle's worker.
func (s *Scheduler) end(r *run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.entry.cancel = nil
	if r.cycle.yieldedToOther.Load() {
		r.entry.yieldedToOtherAt = time.Now()
	}
	s.busy--
	s.metrics.busyWorkers.Dec()
	if r.request != nil {
		r.request.complete(r.result, r.err)
	}
	if s.stopped.Load() && s.busy == 0 {
		close(s.drained)
	}
	s.dispatch()
}
