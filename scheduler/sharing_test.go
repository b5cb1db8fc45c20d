package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbstream/ebb/scheduler"
)

// idleJobs have the schedules of a broker's jobs, and cycles that take a millisecond.
func idleJobs() (specs []scheduler.Spec) {
	for i, interval := range []time.Duration{500 * ms, time.Second, time.Second, 250 * ms} {
		specs = append(specs, every(interval, fmt.Sprint("idle", i), func(context.Context, *scheduler.Cycle) (scheduler.Result, error) {
			time.Sleep(ms)
			return scheduler.Result{}, nil
		}))
	}
	return specs
}

// expectPunctual checks that each tick up to now had a cycle within the default budget.
func (h *harness) expectPunctual(specs []scheduler.Spec) {
	h.t.Helper()
	for _, spec := range specs {
		starts, budget := h.startsOf(spec.Name), spec.Interval/5*4
		if least := int((time.Since(h.epoch)-budget)/spec.Interval) + 1; len(starts) < least {
			h.t.Errorf("%s ran %d times, want %d", spec.Name, len(starts), least)
		}
		for tick, start := range starts {
			if late := start - time.Duration(tick)*spec.Interval; late < 0 || late > budget {
				h.t.Fatalf("%s started %v after tick %d", spec.Name, late, tick)
			}
		}
	}
}

func TestBurstsOfShortCyclesDoNotCutALongOneShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 2, append(idleJobs(), every(time.Hour, "backlog", endless(100*time.Microsecond)))...)
		h.Start()
		h.until(time.Minute)
		h.expectMetric(`ebb_job_cycle_duration_seconds_sum{name="backlog"}`, 24)
		h.expectCycles("backlog", map[string]float64{"ok": 1})
		h.expectPunctual(idleJobs())
	})
}

func TestCycleYieldsToAJobThatHasWaitedAQuarterOfItsBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 2, every(time.Hour, "hangs", hangs), every(time.Hour, "backlog", endless(7*ms)), every(time.Second, "quick", takes()))
		h.Start()
		h.until(1500 * ms)
		h.expectStarts("quick", 0, 1204*ms)
	})
}

func TestCatchUpGetsTheSpareTimeAndDelaysNoTick(t *testing.T) {
	for _, workers := range []int{1, 2} {
		synctest.Test(t, func(t *testing.T) {
			var worked time.Duration
			backlog := scheduler.Spec{Name: "backlog", Interval: time.Hour, CatchUp: true, Lane: "bulk"}
			backlog.Job = scheduler.JobFunc(func(ctx context.Context, cycle *scheduler.Cycle) (scheduler.Result, error) {
				result, err := endless(10*ms)(ctx, cycle)
				worked += time.Duration(result.Items) * 10 * ms
				return result, err
			})
			h := newHarness(t, workers, append(idleJobs(), backlog)...)
			h.Start()
			h.until(2 * time.Minute)
			h.expectPunctual(idleJobs())
			h.ok(h.Shutdown(t.Context()))
			if share := worked.Minutes() / 2; share < 0.99 {
				t.Errorf("with %d workers the backlog got %.3f of one", workers, share)
			}
		})
	}
}

func TestCatchUpNeedsProgressAndMoreAndNoError(t *testing.T) {
	for _, c := range []struct {
		result scheduler.Result
		err    error
		want   []time.Duration
	}{
		{scheduler.Result{Items: 1, More: true}, nil, []time.Duration{0, 400 * ms, 800 * ms, 1200 * ms}},
		{scheduler.Result{Items: 0, More: true}, nil, []time.Duration{0, time.Second}},
		{scheduler.Result{Items: 1, More: false}, nil, []time.Duration{0, time.Second}},
		{scheduler.Result{Items: 1, More: true}, errors.New("no luck"), []time.Duration{0, time.Second}},
	} {
		synctest.Test(t, func(t *testing.T) {
			spec := every(time.Second, "a", func(context.Context, *scheduler.Cycle) (scheduler.Result, error) {
				time.Sleep(400 * ms)
				return c.result, c.err
			})
			spec.CatchUp = true
			h := newHarness(t, 0, spec)
			h.Start()
			h.until(1500 * ms)
			h.expectStarts("a", c.want...)
		})
	}
}

func TestCatchUpWaitsForTheStartAndEndsAtAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0, scheduler.Spec{Name: "a", Job: endless(100 * ms), Interval: time.Hour, Budget: time.Second, CatchUp: true})
		_, err := h.RunNow(t.Context(), "a")
		h.until(5 * time.Second)
		h.Start()
		h.until(6450 * ms)
		h.ok(errors.Join(err, h.Pause("a")))
		h.until(time.Minute)
		h.expectStarts("a", 0, 5*time.Second, 6*time.Second)
	})
}

func TestJobsThatCatchUpTakeTurnsOfOneBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := scheduler.Spec{Name: "a", Job: endless(100 * ms), Interval: time.Hour, Budget: time.Second, CatchUp: true}
		b := a
		b.Name = "b"
		h := newHarness(t, 1, a, b)
		h.Start()
		h.until(4 * time.Second)
		h.expectStarts("a", 0, 1100*ms, 3100*ms) // its first cycle yields to the tick of b
		h.expectStarts("b", 100*ms, 2100*ms)
	})
}

func TestHungLaneTakesOneWorkerAndCutsNoOtherCycleShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second := every(time.Second, "first", hangs), every(time.Second, "second", hangs)
		first.Lane, second.Lane = "store", "store"
		h := newHarness(t, 2, first, second, every(time.Minute, "other", endless(100*ms)))
		h.Start()
		h.until(100 * time.Second)
		h.expectStarts("first", 0, 60*time.Second)
		h.expectStarts("second", 30*time.Second, 90*time.Second)
		h.expectStarts("other", 0, 60*time.Second)
		h.expectMetric(`ebb_job_cycle_duration_seconds_sum{name="other"}`, 48)
	})
}

func TestCycleYieldsItsLaneThoughAWorkerIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quick := every(time.Second, "quick", takes())
		quick.Lane = "store"
		h := newHarness(t, 2, quick, scheduler.Spec{Name: "backlog", Job: endless(300 * ms), Interval: time.Hour, Lane: "store", CatchUp: true})
		h.Start()
		h.until(2500 * ms)
		h.expectStarts("quick", 0, 1200*ms, 2100*ms)
		h.expectStarts("backlog", 0, 1200*ms, 2100*ms)
	})
}
