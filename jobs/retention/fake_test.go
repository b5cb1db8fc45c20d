package retention_test

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/ebbstream/ebb/internal/jobmetrics/metricstest"
	"github.com/ebbstream/ebb/jobs/retention"
	"github.com/ebbstream/ebb/scheduler"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

type dueLog struct {
	id retention.LogID
	at time.Time
}

// store is a retention.Store whose calls can be delayed and failed. Each trim
// removes 10 bytes by time and 1 by size, and queues one row.
type store struct {
	// fault runs at the start of each call, unlocked. Set it before any cycle.
	fault func(ctx context.Context, call string, log retention.LogID) error

	mu              sync.Mutex
	logs            []dueLog // ordered by due time
	lastID          retention.LogID
	unmarked        int
	rows            int
	lockedElsewhere retention.LogID // held by another broker
	calls           map[string]int
	lookAhead       []time.Duration // of the calls to Due
	minIntervals    []time.Duration // of the trims that moved a start
}

// newStore returns a store with logs that are a minute overdue, numbered from 1.
func newStore(logs, rows int) *store {
	s := &store{rows: rows, calls: map[string]int{}}
	s.fault = func(context.Context, string, retention.LogID) error { return nil }
	s.addDue(logs, time.Now().Add(-time.Minute))
	return s
}

func (s *store) addDue(logs int, at time.Time) {
	for range logs {
		s.lastID++
		s.logs = append(s.logs, dueLog{s.lastID, at})
	}
}

func (s *store) remove(log retention.LogID) bool {
	before := len(s.logs)
	s.logs = slices.DeleteFunc(s.logs, func(l dueLog) bool { return l.id == log })
	return len(s.logs) < before
}

// call counts a call and, unless a fault fails it, runs its body under the lock.
func (s *store) call(ctx context.Context, name string, log retention.LogID, body func()) error {
	err := s.fault(ctx, name, log)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[name]++
	if err == nil {
		body()
	}
	return err
}

func (s *store) count(call string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[call]
}

func (s *store) MarkDue(ctx context.Context, limit int) (more bool, err error) {
	err = s.call(ctx, "MarkDue", 0, func() {
		marked := min(limit, s.unmarked)
		s.addDue(marked, time.Now())
		s.unmarked -= marked
		more = s.unmarked > 0
	})
	return more, err
}

func (s *store) Due(ctx context.Context, limit int, early time.Duration) (backlog retention.Backlog, err error) {
	err = s.call(ctx, "Due", 0, func() {
		s.lookAhead = append(s.lookAhead, early)
		for _, log := range s.logs {
			if log.at.After(time.Now()) {
				return
			}
			if len(backlog.Logs) == limit {
				backlog.More = true
				return
			}
			backlog.Logs = append(backlog.Logs, log.id)
			backlog.Lag = max(backlog.Lag, time.Since(log.at))
		}
	})
	return backlog, err
}

// Trim counts as a call for each log that it reaches.
func (s *store) Trim(ctx context.Context, logs []retention.LogID, minInterval time.Duration) (trimmed []retention.Trimmed, err error) {
	for i := 0; i < len(logs) && err == nil; i++ {
		err = s.call(ctx, "Trim", logs[i], func() {
			if logs[i] != s.lockedElsewhere && s.remove(logs[i]) {
				trimmed = append(trimmed, retention.Trimmed{Log: logs[i], ByTime: 10, BySize: 1})
				s.rows++
				s.minIntervals = append(s.minIntervals, minInterval)
			}
		})
	}
	return trimmed, err
}

func (s *store) Postpone(ctx context.Context, log retention.LogID, delay time.Duration) error {
	return s.call(ctx, "Postpone", log, func() {
		s.remove(log)
		s.logs = append(s.logs, dueLog{log, time.Now().Add(delay)})
	})
}

func (s *store) Purge(ctx context.Context, limit int) (purged retention.Purged, err error) {
	err = s.call(ctx, "Purge", 0, func() {
		purged.Rows = min(limit, s.rows)
		s.rows -= purged.Rows
		purged.More = s.rows > 0
	})
	return purged, err
}

// lasts makes the calls that it names take time.
func withDurations(times map[string]time.Duration) func(context.Context, string, retention.LogID) error {
	return func(_ context.Context, call string, _ retention.LogID) error {
		time.Sleep(times[call])
		return nil
	}
}

// rig is the job on a scheduler with one worker, inside a synctest bubble.
type rig struct {
	*scheduler.Scheduler
	t        *testing.T
	registry *prometheus.Registry
}

func newRig(t *testing.T, s *store, config retention.Config, others ...scheduler.Spec) *rig {
	t.Helper()
	r := &rig{t: t, registry: prometheus.NewRegistry()}
	config.Registerer = r.registry
	job, err := retention.New(s, config)
	if err != nil {
		t.Fatal(err)
	}
	r.Scheduler, err = scheduler.New(
		scheduler.Config{Workers: 1, Logger: slog.New(slog.DiscardHandler), Registerer: r.registry},
		append(others, job.Spec())...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		r.Cancel()
		r.Wait(context.WithoutCancel(t.Context()))
	})
	return r
}

func (r *rig) cycle() (scheduler.Result, error) { return r.RunNow(r.t.Context(), "retention") }

func (r *rig) expectCycle(want scheduler.Result) {
	r.t.Helper()
	if got, err := r.cycle(); got != want || err != nil {
		r.t.Errorf("cycle = %+v, %v; want %+v", got, err, want)
	}
}

func (r *rig) expectMetric(series string, want float64) {
	r.t.Helper()
	metricstest.Expect(r.t, r.registry, series, want)
}

func (r *rig) expectLagAfter(wait time.Duration, want float64) {
	r.t.Helper()
	time.Sleep(wait)
	synctest.Wait()
	r.expectMetric("ebb_retention_lag_seconds", want)
}
