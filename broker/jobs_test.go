package broker

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/builtin"
	"github.com/ebbstream/ebb/internal/jobmetrics/metricstest"
	"github.com/ebbstream/ebb/internal/jobstore"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/scheduler"
)

func TestABrokerStartsNoCycleOfAPausedJobEvenAnExtraOne(t *testing.T) {
	onBothStacks(t, func(t *testing.T, config Config) {
		config.ExtraJobs = []scheduler.Spec{{
			Name: "mine", Interval: time.Millisecond,
			Job: scheduler.JobFunc(func(context.Context, *scheduler.Cycle) (scheduler.Result, error) { return scheduler.Result{}, nil }),
		}}
		r := startRig(t, config)
		r.ok(errors.Join(r.PauseJob(t.Context(), "mine", ""), jobstore.New(r.stores.controlPlane.DB).Pause(t.Context(), "restored", builtin.Deleting()...)))
		r.ok(r.Shutdown())

		r = startRig(t, config)
		testenv.Eventually(t, "the one job that is not paused to run", func() bool {
			return metricstest.Value(t, r.series, `ebb_job_cycles_total{name="delivery",outcome="ok"}`) > 0
		})
		r.ok(r.Shutdown())
		for _, job := range []string{"retention", "cleaner", "sweeper", "mine"} {
			metricstest.Expect(t, r.series, `ebb_job_paused{name="`+job+`"}`, 1)
			metricstest.Expect(t, r.series, `ebb_job_start_delay_seconds_count{name="`+job+`"}`, 0)
		}
	})
}

func TestAProgramRunsOneCycleOfAJobUnlessItIsPausedOrStopped(t *testing.T) {
	t.Parallel()
	failure := errors.New("the job's own")
	var fail atomic.Bool
	config := embeddedConfig(t)
	config.ExtraJobs = []scheduler.Spec{{
		Name: "shop.endless", Interval: time.Hour,
		Job: scheduler.JobFunc(func(context.Context, *scheduler.Cycle) (scheduler.Result, error) {
			if fail.Load() {
				return scheduler.Result{Items: 1}, failure
			}
			return scheduler.Result{Items: 7, More: true}, nil
		}),
	}}
	r := startRig(t, config)
	run := func(want scheduler.Result, wantErr error) {
		t.Helper()
		if got, err := r.RunJob(t.Context(), "shop.endless"); got != want || !errors.Is(err, wantErr) {
			t.Errorf("got %+v, %v; want %+v, %v", got, err, want, wantErr)
		}
	}
	run(scheduler.Result{Items: 7, More: true}, nil)
	if err := r.PauseJob(t.Context(), "shop.other", ""); !errors.Is(err, scheduler.ErrUnknownJob) {
		t.Errorf("pause of an unknown job: %v", err)
	}
	r.ok(r.PauseJob(t.Context(), "shop.endless", "stocktaking"))
	run(scheduler.Result{}, ErrJobPaused)
	if _, body := r.get("/v1/jobs"); !strings.Contains(body, "stocktaking") {
		t.Errorf("an operator does not see the pause: %s", body)
	}
	r.ok(r.ResumeJob(t.Context(), "shop.endless"))
	fail.Store(true)
	run(scheduler.Result{Items: 1}, failure)

	r.ok(r.Shutdown())
	run(scheduler.Result{}, scheduler.ErrStopped)
	if err := r.PauseJob(t.Context(), "shop.endless", ""); !errors.Is(err, scheduler.ErrStopped) {
		t.Errorf("pause after the shutdown: %v", err)
	}
}

func TestTheNextStartShowsThatAShutdownWasForced(t *testing.T) {
	const metric = "ebb_forced_shutdown_timestamp_seconds"
	onBothStacks(t, func(t *testing.T, config Config) {
		began := time.Now().Unix()
		config.ShutdownGrace = time.Minute
		r := startRig(t, config)
		r.ok(r.Shutdown())

		stuck := config
		stuck.ShutdownGrace, stuck.ExtraJobs = time.Millisecond, []scheduler.Spec{{
			Name: "mine", Interval: time.Hour,
			Job: scheduler.JobFunc(func(ctx context.Context, _ *scheduler.Cycle) (scheduler.Result, error) {
				<-ctx.Done()
				return scheduler.Result{}, nil
			}),
		}}
		r = startRig(t, stuck)
		metricstest.Expect(t, r.series, metric, 0)
		r.ok(r.Shutdown())
		// Recording it has a short timeout, which a busy machine may miss.
		testenv.Eventually(t, "a forced shutdown to show", func() bool {
			r = startRig(t, stuck)
			at := metricstest.Value(t, r.series, metric)
			r.ok(r.Shutdown())
			return at >= float64(began)
		})
	})
}

func TestABadIntervalOrBudgetIsRefusedByName(t *testing.T) {
	for want, config := range map[string]Config{
		`JobIntervals: "cleener" is not a job`:                  {JobIntervals: map[string]time.Duration{"cleener": time.Second}},
		"JobIntervals: all=-1s is not between":                  {JobIntervals: map[string]time.Duration{"all": -time.Second}},
		"GroupSessionTimeout: 5s is not between 6s and 30m":     {GroupSessionTimeout: 5 * time.Second},
		"GroupHeartbeatInterval: 5s is not between 10ms and 4s": {GroupSessionTimeout: 8 * time.Second},
		"GroupHeartbeatInterval: 1ms is not between":            {GroupHeartbeatInterval: time.Millisecond},
		"JobBudgets: cleaner=1m is not between 1ms a":           {JobBudgets: map[string]time.Duration{"cleaner": time.Minute}},
	} {
		if _, err := Start(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
