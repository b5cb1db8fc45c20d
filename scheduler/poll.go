package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

const (
	// pollInterval is how long a change that another scheduler made to a singleton can go unseen.
	pollInterval = time.Second
	pollTimeout  = 5 * time.Second
)

// observation is what one read has shown of a singleton's state, with its times by the
// local clock. The zero value stands for a read that failed.
type observation struct {
	at       time.Time
	dueAt    time.Time // when to ask for the lease, not before at; zero if never
	catchUp  bool      // a spare worker may ask for it now
	nextTick time.Time
	holder   string
	backoff  time.Duration
	failure  string
}

func (s *singleton) observation(st *singletonState, now time.Time) observation {
	o := observation{at: time.Now(), catchUp: reached(st.CatchUpAt, now), backoff: st.Backoff, failure: st.Failure}
	local := func(t time.Time) time.Time {
		if t.IsZero() {
			return t
		}
		return o.at.Add(max(t.Sub(now), 0))
	}
	o.dueAt, o.nextTick = local(s.dueAt(st, now)), local(s.nextTick(st, now))
	if st.isLeased(now) {
		o.holder = st.Holder
	} else if st.hasUnfinishedRun() {
		o.dueAt = local(latest(st.NotBefore, now))
	}
	return o
}

// observe schedules a singleton by what a read has shown. The caller holds Scheduler.mu.
func (e *entry) observe(o observation) {
	if o.at.IsZero() || o.at.Before(e.lastSeen.at) {
		return
	}
	e.lastSeen, e.failure = o, o.failure
	if e.current != nil {
		return
	}
	e.wakeAt = o.dueAt
	if !reached(o.dueAt, o.at) {
		e.pendingSince = time.Time{}
	}
	if !o.catchUp {
		e.catchUpSince = time.Time{}
	}
}

// poll follows a singleton's state until the scheduler stops. It takes no worker, so a
// singleton that is not due costs the other jobs nothing.
func (s *Scheduler) poll(e *entry) {
	defer s.endPoll()
	for !s.isStopped() {
		s.pollOnce(e)
		select {
		case <-time.After(pollInterval):
		case <-s.running.Done():
		}
	}
}

func (s *Scheduler) endPoll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.polls--
	s.closeIfDrained()
}

// recordAtStop makes the last attempts to store the end of a singleton's cycle, as no poll
// follows a stop. The caller holds s.mu.
func (s *Scheduler) recordAtStop(e *entry) {
	ctx, cancel := context.WithCancel(context.Background())
	e.cancelRecording = cancel
	s.polls++
	go func() {
		defer s.endPoll()
		defer cancel()
		_, _ = e.singleton.updateWithRetries(ctx, noChange) // the cycle has reported the failure
		s.mu.Lock()
		defer s.mu.Unlock()
		e.cancelRecording = nil
	}()
}

func (s *Scheduler) pollOnce(e *entry) {
	ctx, cancel := context.WithTimeout(s.running, pollTimeout)
	defer cancel()
	s.mu.Lock()
	began, cyclesEnded := time.Now(), e.cyclesEnded
	s.mu.Unlock()
	seen, err := e.singleton.update(ctx, noChange)

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case began.Before(e.lastSeen.at): // a cycle has seen a state that may be newer
	case cyclesEnded != e.cyclesEnded: // the lease of that cycle would pass for one that nobody uses
	case err == nil:
		e.observe(seen)
		if seen.catchUp && e.current == nil && !e.paused {
			e.catchUpSince = cmp.Or(e.catchUpSince, seen.at)
		}
	case e.current == nil && e.wakeAt.IsZero():
		e.wakeAt = time.Now() // it may be due, and a cycle that can't begin reports the error
	}
	s.dispatch()
}

// acquire takes the lease for a singleton's cycle, and shows that in the job's status.
func (r *run) acquire(ctx context.Context) (err error) {
	r.cycle.lease, r.observed, err = r.entry.singleton.acquire(ctx, r.cycle.onDemand)
	if err != nil {
		return err
	}
	r.cycle.tick = r.cycle.lease.tick
	s := r.cycle.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	r.entry.observe(r.observed)
	return nil
}

// release ends the lease of a singleton's cycle. If that fails, so does the cycle. A
// cycle that was cancelled leaves its lease to run out.
func (r *run) release(ctx context.Context) {
	if r.cycle.lease == nil || ctx.Err() != nil {
		return
	}
	var err error
	r.observed, err = r.cycle.lease.release(ctx, r)
	if err != nil && r.err == nil {
		r.outcome, r.err = r.classify(ctx, fmt.Errorf("release the lease: %w", err))
	}
}
