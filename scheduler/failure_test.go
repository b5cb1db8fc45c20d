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

func TestBackoffDoublesUpToItsLimitAndEndsWithASuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0, scheduler.Spec{Name: "a", Job: fails(4), Interval: time.Second, MaxBackoff: 6500 * ms})
		h.Start()
		h.until(3 * time.Second)
		h.expectStatus("a", 6*time.Second, scheduler.Status{Backoff: 4 * time.Second, Failure: "no luck"})
		h.until(18 * time.Second)
		h.expectMetric(`ebb_job_overdue_seconds{name="a"}`, 0)
		h.until(21500 * ms)
		h.expectStarts("a", 0, 2000*ms, 6000*ms, 12500*ms, 19000*ms, 20000*ms, 21000*ms)
		h.expectStatus("a", 22*time.Second, scheduler.Status{})
		h.expectMetric(`ebb_job_missed_ticks_total{name="a"}`, 0)
	})
}

func TestBackoffCountsFromTheEndOfACycleThatHung(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0, scheduler.Spec{Name: "a", Job: scheduler.JobFunc(hangs), Interval: time.Second, MaxBackoff: time.Minute})
		h.Start()
		h.until(70 * time.Second)
		h.expectStarts("a", 0, 32*time.Second, 66*time.Second)
	})
}

func TestShortBackoffRetriesARareJobAndRunNowIgnoresIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0, scheduler.Spec{Name: "a", Job: fails(2), Interval: 24 * time.Hour, MaxBackoff: time.Hour})
		h.Start()
		h.until(90 * time.Minute)
		_, err := h.RunNow(t.Context(), "a")
		h.ok(err)
		h.until(25 * time.Hour)
		h.expectStarts("a", 0, time.Hour, 90*time.Minute, 24*time.Hour)
	})
}

func TestJobThatIgnoresItsTimeoutIsLoggedOnceAndOverdue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0, every(time.Hour, "deaf", takes(10*time.Minute)), every(time.Hour, "hears", hangs))
		h.Start()
		h.until(29 * time.Second)
		h.expectMetric(`ebb_job_overdue_seconds{name="deaf"}`, 0)
		h.until(9 * time.Minute)
		h.expectLog("job=hears", `WARN msg="job ignores its timeout, and keeps its worker" job=deaf timeout=30s`)
		h.expectMetric(`ebb_job_overdue_seconds{name="deaf"}`, 510)
		h.expectMetric(`ebb_job_overdue_seconds{name="hears"}`, 0)
		h.until(11 * time.Minute)
		h.expectMetric(`ebb_job_overdue_seconds{name="deaf"}`, 0)
	})
}
