package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	maxCursorBytes = 4096

	// maxReleaseTime caps the time for which a lease outlasts its cycle's timeout.
	maxReleaseTime = 5 * time.Second
	releaseRetry   = 250 * time.Millisecond
)

// ErrNotHolder means that this scheduler does not hold a singleton's lease: another has
// it, or it has run out.
var ErrNotHolder = errors.New("the singleton's lease is not held")

var errNotDue = errors.New("the singleton is not due")

// lease is the right to run one cycle of a singleton. It needs no renewal, since it
// outlasts the cycle's context.
type lease struct {
	*singleton
	token int64
	tick  time.Time

	mu     sync.Mutex // held across a save
	cursor []byte
}

func (s *singleton) leaseTime() time.Duration { return s.timeoutPlus(min(s.Timeout/2, maxReleaseTime)) }

// acquire takes the lease for the unfinished run, or for a new one. It gives errNotDue
// unless that is due or the cycle is on demand.
func (s *singleton) acquire(ctx context.Context, onDemand bool) (*lease, observation, error) {
	var l *lease
	seen, err := s.update(ctx, func(st *singletonState, now time.Time) error {
		due := reached(s.dueAt(st, now), now)
		switch {
		case !due && !onDemand:
			return errNotDue
		case st.isLeased(now):
			return fmt.Errorf("%w: %s runs the job now", ErrNotHolder, st.Holder)
		case st.hasUnfinishedRun():
		case due:
			s.serveTick(st, now)
		default:
			st.Tick = now // an extra run, which leaves the ticks where they are
		}
		// The clock keeps tokens rising if the store is restored or loses writes.
		st.Token = max(st.Token+1, now.UnixMilli())
		st.Holder, st.LeaseEnd = s.instance, now.Add(s.leaseTime())
		l = &lease{singleton: s, token: st.Token, tick: st.Tick, cursor: st.Cursor}
		return nil
	})
	if err != nil {
		return nil, seen, fmt.Errorf("acquire the lease: %w", err)
	}
	return l, seen, nil
}

// serveTick begins one run for all the ticks up to now.
func (s *singleton) serveTick(st *singletonState, now time.Time) {
	st.Tick, st.ServedThrough = s.nextTick(st, now), now
	if s.Schedule == nil {
		st.ServedThrough = s.tickAfter(st.Tick, now).Add(-s.Interval)
	}
}

func (l *lease) check(st *singletonState, now time.Time) error {
	if st.Token != l.token || !st.isLeased(now) {
		return fmt.Errorf("%w: it has run out", ErrNotHolder)
	}
	return nil
}

func (l *lease) saveCursor(ctx context.Context, cursor []byte) error {
	if len(cursor) > maxCursorBytes {
		return fmt.Errorf("it has %d bytes, and the limit is %d", len(cursor), maxCursorBytes)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	_, err := l.update(ctx, func(st *singletonState, now time.Time) error {
		err := l.check(st, now)
		st.Cursor = cursor
		return err
	})
	if err == nil {
		l.cursor = slices.Clone(cursor)
	}
	return err
}

func (l *lease) savedCursor() []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.cursor)
}

// release ends the lease and stores how the cycle went. If that is lost, a run that has
// finished gets another cycle, so it tries again until stopped is closed or time is up.
func (l *lease) release(ctx context.Context, r *run, stopped <-chan struct{}) (observation, error) {
	ctx, cancel := context.WithTimeout(ctx, maxReleaseTime)
	defer cancel()
	for {
		seen, err := l.update(ctx, func(st *singletonState, now time.Time) error {
			if st.Token == l.token && st.LeaseEnd.IsZero() {
				return nil // an earlier attempt succeeded, and its reply was lost
			}
			if err := l.check(st, now); err != nil {
				return err
			}
			l.record(st, r, now)
			return nil
		})
		if err == nil || errors.Is(err, ErrNotHolder) {
			return seen, err
		}
		select {
		case <-time.After(releaseRetry):
		case <-stopped:
			return seen, err
		case <-ctx.Done():
			return seen, err
		}
	}
}

// record changes st to what follows the cycle r.
func (l *lease) record(st *singletonState, r *run, now time.Time) {
	if r.err == nil && !r.result.More {
		*st = singletonState{ServedThrough: st.ServedThrough, Token: st.Token}
		return
	}
	lastBackoff := st.Backoff
	st.Holder, st.LeaseEnd, st.Backoff, st.Failure = "", time.Time{}, 0, r.failure()
	switch {
	case r.failed() && l.MaxBackoff > 0:
		st.Backoff = l.nextBackoff(cmp.Or(lastBackoff, min(r.cycle.interval, l.leaseTime())))
		st.NotBefore = now.Add(st.Backoff)
	case r.outcome == outcomeStopped || r.mayCatchUp():
		st.NotBefore = now
	default:
		st.NotBefore = earliest(l.tickAfter(st.ServedThrough, now), now.Add(l.leaseTime()))
	}
}
