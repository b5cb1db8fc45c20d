package scheduler_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbstream/ebb/scheduler"
)

func TestCalendarHasNoTickAtTheStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0, scheduler.Spec{Name: "a", Job: takes(), Schedule: calendar(time.Hour)})
		h.until(20 * time.Minute)
		h.Start()
		h.until(59 * time.Minute)
		h.expectStatus("a", time.Hour, scheduler.Status{})
		h.until(150 * time.Minute)
		h.expectStarts("a", time.Hour, 2*time.Hour)
	})
}

func TestMissedCalendarTimesRunOnceForTheOldest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ticks []int
		job := takes(210 * time.Second)
		h := newHarness(t, 0, scheduler.Spec{
			Name: "a", Schedule: calendar(time.Minute), Timeout: time.Hour,
			Job: scheduler.JobFunc(func(ctx context.Context, cycle *scheduler.Cycle) (scheduler.Result, error) {
				if ticks = append(ticks, cycle.Tick().UTC().Minute()); cycle.Interval() != time.Minute {
					t.Errorf("the interval is %v", cycle.Interval())
				}
				return job(ctx, cycle)
			}),
		})
		h.Start()
		h.until(310 * time.Second)
		h.expectStarts("a", time.Minute, 270*time.Second, 5*time.Minute)
		h.expectMetric(`ebb_job_missed_ticks_total{name="a"}`, 2)
		if !slices.Equal(ticks, []int{1, 2, 5}) {
			t.Errorf("the cycles were for the minutes %v", ticks)
		}
	})
}

func TestCalendarThatHasNoLaterTimeEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0,
			scheduler.Spec{Name: "once", Job: takes(), Schedule: onlyAt(time.Now().Add(time.Hour))},
			scheduler.Spec{Name: "never", Job: takes(), Schedule: onlyAt{}})
		h.Start()
		h.until(3 * time.Hour)
		h.expectStarts("once", time.Hour)
		h.expectStarts("never")
		h.expectStatus("once", -1, scheduler.Status{})
	})
}

func TestCalendarJobThatGetsNoWorkerIsOverdue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 1,
			scheduler.Spec{Name: "hangs", Job: scheduler.JobFunc(hangs), Interval: time.Hour, Timeout: time.Hour},
			scheduler.Spec{Name: "a", Job: takes(), Schedule: calendar(time.Minute)})
		h.Start()
		h.until(2 * time.Minute)
		h.expectStatus("a", time.Minute, scheduler.Status{Overdue: 36 * time.Second})
	})
}
