package scheduler_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbstream/ebb/scheduler"
)

func TestTicksDoNotDriftWithTheLengthOfCycles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0, every(time.Second, "a", takes(300*ms, 700*ms)))
		h.Start()
		h.until(100 * ms)
		h.Start()
		h.expectMetric("ebb_scheduler_workers", 2)
		h.expectMetric("ebb_scheduler_busy_workers", 1)
		h.until(2500 * ms)
		h.expectStarts("a", 0, 1000*ms, 2000*ms)
		h.expectCycles("a", map[string]float64{"ok": 3})
		h.expectMetric("ebb_scheduler_busy_workers", 0)
		h.expectMetric(`ebb_job_cycle_duration_seconds_sum{name="a"}`, 1)
		h.expectMetric(`ebb_job_missed_ticks_total{name="a"}`, 0)
		h.expectMetric(`ebb_job_saturated_cycles_total{name="a"}`, 0)
		h.expectMetric(`ebb_job_last_success_timestamp_seconds{name="a"}`, float64(h.epoch.Unix()+2))
	})
}

func TestLongCycleIsFollowedByOneLateCycleAndTheOriginalTicks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 2, every(time.Second, "a", takes(5500*ms)))
		h.Start()
		h.until(7500 * ms)
		h.expectStarts("a", 0, 5500*ms, 6000*ms, 7000*ms)
		h.expectMetric(`ebb_job_missed_ticks_total{name="a"}`, 4)
		h.expectMetric(`ebb_job_start_delay_seconds_sum{name="a"}`, 4.5)
	})
}

func TestLongestDueJobGetsTheFreeWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 1,
			every(2*time.Second, "often", takes(0, 0, 100*ms)),
			every(3*time.Second, "seldom", takes(0, 100*ms)),
			every(time.Hour, "hog", takes(0, 2500*ms)))
		h.Start()
		h.until(2500 * ms)
		if _, err := h.RunNow(t.Context(), "hog"); err != nil {
			t.Fatal(err)
		}
		h.until(5500 * ms)
		h.expectStarts("seldom", 0, 5000*ms)
		h.expectStarts("often", 0, 2000*ms, 5100*ms)
	})
}

func TestCycleEndsAtItsBudgetAndCountsAsSaturated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for budget, want := range map[time.Duration]int{0: 8, 250 * ms: 3, time.Nanosecond: 1} {
			h := newHarness(t, 0, scheduler.Spec{Name: "a", Job: endless(100 * ms), Interval: time.Second, Budget: budget})
			result, err := h.RunNow(t.Context(), "a")
			if err != nil || result != (scheduler.Result{Items: want, More: true}) {
				t.Errorf("budget %v: got %+v, %v; want %d items and more", budget, result, err, want)
			}
			h.expectMetric(`ebb_job_saturated_cycles_total{name="a"}`, 1)
			h.expectLog()
		}
	})
}

func TestCycleYieldsOnlyWhenNoWorkerIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for workers, want := range map[int]time.Duration{1: 300 * ms, 2: 250 * ms} {
			h := newHarness(t, workers, every(time.Second, "busy", endless(100*ms)), every(250*ms, "quick", takes()))
			h.Start()
			h.until(400 * ms)
			h.expectStarts("quick", 0, want)
			h.expectMetric("ebb_scheduler_busy_workers", float64(workers-1))
		}
	})
}

func TestJobDoesNotLoseItsBudgetToTheSameTieForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var units atomic.Int64
		busy := func(ctx context.Context, cycle *scheduler.Cycle) (scheduler.Result, error) {
			result, err := endless(100*ms)(ctx, cycle)
			units.Add(int64(result.Items))
			return result, err
		}
		h := newHarness(t, 1, every(time.Second, "busy", busy), every(time.Second, "idle", takes()))
		h.Start()
		h.until(3900 * ms)
		if got := units.Load(); got != 1+3*8 {
			t.Errorf("%d units were done, want one in the first cycle and eight in each of the other three", got)
		}
	})
}

func TestRunNowWaitsForAFreshCycleAndKeepsTheTicks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failure, cycles := errors.New("no luck"), 0
		h := newHarness(t, 0, every(time.Second, "a", func(_ context.Context, cycle *scheduler.Cycle) (scheduler.Result, error) {
			cycles++
			time.Sleep(200 * ms)
			if cycle.OnDemand() {
				return scheduler.Result{Items: cycles}, failure
			}
			return scheduler.Result{}, nil
		}))
		h.Start()
		for range 3 {
			go func() {
				if result, err := h.RunNow(t.Context(), "a"); result.Items != 2 || !errors.Is(err, failure) {
					t.Errorf("RunNow = %+v, %v; want the second cycle's result and error", result, err)
				}
			}()
		}
		h.until(1500 * ms)
		h.expectStarts("a", 0, 200*ms, 1000*ms)
		h.expectCycles("a", map[string]float64{"ok": 2, "error": 1})
	})
}

