package scheduler_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbstream/ebb/scheduler"
)

// shutdown shuts down with a grace of ten seconds, and checks how long that takes.
func (h *harness) shutdown(want time.Duration) error {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(h.t.Context(), 10*time.Second)
	defer cancel()
	start := time.Now()
	err := h.Shutdown(ctx)
	if took := time.Since(start); took != want {
		h.t.Errorf("Shutdown took %v, want %v", took, want)
	}
	return err
}

func TestStopLetsTheCallInFlightCompleteAndIsQuiet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 1, every(time.Second, "a", endless(4*time.Second)), every(time.Hour, "waiting", takes()))
		h.Start()
		h.until(time.Second)
		if err := h.shutdown(3 * time.Second); err != nil {
			t.Error(err)
		}
		h.Start()
		h.until(time.Minute)
		h.expectStarts("a", 0)
		h.expectStarts("waiting")
		h.expectCycles("a", map[string]float64{"stopped": 1})
		h.expectMetric(`ebb_job_saturated_cycles_total{name="a"}`, 0)
		h.expectLog()
	})
}

func TestEndOfGraceWarnsOnceAndCancels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver := func(ctx context.Context, _ *scheduler.Cycle) (scheduler.Result, error) {
			<-ctx.Done()
			return scheduler.Result{}, errors.New("canceling statement due to user request")
		}
		h := newHarness(t, 3, every(time.Second, "a", hangs), every(time.Second, "b", driver), every(time.Second, "c", takes()))
		h.Start()
		if err := h.shutdown(10 * time.Second); err != nil {
			t.Error(err)
		}
		h.expectCycles("a", map[string]float64{"cancelled": 1})
		h.expectCycles("b", map[string]float64{"cancelled": 1})
		h.expectLog("jobs=a,b\n")
	})
}

func TestJobThatIgnoresItsContextIsAbandonedAndNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0, every(time.Second, "deaf", takes(time.Hour)), every(time.Second, "polite", hangs))
		h.Start()
		if err := h.shutdown(11 * time.Second); err == nil || !strings.HasSuffix(err.Error(), ": deaf") {
			t.Errorf("Shutdown = %v, want an error that names only the deaf job", err)
		}
	})
}

func TestStepsOfShutdownLeaveTheWarningToTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0, every(time.Second, "a", hangs))
		h.Start()
		h.Stop()
		grace, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if running := h.Wait(grace); !slices.Equal(running, []string{"a"}) {
			t.Errorf("after the grace %q run, want a", running)
		}
		h.Cancel()
		if running := h.Wait(t.Context()); running != nil {
			t.Errorf("after Cancel %q run", running)
		}
		h.expectLog()
	})
}

func TestRunningAStoppedJobDoesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0, every(time.Second, "a", takes(time.Second)))
		h.Start()
		time.AfterFunc(100*ms, h.Stop)
		for _, when := range []string{"while waiting", "before the call"} {
			if _, err := h.RunNow(t.Context(), "a"); !errors.Is(err, scheduler.ErrStopped) {
				t.Errorf("stopped %s: RunNow = %v, want ErrStopped", when, err)
			}
		}
		h.until(time.Minute)
		h.expectStarts("a", 0)
	})
}

func TestIdleSchedulerShutsDownQuietlyWithoutGrace(t *testing.T) {
	h := newHarness(t, 0, every(time.Second, "a", takes()))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := errors.Join(h.Shutdown(ctx), h.Shutdown(ctx)); err != nil {
		t.Error(err)
	}
	h.expectLog()
}

func TestStopChannelEndsAWaitAndTheCycleCountsAsStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0, every(time.Second, "a", func(ctx context.Context, cycle *scheduler.Cycle) (scheduler.Result, error) {
			select {
			case <-cycle.Stopped():
			case <-time.After(800 * ms):
			}
			return scheduler.Result{}, ctx.Err()
		}))
		h.Start()
		h.until(1100 * ms)
		h.ok(h.Shutdown(t.Context()))
		if took := time.Since(h.epoch) - 1100*ms; took != 0 {
			t.Errorf("the shutdown took %v", took)
		}
		h.expectCycles("a", map[string]float64{"ok": 1, "stopped": 1})
		h.expectLog()
	})
}
