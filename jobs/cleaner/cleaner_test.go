package cleaner_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbstream/ebb/jobs/cleaner"
	"github.com/ebbstream/ebb/scheduler"
)

var errDown = errors.New("the server is down")

func hang(ctx context.Context, _ int) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestCycleDeletesUpToItsCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeStores(t, 2000)
		r := newRig(f, cleaner.Config{MaxObjects: 1250})
		r.expectObjects(0, 0, 0)
		r.expectCycle(scheduler.Result{Items: 1250, More: true}, nil)
		r.expectCycle(scheduler.Result{Items: 750}, nil)
		r.expectCycle(scheduler.Result{}, nil)
		f.expect(0, 0)
		r.expectObjects(1800, 200, 0)
	})
}

func TestAClaimThatOutlivedItsLeaseIsNotConfirmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeStores(t, 5)
		// A frozen process that resumes runs on before its timers have ended any context.
		f.fault = func(_ context.Context, call string, _ int) error {
			if call == "Delete" {
				time.Sleep(time.Minute)
			}
			return nil
		}
		if result, err := newRig(f, cleaner.Config{}).cycle(); result.Items != 0 || err == nil {
			t.Errorf("cycle = %+v, %v; want a failure", result, err)
		}
		f.expect(0, 5)
	})
}

func TestKeysThatFailStayQueuedAndBlockNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeStores(t, 2500)
		for i := range 11 {
			f.denied[key(i*200)] = true
		}
		r := newRig(f, cleaner.Config{})
		r.expectCycle(scheduler.Result{Items: 2489}, errDenied)
		f.expect(11, 11)
		r.expectObjects(2239, 250, 11)

		r.expectCycle(scheduler.Result{}, errDenied)
		r.expectObjects(2239, 250, 22)

		clear(f.denied)
		r.expectCycle(scheduler.Result{Items: 11}, nil)
		f.expect(0, 0)
	})
}

func TestStopAfterTheClaimDeletesNothingAndFreesTheClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeStores(t, 50)
		r := newRig(f, cleaner.Config{})
		f.on("Claim", func(context.Context, int) error { r.Stop(); return nil })
		r.expectCycle(scheduler.Result{More: true}, nil)
		f.expect(50, 50)
		r.expectObjects(0, 0, 0)
		r.expectMetric(`ebb_job_cycles_total{name="cleaner",outcome="stopped"}`, 1)
	})
}

func TestStopDuringTheDeleteStillConfirms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeStores(t, 50)
		r := newRig(f, cleaner.Config{})
		f.on("Delete", func(ctx context.Context, _ int) error { r.Stop(); return ctx.Err() })
		r.expectCycle(scheduler.Result{Items: 50}, nil)
		f.expect(0, 0)
	})
}

func TestFailedCallEndsTheCycleAndReleasesItsKeys(t *testing.T) {
	for call, want := range map[string]struct{ stored, failed int }{
		"Claim":   {stored: 5000},
		"Delete":  {stored: 5000, failed: 400},
		"Confirm": {stored: 4600},
	} {
		t.Run(call, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFakeStores(t, 5000)
				f.on(call, func(context.Context, int) error { time.Sleep(ms); return errDown })
				r := newRig(f, cleaner.Config{})
				r.expectCycle(scheduler.Result{More: call != "Claim"}, errDown)
				f.expect(want.stored, 5000)
				r.expectObjects(0, 0, float64(want.failed))
			})
		})
	}
}

func TestFailedReleaseIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeStores(t, 5)
		f.denied[key(0)] = true
		f.on("Release", func(context.Context, int) error { return errDown })
		newRig(f, cleaner.Config{}).expectCycle(scheduler.Result{Items: 4}, errDown)
	})
}

func TestHungDeleteEndsInTimeToReleaseItsKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeStores(t, 1000)
		f.on("Delete", hang)
		r := newRig(f, cleaner.Config{})
		r.expectCycle(scheduler.Result{More: true}, context.DeadlineExceeded)
		r.expectMetric(`ebb_job_cycle_duration_seconds_sum{name="cleaner"}`, 20)
		f.expect(1000, 1000)
	})
}

func TestCancelledDeleteIsNotTheStoresFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeStores(t, 10)
		f.on("Delete", hang)
		r := newRig(f, cleaner.Config{})
		time.AfterFunc(time.Second, r.Cancel)
		r.expectCycle(scheduler.Result{More: true}, context.Canceled)
		r.expectObjects(0, 0, 0)
	})
}

func TestPanicInADeleteReachesTheScheduler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeStores(t, 1000)
		f.on("Delete", func(context.Context, int) error { panic("boom") })
		r := newRig(f, cleaner.Config{})
		if _, err := r.cycle(); err == nil || !strings.Contains(err.Error(), "boom") {
			t.Errorf("cycle = %v, want the panic", err)
		}
		r.expectMetric(`ebb_job_cycles_total{name="cleaner",outcome="panic"}`, 1)
	})
}

func TestBatchesGrowToTheLimitWhenKeysCostNothing(t *testing.T) {
	for _, roundTrip := range []time.Duration{20 * ms, 600 * ms} {
		synctest.Test(t, func(t *testing.T) {
			f := newFakeStores(t, 30_000)
			f.on("Delete", func(context.Context, int) error { time.Sleep(roundTrip); return nil })
			newRig(f, cleaner.Config{}).Start()
			time.Sleep(20 * roundTrip)
			if got := f.largestBatch(); got != 1000 {
				t.Errorf("round trip %v: the largest batch had %d keys, want 1000", roundTrip, got)
			}
		})
	}
}

func TestStopIsQuickOnAStoreThatTakesTimePerKey(t *testing.T) {
	for at := 3 * time.Second; at < 4*time.Second; at += 130 * ms {
		synctest.Test(t, func(t *testing.T) {
			slowFrom := time.Now().Add(50 * ms) // by when the batches have grown
			f := newFakeStores(t, 20_000)
			f.on("Delete", func(_ context.Context, keys int) error {
				if time.Now().Before(slowFrom) {
					time.Sleep(10 * ms)
				} else {
					time.Sleep(time.Duration(keys) * 2 * ms)
				}
				return nil
			})
			r := newRig(f, cleaner.Config{})
			r.Start()
			time.Sleep(at)
			r.Stop()
			grace, cancel := context.WithTimeout(t.Context(), 500*ms)
			defer cancel()
			if running := r.Wait(grace); running != nil {
				t.Errorf("a stop at %v took over half a second", at)
			}
		})
	}
}

func TestLagRisesUntilTheFaultEnds(t *testing.T) {
	for name, c := range map[string]struct {
		call  string
		fault func(context.Context, int) error
		want  float64
	}{
		"claims hang":  {"Claim", hang, 100.5},
		"deletes hang": {"Delete", hang, 170.5},
		"deletes fail": {"Delete", func(context.Context, int) error { return errDown }, 170.5},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var recovered atomic.Bool
				f := newFakeStores(t, 10)
				f.on(c.call, func(ctx context.Context, keys int) error {
					if recovered.Load() {
						return nil
					}
					return c.fault(ctx, keys)
				})
				r := newRig(f, cleaner.Config{})
				time.Sleep(10 * time.Second)
				r.expectMetric("ebb_cleaner_lag_seconds", 0)
				r.Start()
				time.Sleep(100500 * ms)
				r.expectMetric("ebb_cleaner_lag_seconds", c.want)
				recovered.Store(true)
				time.Sleep(30 * time.Second)
				r.expectMetric("ebb_cleaner_lag_seconds", 0)
			})
		})
	}
}

func TestNewRefusesBadInput(t *testing.T) {
	f := newFakeStores(t, 0)
	_, noQueue := cleaner.New(nil, f, cleaner.Config{})
	_, noDeleter := cleaner.New(f, nil, cleaner.Config{})
	_, badCap := cleaner.New(f, f, cleaner.Config{MaxObjects: -1})
	for want, err := range map[string]error{"queue": noQueue, "deleter": noDeleter, "-1 objects": badCap} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