func TestCallerThatGivesUpDoesNotEndTheCycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0, every(time.Second, "a", hangs))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := h.RunNow(ctx, "a"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("RunNow = %v, want the caller's deadline", err)
		}
		h.until(2 * time.Second)
		h.expectMetric("ebb_scheduler_busy_workers", 1)
	})
}

func TestPausedJobRunsOnlyOnDemandAndResumesAtItsNextTick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0, every(time.Second, "a", takes(1500*ms)))
		h.Start()
		h.until(1200 * ms)
		pauseErr := h.Pause("a")
		h.until(3300 * ms)
		_, runErr := h.RunNow(t.Context(), "a")
		h.until(5500 * ms)
		if err := errors.Join(pauseErr, runErr, h.Resume("a")); err != nil {
			t.Fatal(err)
		}
		h.until(6500 * ms)
		h.expectStarts("a", 0, 3300*ms, 6000*ms)
		h.expectMetric(`ebb_job_missed_ticks_total{name="a"}`, 0)
	})
}

func TestPauseShowsInAMetricAndEndsTheCycleAtItsNextSafePoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0, every(10*time.Second, "a", endless(time.Second)))
		h.Start()
		h.until(1500 * ms)
		h.expectMetric(`ebb_job_paused{name="a"}`, 0)
		pauseErr := h.Pause("a")
		h.until(3 * time.Second)
		h.expectMetric(`ebb_job_paused{name="a"}`, 1)
		h.expectMetric(`ebb_job_cycle_duration_seconds_sum{name="a"}`, 2)

		time.AfterFunc(1500*ms, func() { _ = h.Pause("a") }) // as above
		if result, err := h.RunNow(t.Context(), "a"); errors.Join(pauseErr, err, h.Resume("a")) != nil || result.Items != 8 {
			t.Errorf("a cycle that was asked for did %d items, want its whole budget's; %v, %v", result.Items, pauseErr, err)
		}
		h.expectMetric(`ebb_job_paused{name="a"}`, 0)
	})
}

func TestUnknownJobIsNamed(t *testing.T) {
	h := newHarness(t, 0)
	_, runErr := h.RunNow(t.Context(), "nope")
	_, statusErr := h.Status("nope")
	for _, err := range []error{runErr, statusErr, h.Pause("nope"), h.Resume("nope")} {
		if !errors.Is(err, scheduler.ErrUnknownJob) || !strings.Contains(err.Error(), `"nope"`) {
			t.Errorf("got %v, want ErrUnknownJob with the name", err)
		}
	}
}

func TestNewRefusesBadInput(t *testing.T) {
	good := every(time.Second, "a", takes())
	for want, specs := range map[string][]scheduler.Spec{
		`job "": the name`:                {every(time.Second, "", takes())},
		`job "a,b": the name`:             {every(time.Second, "a,b", takes())},
		"has no Job":                      {{Name: "a", Interval: time.Second}},
		`"b": the spec has no Job`:        {every(time.Second, "b", nil)},
		"both an Interval and a Schedule": {{Name: "a", Job: good.Job, Interval: time.Second, Schedule: calendar(time.Hour)}},
		"as the next time after":          {{Name: "a", Job: good.Job, Schedule: onlyAt(time.Unix(1, 0))}},
		"maximum backoff -1ms":            {{Name: "a", Job: good.Job, Interval: time.Second, MaxBackoff: -ms}},
		"needs Config.Singletons":         {{Name: "a", Job: good.Job, Interval: time.Second, Singleton: true}},
		"interval 0s":                     {every(0, "a", takes())},
		"budget -1ms":                     {{Name: "a", Job: good.Job, Interval: time.Second, Budget: -ms}},
		"timeout -1ms":                    {{Name: "a", Job: good.Job, Interval: time.Second, Timeout: -ms}},
		"shorter than timeout 30s":        {{Name: "a", Job: good.Job, Interval: time.Hour, Budget: time.Minute}},
		`two jobs are named "a"`:          {good, good},
	} {
		if _, err := scheduler.New(scheduler.Config{}, specs...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if _, err := scheduler.New(scheduler.Config{Workers: -1}); err == nil {
		t.Error("-1 workers were accepted")
	}
}
