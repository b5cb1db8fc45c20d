package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbstream/ebb/scheduler"
)

func panics(context.Context, *scheduler.Cycle) (scheduler.Result, error) { panic("boom") }

func TestPanickingAndHungJobsDoNotHoldUpTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const budget = 400 * ms
		h := newHarness(t, 2,
			every(time.Second, "panics", panics),
			every(time.Second, "hangs", hangs),
			scheduler.Spec{Name: "busy", Job: endless(30 * ms), Interval: 500 * ms, Budget: budget},
			every(700*ms, "quick", takes()))
		h.Start()
		h.until(29900 * ms)
		h.expectCycles("panics", map[string]float64{"panic": 30})
		h.expectCycles("hangs", nil)
		for job, interval := range map[string]time.Duration{"busy": 500 * ms, "quick": 700 * ms, "panics": time.Second} {
			starts := h.startsOf(job)
			if want := int(29900*ms/interval) + 1; len(starts) != want {
				t.Errorf("%s ran %d times, want %d", job, len(starts), want)
			}
			for tick, start := range starts {
				if late := start - time.Duration(tick)*interval; late < 0 || late > budget {
					t.Errorf("%s started %v after tick %d", job, late, tick)
				}
			}
		}
		h.until(30200 * ms)
		h.expectCycles("hangs", map[string]float64{"error": 1})
		h.expectMetric(`ebb_job_cycle_duration_seconds_sum{name="hangs"}`, 30)
		h.expectLog("scheduler_test.panics(", "timed out after 30s")
	})
}

func TestTimeoutIsAnErrorEvenIfTheJobReportsNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0, scheduler.Spec{Name: "a", Job: takes(3 * time.Second), Interval: time.Hour, Timeout: time.Second})
		if _, err := h.RunNow(t.Context(), "a"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("RunNow = %v, want a timeout", err)
		}
		h.expectCycles("a", map[string]float64{"error": 1})
		h.expectMetric(`ebb_job_last_success_timestamp_seconds{name="a"}`, 0)
	})
}

func TestJobThatExitsItsGoroutineFreesItsWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 1, every(time.Second, "a", func(context.Context, *scheduler.Cycle) (scheduler.Result, error) {
			runtime.Goexit()
			return scheduler.Result{}, nil
		}))
		h.Start()
		h.until(1500 * ms)
		h.expectCycles("a", map[string]float64{"panic": 2})
	})
}

func TestRepeatingErrorIsLoggedOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		id := 0
		h := newHarness(t, 0, every(time.Second, "a", func(context.Context, *scheduler.Cycle) (scheduler.Result, error) {
			id++
			switch {
			case id == 30:
				panic("boom")
			case id%2 == 0:
				return scheduler.Result{}, nil
			}
			return scheduler.Result{}, fmt.Errorf("log %d is broken", id)
		}))
		h.Start()
		h.until(100500 * ms)
		h.expectCycles("a", map[string]float64{"error": 51, "ok": 49, "panic": 1})
		h.expectLog("log 1 is broken", "panic: boom", `"log 61 is broken" suppressed=29`)
	})
}
