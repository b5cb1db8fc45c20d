package supervisor

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/ebbstream/ebb/internal/jobmetrics"
	"github.com/ebbstream/ebb/internal/jobmetrics/metricstest"
	"github.com/ebbstream/ebb/internal/jobreport"
	"github.com/ebbstream/ebb/internal/jobstore"
	"github.com/ebbstream/ebb/scheduler"
)

// These tests are of timing, on a fake clock. The packages broker and test run a
// supervisor on real control planes.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type fakePlane struct {
	away atomic.Bool

	mu     sync.Mutex
	pauses map[string]jobstore.Pause
}

func newPlane() *fakePlane { return &fakePlane{pauses: map[string]jobstore.Pause{}} }

func (p *fakePlane) State(context.Context) (jobstore.State, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.away.Load() {
		return jobstore.State{}, errors.New("away")
	}
	return jobstore.State{Now: time.Now(), Pauses: maps.Clone(p.pauses)}, nil
}

func (p *fakePlane) Pause(_ context.Context, reason string, jobs ...string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pauses[jobs[0]] = jobstore.Pause{Since: time.Now(), Reason: reason}
	return nil
}

func (p *fakePlane) Resume(_ context.Context, job string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.pauses, job)
	return nil
}

func (*fakePlane) RecordForcedShutdown(context.Context) error { return nil }

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, plane *fakePlane, jobs ...scheduler.Spec) *Supervisor {
	t.Helper()
	s, err := Open(t.Context(), Config{
		Store: plane, Jobs: jobs, Known: []string{"far"}, Workers: 8,
		Logger: slog.New(slog.DiscardHandler), Registerer: prometheus.NewRegistry(),
	})
	ok(t, err)
	t.Cleanup(func() {
		ok(t, errors.Join(s.Scheduler().Shutdown(t.Context()), s.Close()))
	})
	return s
}

// each is a job that ticks every second.
func each(name string, cycle func(context.Context) (scheduler.Result, error)) scheduler.Spec {
	run := func(ctx context.Context, _ *scheduler.Cycle) (scheduler.Result, error) { return cycle(ctx) }
	return scheduler.Spec{Name: name, Interval: time.Second, Timeout: time.Hour, Job: scheduler.JobFunc(run)}
}

func idle(context.Context) (scheduler.Result, error) { return scheduler.Result{}, nil }

func hangs(ctx context.Context) (scheduler.Result, error) {
	<-ctx.Done()
	return scheduler.Result{}, nil
}

// backlog does an item a cycle, in 100 ms.
func backlog(items int) func(context.Context) (scheduler.Result, error) {
	return func(context.Context) (scheduler.Result, error) {
		time.Sleep(100 * time.Millisecond)
		items--
		return scheduler.Result{Items: 1, More: items > 0}, nil
	}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func expect(t *testing.T, s *Supervisor, job string, state State, cycles int) Report {
	t.Helper()
	r, err := s.Job(job)
	if ok(t, err); r.State != state || r.Cycles != cycles {
		t.Errorf("%s is %s after %d cycles, want %s after %d", job, r.State, r.Cycles, state, cycles)
	}
	return r
}

func TestPauseReachesAnotherBrokerWithinASecondAndOutlastsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plane := newPlane()
		near, far := open(t, plane), open(t, plane, each("far", idle))
		far.Scheduler().Start()
		pass(100 * time.Millisecond)
		ok(t, near.Pause(t.Context(), "far", ""))
		pass(time.Second)
		expect(t, far, "far", Paused, 1)

		pass(time.Second)
		plane.away.Store(true)
		pass(20 * time.Second)
		expect(t, far, "far", Paused, 1)

		plane.away.Store(false)
		ok(t, near.Resume(t.Context(), "far"))
		pass(500 * time.Millisecond)
		expect(t, far, "far", OK, 1)
		pass(time.Second)
		expect(t, far, "far", OK, 2)
	})
}

func TestLagOfAJobThatStartsPausedCountsFromThePause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plane, job := newPlane(), each("a", idle)
		job.Job = jobreport.WithLag{Job: job.Job, Lag: jobmetrics.NewLag("lag", "Lag.")}
		ok(t, plane.Pause(t.Context(), "", "a"))
		pass(time.Hour)
		s := open(t, plane, job)
		s.Scheduler().Start()
		pass(time.Minute)
		if lag := *expect(t, s, "a", Paused, 0).Lag; lag != 61*time.Minute {
			t.Errorf("the lag is %v", lag)
		}
	})
}

