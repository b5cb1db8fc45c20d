package sweeper_test

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/jobmetrics/metricstest"
	"github.com/ebbstream/ebb/jobs/sweeper"
	"github.com/ebbstream/ebb/scheduler"
)

// store has expired rows in some tables, and takes 200 ms over a batch.
type store struct {
	expired map[string]int
	before  func(table string) error
	busy    bool

	mu    sync.Mutex
	calls []string
}

func (s *store) SweptTables() []string { return slices.Sorted(maps.Keys(s.expired)) }

func (s *store) Sweep(_ context.Context, table string, limit int) (sweeper.Swept, error) {
	s.mu.Lock()
	s.calls = append(s.calls, table)
	s.mu.Unlock()
	if s.before != nil {
		if err := s.before(table); err != nil {
			return sweeper.Swept{}, err
		}
	}
	if s.busy {
		return sweeper.Swept{Busy: true}, nil
	}
	rows := min(s.expired[table], limit)
	s.expired[table] -= rows
	if rows > 0 {
		time.Sleep(200 * time.Millisecond)
	}
	return sweeper.Swept{Rows: rows, More: s.expired[table] > 0}, nil
}

func (s *store) EstimateRows(context.Context) (map[string]int64, error) {
	return map[string]int64{"a": int64(s.expired["a"]), "unswept": 1}, nil
}

func schedule(t *testing.T, s *store) (*scheduler.Scheduler, *prometheus.Registry) {
	registry := prometheus.NewRegistry()
	job, err := sweeper.New(s, sweeper.Config{BatchSize: 10, Registerer: registry})
	if err != nil {
		t.Fatal(err)
	}
	spec := job.Spec()
	spec.Interval = 5 * time.Second
	jobs, err := scheduler.New(scheduler.Config{Logger: slog.New(slog.DiscardHandler), Registerer: registry}, spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		jobs.Cancel()
		jobs.Wait(context.WithoutCancel(t.Context()))
	})
	return jobs, registry
}

func (s *store) expectCalls(t *testing.T, after time.Duration, want ...string) {
	t.Helper()
	time.Sleep(after)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.calls, want) {
		t.Errorf("swept %q, want %q", s.calls, want)
	}
	s.calls = nil
}

func TestTablesTakeTurnsWithinTheBudgetAndAcrossCycles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{expired: map[string]int{"a": 100, "b": 15, "c": 0}}
		jobs, registry := schedule(t, s)
		metricstest.Expect(t, registry, `ebb_sweeper_rows_total{table="c"}`, 0)
		jobs.Start()
		s.expectCalls(t, time.Second, "a", "b", "c", "a")
		s.expectCalls(t, 5*time.Second, "b", "c", "a", "a")
		metricstest.Expect(t, registry, `ebb_sweeper_rows_total{table="b"}`, 15)
		metricstest.Expect(t, registry, `ebb_sweeper_estimated_rows{table="a"}`, 60)
		metricstest.Expect(t, registry, `ebb_job_saturated_cycles_total{name="sweeper"}`, 2)
	})
}

func TestEveryTableGetsABatchInEachCycleThoughTheBudgetIsSpent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{expired: map[string]int{"a": 100, "b": 100, "c": 100, "d": 100}}
		jobs, _ := schedule(t, s)
		jobs.Start()
		s.expectCalls(t, time.Second, "a", "b", "c", "d")
		s.expectCalls(t, 5*time.Second, "a", "b", "c", "d")
	})
}

func TestATableThatFailsBlocksNoOtherAndIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{expired: map[string]int{"a": 5, "b": 5}}
		s.before = func(string) error {
			s.before = nil
			return errors.New("broken")
		}
		jobs, registry := schedule(t, s)
		jobs.Start()
		s.expectCalls(t, time.Second, "a", "b")
		s.expectCalls(t, 5*time.Second, "a", "b")
		metricstest.Expect(t, registry, `ebb_job_cycles_total{name="sweeper",outcome="error"}`, 1)
		metricstest.Expect(t, registry, `ebb_sweeper_rows_total{table="a"}`, 5)
	})
}

func TestASweeperThatFindsAnotherAtWorkSkipsItsCycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{expired: map[string]int{"a": 5, "b": 5}, busy: true}
		jobs, registry := schedule(t, s)
		jobs.Start()
		s.expectCalls(t, time.Second, "a")
		metricstest.Expect(t, registry, `ebb_job_cycles_total{name="sweeper",outcome="ok"}`, 1)
		metricstest.Expect(t, registry, `ebb_job_saturated_cycles_total{name="sweeper"}`, 0)
	})
}

func TestAStopLetsTheBatchFinishAndStartsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{expired: map[string]int{"a": 100, "b": 100}}
		jobs, registry := schedule(t, s)
		s.before = func(string) error {
			jobs.Stop()
			return nil
		}
		jobs.Start()
		s.expectCalls(t, time.Minute, "a")
		metricstest.Expect(t, registry, `ebb_sweeper_rows_total{table="a"}`, 10)
		metricstest.Expect(t, registry, `ebb_job_cycles_total{name="sweeper",outcome="stopped"}`, 1)
	})
}

func TestACycleThatFindsNothingIsNotSaturatedHoweverSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{expired: map[string]int{"a": 0, "b": 0, "c": 0}}
		s.before = func(string) error {
			time.Sleep(time.Second)
			return nil
		}
		jobs, registry := schedule(t, s)
		jobs.Start()
		s.expectCalls(t, 4*time.Second, "a", "b", "c")
		metricstest.Expect(t, registry, `ebb_job_saturated_cycles_total{name="sweeper"}`, 0)
	})
}
