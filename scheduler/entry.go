package scheduler

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/ebbstream/ebb/internal/logthrottle"
)

// entry is a job with its place in the schedule.
type entry struct {
	Spec
	metrics   jobMetrics
	singleton *singleton // nil unless the job is one

	// Written under Scheduler.mu, and read without it at the job's safe points. A
	// count, so that a cycle sees a pause even if a resume has followed it.
	pauses atomic.Uint64

	// Guarded by Scheduler.mu. A time is zero if there is none.
	nextTick         time.Time // a singleton has none: its store says when it is due
	wakeAt           time.Time // makes the job due once, and until then it ignores its ticks
	pendingSince     time.Time // the oldest tick, or wakeAt, that no cycle has served
	tick             time.Time // the last that a cycle has served, or will serve
	catchUpSince     time.Time // when a cycle left work that needs no tick
	request          *request  // the callers of RunNow that no cycle has served; nil if none
	paused           bool
	cyclesEnded      uint64
	current          *run      // nil between cycles
	idleSince        time.Time // the start, or the end of the last cycle or pause
	yieldedToOtherAt time.Time // when a cycle last yielded to another job
	backoff          time.Duration
	failure          string             // of the last cycle
	lastSeen         observation        // of a singleton's state
	cancelRecording  context.CancelFunc // nil unless recordAtStop is at work

	// A stream of errors must not hide a panic.
	errorLog, panicLog, timeoutLog logthrottle.Throttle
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

// dueSince returns since when the job has been due, or zero if it is not. Catching up
// does not make a job due.
func (e *entry) dueSince() time.Time {
	if e.request != nil {
		return earliest(e.request.at, e.pendingSince)
	}
	return e.pendingSince
}

func (e *entry) isDue() bool { return !e.dueSince().IsZero() }

// waitingSince returns since when the job has had a use for a worker, or zero.
func (e *entry) waitingSince() time.Time { return cmp.Or(e.dueSince(), e.catchUpSince) }

// start sets the first tick.
func (e *entry) start(now time.Time) {
	e.idleSince = now
	switch {
	case e.Singleton:
	case e.Schedule != nil:
		e.nextTick = e.tickAfter(now, now)
	default:
		e.nextTick = now
	}
}

// advance counts the ticks up to now, of which at most one stays pending.
func (e *entry) advance(now time.Time) {
	if first := e.nextTick; reached(first, now) {
		e.nextTick = e.tickAfter(first, now)
		if !e.paused && e.wakeAt.IsZero() {
			missed := e.countTicks(first, now)
			if e.pendingSince.IsZero() {
				e.pendingSince, e.tick = first, first
				missed--
			}
			e.metrics.missedTicks.Add(float64(missed))
		}
	}
	if reached(e.wakeAt, now) {
		if !e.paused {
			e.pendingSince = cmp.Or(e.pendingSince, e.wakeAt)
		}
		e.wakeAt = time.Time{}
	}
}

// reschedule decides when the job is next due, after a cycle has ended.
func (e *entry) reschedule(r *run, now time.Time) {
	e.idleSince, e.failure = now, r.failure()
	switch {
	case e.Singleton:
		e.observe(r.observed)
	case r.failed() && e.MaxBackoff > 0:
		e.backoff = e.nextBackoff(cmp.Or(e.backoff, r.cycle.interval))
		e.pendingSince, e.wakeAt = time.Time{}, now.Add(e.backoff)
	default:
		e.backoff, e.wakeAt = 0, time.Time{}
	}
}

// reached reports whether t is set and has come.
func reached(t, now time.Time) bool { return !t.IsZero() && !now.Before(t) }

// earliest treats the zero time as none.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
