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

type fakeStore struct {
	unavailable atomic.Bool

	mu     sync.Mutex
	pauses map[string]jobstore.Pause
}

func newFakeStore() *fakeStore { return &fakeStore{pauses: map[string]jobstore.Pause{}} }

func (p *fakeStore) State(context.Context) (jobstore.State, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unavailable.Load() {
		return jobstore.State{}, errors.New("unavailable")
	}
	return jobstore.State{Now: time.Now(), Pauses: maps.Clone(p.pauses)}, nil
}

func (p *fakeStore) Pause(_ context.Context, reason string, jobs ...string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pauses[jobs[0]] = jobstore.Pause{Since: time.Now(), Reason: reason}
	return nil
}

func (p *fakeStore) Resume(_ context.Context, job string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.pauses, job)
	return nil
}

func (*fakeStore) RecordForcedShutdown(context.Context) error { return nil }

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, store *fakeStore, jobs ...scheduler.Spec) *Supervisor {
	t.Helper()
	s, err := Open(t.Context(), Config{
		Store: store, Jobs: jobs, Known: []string{"remote"}, Workers: 8,
		Logger: slog.New(slog.DiscardHandler), Registerer: prometheus.NewRegistry(),
	})
	ok(t, err)
	t.Cleanup(func() {
		ok(t, errors.Join(s.Scheduler().Shutdown(t.Context()), s.Close()))
	})
	return s
}

// everySecond is a job that ticks every second.
func everySecond(name string, cycle func(context.Context) (scheduler.Result, error)) scheduler.Spec {
	run := func(ctx context.Context, _ *scheduler.Cycle) (scheduler.Result, error) { return cycle(ctx) }
	return scheduler.Spec{Name: name, Interval: time.Second, Timeout: time.Hour, Job: scheduler.JobFunc(run)}
}

// reporting is a job with a report, as the built-in ones have.
type reporting struct {
	scheduler.Job
	jobreport.Source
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

func advanceTime(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func expect(t *testing.T, s *Supervisor, job string, state State, cycles int) Report {
	t.Helper()
	r, err := s.Job(job)
	ok(t, err)
	if r.State != state || r.Cycles != cycles {
		t.Errorf("%s is %s after %d cycles, want %s after %d", job, r.State, r.Cycles, state, cycles)
	}
	return r
}

func TestPauseReachesAnotherBrokerWithinASecondAndOutlastsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFakeStore()
		first, second := open(t, store), open(t, store, everySecond("remote", idle))
		second.Scheduler().Start()
		advanceTime(100 * time.Millisecond)
		ok(t, first.Pause(t.Context(), "remote", ""))
		advanceTime(time.Second)
		expect(t, second, "remote", Paused, 1)

		advanceTime(time.Second)
		store.unavailable.Store(true)
		advanceTime(20 * time.Second)
		expect(t, second, "remote", Paused, 1)

		store.unavailable.Store(false)
		ok(t, first.Resume(t.Context(), "remote"))
		advanceTime(500 * time.Millisecond)
		expect(t, second, "remote", OK, 1)
		advanceTime(time.Second)
		expect(t, second, "remote", OK, 2)
	})
}

func TestLagOfAJobThatStartsPausedCountsFromThePause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, job := newFakeStore(), everySecond("a", idle)
		job.Job = reporting{job.Job, jobreport.NewSource(jobreport.Report{Lag: jobmetrics.NewLag("lag", "Lag.")})}
		ok(t, store.Pause(t.Context(), "", "a"))
		advanceTime(time.Hour)
		s := open(t, store, job)
		s.Scheduler().Start()
		advanceTime(time.Minute)
		if lag := *expect(t, s, "a", Paused, 0).Lag; lag != 61*time.Minute {
			t.Errorf("the lag is %v", lag)
		}
	})
}

