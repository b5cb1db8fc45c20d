package scheduler

import (
	"cmp"
	"context"
	"slices"
	"time"
)

const (
	// maxSleep bounds how late a calendar's tick is after the wall clock has jumped.
	maxSleep = time.Minute

	// maxYieldDelay caps [Scheduler.yieldDelay].
	maxYieldDelay = 250 * time.Millisecond
)

// byPriority puts the longest-due job first, and those that only catch up last. Ties are
// common, because all jobs tick from one start, and the winner of a tie may have to yield
// to the loser. So the job that last had to do that goes last: otherwise it would lose its
// budget at every tick.
func byPriority(a, b *entry) int {
	if a.isDue() != b.isDue() {
		if a.isDue() {
			return -1
		}
		return 1
	}
	return cmp.Or(
		a.waitingSince().Compare(b.waitingSince()),
		a.yieldedToOtherAt.Compare(b.yieldedToOtherAt),
		cmp.Compare(a.Interval, b.Interval),
	)
}

// dispatch gives the free workers to the jobs that are first by priority. It must
// follow every change to the schedule. The caller holds s.mu.
func (s *Scheduler) dispatch() {
	if s.isStopped() {
		return
	}
	now := time.Now()
	if s.isStarted() {
		s.advance(now)
	}
	waiting := slices.DeleteFunc(slices.Clone(s.entries), func(e *entry) bool {
		return e.current != nil || e.waitingSince().IsZero()
	})
	slices.SortStableFunc(waiting, byPriority)

	var blocked []*entry
	for _, e := range waiting {
		if s.busy < s.workers && s.laneHolder(e) == nil {
			s.begin(e, now)
		} else if e.isDue() {
			blocked = append(blocked, e)
		}
	}
	for _, e := range s.entries {
		if e.current != nil {
			e.current.cycle.yieldAt.Store(new(s.yieldTime(e, blocked)))
		}
	}
}

// advance brings each job up to now, and sets the timer for the next change.
func (s *Scheduler) advance(now time.Time) {
	sleep := maxSleep
	for _, e := range s.entries {
		e.advance(now)
		if next := earliest(e.nextTick, e.wakeAt); !next.IsZero() {
			sleep = min(sleep, next.Sub(now))
		}
	}
	s.timer.Reset(sleep)
}

// laneHolder returns the job that runs in e's lane, or nil.
func (s *Scheduler) laneHolder(e *entry) *entry {
	for _, other := range s.entries {
		if e.Lane != "" && other.Lane == e.Lane && other.current != nil {
			return other
		}
	}
	return nil
}

// yieldTime returns when a running job should make way for one that is blocked, or zero.
// For a job that waits for its lane, only the lane's holder can.
func (s *Scheduler) yieldTime(running *entry, blocked []*entry) (at time.Time) {
	for _, e := range blocked {
		switch s.laneHolder(e) {
		case running:
			at = earliest(at, e.dueSince())
		case nil:
			at = earliest(at, e.dueSince().Add(s.yieldDelay(e)))
		}
	}
	return at
}

// yieldDelay is how long e waits for a worker before a cycle is cut short for it. Ticks
// come in bursts of cycles that take a millisecond, which one worker soon gets through,
// while a cycle that yields may have to wait an hour for its next.
func (s *Scheduler) yieldDelay(e *entry) time.Duration {
	if s.workers == 1 {
		return 0
	}
	return min(e.Budget/4, maxYieldDelay)
}

// begin takes a worker and starts a cycle, which serves both the pending tick
// and the pending request. The caller holds s.mu.
func (s *Scheduler) begin(e *entry, now time.Time) {
	ctx, cancel := context.WithCancel(context.Background())
	r := &run{
		entry:   e,
		request: e.request,
		cancel:  cancel,
		began:   now,
		waited:  now.Sub(e.waitingSince()),
		cycle: Cycle{
			scheduler: s,
			entry:     e,
			pauses:    e.pauses.Load(),
			tick:      e.tick,
			interval:  e.intervalAt(now),
			budgetEnd: now.Add(e.Budget),
			onDemand:  e.request != nil,
		},
	}
	r.cycle.yieldAt.Store(new(time.Time))
	if e.pendingSince.IsZero() && e.catchUpSince.IsZero() {
		r.cycle.tick, e.tick = now, now
	}
	e.pendingSince, e.catchUpSince, e.request, e.current = time.Time{}, time.Time{}, nil, r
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
	e, now := r.entry, time.Now()
	e.current = nil
	e.cyclesEnded++
	if r.cycle.yieldedToOther.Load() {
		e.yieldedToOtherAt = now
	}
	e.reschedule(r, now)
	held := e.Singleton && r.cycle.onDemand // see onDemandHold
	if r.mayCatchUp() && !held && s.isStarted() && !e.paused {
		e.catchUpSince = now
	}
	s.busy--
	s.metrics.busyWorkers.Dec()
	if r.request != nil {
		r.request.complete(r.result, r.err)
	}
	s.closeIfDrained()
	s.dispatch()
}