func TestEachConditionHasItsState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late, lag := each("late", idle), jobmetrics.NewLag("lag", "Lag.")
		late.Job = jobreport.WithLag{Job: late.Job, Lag: lag}
		lag.Behind(time.Minute)
		s := open(t, newPlane(), late, each("hangs", hangs), each("behind", backlog(100)), each("recovers", backlog(5)),
			each("fails", func(context.Context) (scheduler.Result, error) { return scheduler.Result{}, errors.New("no") }),
			each("panics", func(context.Context) (scheduler.Result, error) { panic("no") }))
		s.Scheduler().Start()
		pass(4500 * time.Millisecond)
		expect(t, s, "behind", OK, 5)
		expect(t, s, "hangs", OK, 0)
		pass(7 * time.Second)
		for job, state := range map[string]State{"late": Lagging, "behind": Saturated, "fails": Failing, "panics": Failing} {
			expect(t, s, job, state, 12)
		}
		expect(t, s, "hangs", Stalled, 0)
		expect(t, s, "far", Off, 0)
		if r := expect(t, s, "recovers", OK, 12); r.SaturatedCycles != 4 {
			t.Errorf("%d cycles were saturated, want 4", r.SaturatedCycles)
		}
	})
}

func TestAJobIsOverdueOnlyPastItsOwnIntervalAndNeverWhilePaused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck, rare := each("stuck", hangs), each("rare", idle)
		stuck.Budget, rare.Interval = time.Second, time.Hour
		s := open(t, newPlane(), stuck, rare)
		overdue := func(job string, want float64) {
			t.Helper()
			metricstest.Expect(t, s.config.Registerer.(prometheus.Gatherer), `ebb_job_overdue_seconds{name="`+job+`"}`, want)
		}
		s.Scheduler().Start()
		pass(20 * time.Second)
		overdue("stuck", 18)
		overdue("rare", 0)
		ok(t, s.Pause(t.Context(), "rare", ""))
		pass(3 * time.Hour)
		overdue("rare", 0)
		ok(t, s.Resume(t.Context(), "rare"))
		overdue("rare", 0)
	})
}

func TestHistoryIsBoundedAndGivesARunningCycleAWorkerOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fast := each("fast", idle)
		fast.Interval = 20 * time.Millisecond
		s := open(t, newPlane(), each("hangs", hangs), each("slow", idle), fast)
		s.Scheduler().Start()
		pass(2*Window + 10*time.Millisecond)
		expect(t, s, "slow", OK, 60)
		expect(t, s, "fast", OK, maxCycles)

		cycles, _ := s.Cycles()
		hung := cycles[0]
		if hung.Job != "hangs" || !hung.Running || hung.Took < 2*Window || len(cycles) != 1+60+maxCycles {
			t.Fatalf("%d cycles, the first %+v", len(cycles), hung)
		}
		for _, c := range cycles[1:] {
			if c.Worker == hung.Worker {
				t.Fatalf("%+v shares the worker of a cycle that hangs", c)
			}
		}
	})
}

func TestRunEndsWithTheWorkTheLimitOrAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plane := newPlane()
		s := open(t, plane, each("a", backlog(20)))
		run := func(run Run, items int, more bool, cause error) {
			t.Helper()
			run.Job = "a"
			if ran, err := s.Run(t.Context(), run); ran.Items != items || ran.More != more || !errors.Is(errors.Join(err, ran.Err), cause) {
				t.Errorf("%+v gave %+v, %v", run, ran, err)
			}
		}
		run(Run{Limit: 250 * time.Millisecond}, 3, true, nil)
		time.AfterFunc(150*time.Millisecond, func() { ok(t, s.Pause(t.Context(), "a", "")) })
		run(Run{Limit: time.Hour}, 2, true, ErrPaused)
		run(Run{Limit: time.Hour}, 0, false, ErrPaused)
		run(Run{Limit: time.Hour, Force: true}, 15, false, nil)
		expect(t, s, "a", Paused, 20)
	})
}