func TestEachConditionHasItsState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late, lag := everySecond("late", idle), jobmetrics.NewLag("lag", "Lag.")
		late.Job = reporting{late.Job, jobreport.NewSource(jobreport.Report{Lag: lag})}
		lag.Behind(time.Minute)
		s := open(t, newFakeStore(), late, everySecond("hangs", hangs), everySecond("behind", backlog(100)), everySecond("recovers", backlog(5)),
			everySecond("fails", func(context.Context) (scheduler.Result, error) { return scheduler.Result{}, errors.New("no") }),
			everySecond("panics", func(context.Context) (scheduler.Result, error) { panic("no") }))
		s.Scheduler().Start()
		advanceTime(4500 * time.Millisecond)
		expect(t, s, "behind", OK, 5)
		expect(t, s, "hangs", OK, 0)
		advanceTime(7 * time.Second)
		expect(t, s, "hangs", OK, 0) // its interval and its default budget don't count
		advanceTime(time.Second)
		for job, state := range map[string]State{"late": Lagging, "behind": Saturated, "fails": Failing, "panics": Failing} {
			expect(t, s, job, state, 13)
		}
		expect(t, s, "hangs", Stalled, 0)
		expect(t, s, "remote", Off, 0)
		if r := expect(t, s, "recovers", OK, 13); r.SaturatedCycles != 4 {
			t.Errorf("%d cycles were saturated, want 4", r.SaturatedCycles)
		}
	})
}

func TestAJobIsOverdueOnlyPastItsOwnIntervalAndNeverWhilePaused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck, rare := everySecond("stuck", hangs), everySecond("rare", idle)
		stuck.Budget, rare.Interval = time.Second, time.Hour
		s := open(t, newFakeStore(), stuck, rare)
		overdue := func(job string, want float64) {
			t.Helper()
			metricstest.Expect(t, s.config.Registerer.(prometheus.Gatherer), `ebb_job_overdue_seconds{name="`+job+`"}`, want)
		}
		s.Scheduler().Start()
		advanceTime(20 * time.Second)
		overdue("stuck", 18)
		overdue("rare", 0)
		ok(t, s.Pause(t.Context(), "rare", ""))
		advanceTime(3 * time.Hour)
		overdue("rare", 0)
		ok(t, s.Resume(t.Context(), "rare"))
		overdue("rare", 0)
	})
}

func TestHistoryIsBoundedAndGivesARunningCycleAWorkerOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fast := everySecond("fast", idle)
		fast.Interval = 20 * time.Millisecond
		s := open(t, newFakeStore(), everySecond("hangs", hangs), everySecond("slow", idle), fast)
		s.Scheduler().Start()
		advanceTime(2*Window + 10*time.Millisecond)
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
		store := newFakeStore()
		s := open(t, store, everySecond("a", backlog(20)))
		run := func(run RunRequest, items int, more bool, cause error) {
			t.Helper()
			run.Job = "a"
			if ran, err := s.Run(t.Context(), run); ran.Items != items || ran.More != more || !errors.Is(errors.Join(err, ran.Err), cause) {
				t.Errorf("%+v gave %+v, %v", run, ran, err)
			}
		}
		run(RunRequest{Limit: 250 * time.Millisecond}, 3, true, nil)
		time.AfterFunc(150*time.Millisecond, func() { ok(t, s.Pause(t.Context(), "a", "")) })
		run(RunRequest{Limit: time.Hour}, 2, true, ErrPaused)
		run(RunRequest{Limit: time.Hour}, 0, false, ErrPaused)
		run(RunRequest{Limit: time.Hour, Force: true}, 15, false, nil)
		expect(t, s, "a", Paused, 20)
	})
}

func TestTheBackoffThatAJobKeepsItselfPutsItsNextRunOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var backoff atomic.Pointer[jobreport.Backoff]
		backoff.Store(&jobreport.Backoff{Delay: 8 * time.Second, Until: time.Now().Add(5 * time.Second)})
		job := everySecond("a", idle)
		job.Job = reporting{job.Job, jobreport.NewSource(jobreport.Report{Backoff: &backoff})}
		s := open(t, newFakeStore(), job)
		s.Scheduler().Start()
		advanceTime(500 * time.Millisecond)
		if r := expect(t, s, "a", OK, 1); r.Backoff != 8*time.Second || *r.Next != 4500*time.Millisecond {
			t.Errorf("the backoff is %v, and the next run in %v", r.Backoff, *r.Next)
		}
		advanceTime(5 * time.Second)
		if r := expect(t, s, "a", OK, 6); r.Backoff != 0 || *r.Next != 500*time.Millisecond {
			t.Errorf("afterwards the backoff is %v, and the next run in %v", r.Backoff, *r.Next)
		}
	})
}
