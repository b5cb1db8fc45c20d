package scheduler

import (
	"cmp"
	"time"
)

// Status is a job's place in the schedule. For a singleton, all but Running and Overdue
// describe the whole cluster, as of about a second ago.
type Status struct {
	// Running says that a cycle runs on this scheduler.
	Running bool

	// Next is when the next cycle is due, and lies in the past while that waits. It is
	// zero if none is planned, as while the job is paused.
	Next time.Time

	// Backoff is the wait that the last failure began, or zero. See [Spec.MaxBackoff].
	Backoff time.Duration

	// Holder is the [Config.Instance] that holds a singleton's lease, if one does.
	Holder string

	// Failure is the error of the last cycle, cut to 500 characters, or empty.
	Failure string

	// Overdue is how long ago a cycle should have ended, as in ebb_job_overdue_seconds.
	Overdue time.Duration
}

// Status reports on the named job. It answers from memory.
func (s *Scheduler) Status(name string) (Status, error) {
	e, err := s.lookup(name)
	if err != nil {
		return Status{}, err
	}
	return s.status(e), nil
}

func (s *Scheduler) status(e *entry) Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := Status{
		Running: e.current != nil, Backoff: cmp.Or(e.backoff, e.lastSeen.backoff), Holder: e.lastSeen.holder, Failure: e.failure,
	}
	if e.paused {
		return status
	}
	now := time.Now()
	if e.current != nil {
		status.Overdue = max(now.Sub(e.current.began)-e.Timeout, 0)
	}
	if s.isStarted() && !s.isStopped() {
		status.Next, status.Overdue = e.next(), max(status.Overdue, e.lateness(now))
	}
	return status
}

func (e *entry) next() time.Time {
	if e.lastSeen.holder != "" { // wakeAt is the end of the lease, which matters only after a crash
		return e.lastSeen.nextTick
	}
	return cmp.Or(e.waitingSince(), e.wakeAt, e.nextTick)
}

// lateness is for how long past its due time and its budget the job has ended no cycle. At
// a fixed rate that time is an interval after the last cycle, so that cycles which are
// long but regular don't count.
func (e *entry) lateness(now time.Time) time.Duration {
	due := e.dueSince()
	if e.Schedule == nil && !e.Singleton {
		due = e.idleSince.Add(cmp.Or(e.backoff, e.Interval))
	} else if due.IsZero() || e.current != nil {
		return 0
	}
	return max(now.Sub(due), e.Budget) - e.Budget
}
