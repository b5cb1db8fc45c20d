package cleaner_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbstream/ebb/jobs/cleaner"
	"github.com/ebbstream/ebb/scheduler"
)

// countDeletes makes delete calls fail with what fault returns, and counts them.
func (f *fakeStores) countDeletes(fault func() error) *atomic.Int32 {
	var calls atomic.Int32
	f.on("Delete", func(context.Context, int) error {
		calls.Add(1)
		return fault()
	})
	return &calls
}

// runFor lets the scheduler tick, and returns between two cycles.
func runFor(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestKeyThatFailsItsWholeCallStaysAloneAndIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeStores(t, 176)
		f.failsCall[key(42)] = true
		r := newRig(f, cleaner.Config{})
		r.Start()
		runFor(15 * time.Second)
		f.expect(1, 1)
		if _, err := r.cycle(); !errors.Is(err, errDenied) || !strings.Contains(err.Error(), `"`+key(42)+`"`) {
			t.Errorf("cycle: %v; want the key and its cause", err)
		}
	})
}

func TestManyKeysThatFailTheirCallsHoldBackNoOthers(t *testing.T) {
	for _, tt := range []struct{ objects, every, cleaners, maxObjects int }{
		{objects: 1000, every: 500, cleaners: 1},
		{objects: 60, every: 2, cleaners: 1},
		{objects: 30_000, every: 700, cleaners: 1},
		{objects: 1000, every: 300, cleaners: 3},
		{objects: 1000, every: 300, cleaners: 1, maxObjects: 30},
	} {
		t.Run(fmt.Sprintf("%+v", tt), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFakeStores(t, tt.objects)
				// The order and the timing of failures decide which keys share a retry, and
				// so how many backoffs pass before each failing key is alone.
				f.deterministic = true
				for i := 0; i < tt.objects; i += tt.every {
					f.failsCall[key(i)] = true
				}
				for range tt.cleaners {
					newRig(f, cleaner.Config{MaxObjects: tt.maxObjects}).Start()
				}
				runFor(10*time.Minute - 500*ms) // between two cycles
				f.expect(len(f.failsCall), len(f.failsCall))
			})
		})
	}
}

func TestKeyThatKeepsFailingDelaysNoNewObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeStores(t, 1)
		f.failsCall[key(0)] = true
		r := newRig(f, cleaner.Config{})
		r.Start()
		runFor(5*time.Minute + 500*ms)
		for i := range 30 {
			f.add(1+i*50, 50)
			runFor(time.Second)
			f.expect(1, 1)
		}
		r.expectMetric(`ebb_job_cycles_total{name="cleaner",outcome="ok"}`, 0)
	})
}

func TestFailingDeletesBackOffAndStayVisible(t *testing.T) {
	for _, objects := range []int{1, 50, 50_000} {
		t.Run(fmt.Sprint(objects), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var recovered atomic.Bool
				f := newFakeStores(t, objects)
				calls := f.countDeletes(func() error {
					if recovered.Load() {
						return nil
					}
					return errDown
				})
				r := newRig(f, cleaner.Config{})
				r.Start()
				cyclesWithCalls := 0
				for range 300 {
					runFor(time.Second)
					if calls.Swap(0) > 0 {
						cyclesWithCalls++
					}
				}
				if cyclesWithCalls < 10 || cyclesWithCalls > 30 {
					t.Errorf("%d of 300 cycles called the store", cyclesWithCalls)
				}
				r.expectMetric(`ebb_job_cycles_total{name="cleaner",outcome="ok"}`, 0)

				recovered.Store(true)
				runFor(30 * time.Second)
				f.expect(0, 0)
			})
		})
	}
}

func TestKeysThatAreThrottledInsideAReplyBackOffToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeStores(t, 0)
		f.denial = fmt.Errorf("slow down: %w", syscall.EAGAIN)
		for i := 0; i < 3000; i += 3 {
			f.denied[key(i)] = true
		}
		calls := f.countDeletes(func() error { return nil })
		newRig(f, cleaner.Config{}).Start()
		cyclesWithCalls := 0
		for i := range 100 {
			f.add(i*30, 30)
			runFor(time.Second)
			if calls.Swap(0) > 0 {
				cyclesWithCalls++
			}
		}
		if cyclesWithCalls == 0 || cyclesWithCalls > 15 {
			t.Errorf("%d of 100 cycles called the store", cyclesWithCalls)
		}
	})
}

func TestAnyNumberOfDeniedKeysDelaysOthersOnlyByTheirPlaceInTheQueue(t *testing.T) {
	for _, denied := range []int{5000, 30_000} {
		synctest.Test(t, func(t *testing.T) {
			f := newFakeStores(t, denied)
			for i := range denied {
				f.denied[key(i)] = true
			}
			newRig(f, cleaner.Config{}).Start()
			for round := range 3 {
				f.add(denied+50*round, 50)
				runFor(2500 * ms)
				f.expect(denied, denied)
			}
		})
	}
}

func TestCycleOnDemandIgnoresTheBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeStores(t, 50)
		f.countDeletes(func() error { return errDown })
		r := newRig(f, cleaner.Config{})
		r.expectCycle(scheduler.Result{More: true}, errDown)
		r.expectCycle(scheduler.Result{More: true}, errDown)
		f.countDeletes(func() error { return nil })
		r.expectCycle(scheduler.Result{Items: 50}, nil)
	})
}

func TestStopBeforeARetryDeletesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeStores(t, 50)
		f.countDeletes(func() error { return errDown })
		r := newRig(f, cleaner.Config{})
		r.expectCycle(scheduler.Result{More: true}, errDown)
		f.on("Claim", func(context.Context, int) error { r.Stop(); return nil })
		r.expectCycle(scheduler.Result{More: true}, nil)
		f.expect(50, 50)
	})
}

func TestStoreWithALowerLimitOfKeysIsEmptied(t *testing.T) {
	for limit, objects := range map[int]int{30: 500, 250: 5000} {
		synctest.Test(t, func(t *testing.T) {
			f := newFakeStores(t, objects)
			f.on("Delete", func(_ context.Context, keys int) error {
				if keys > limit {
					return errDenied
				}
				return nil
			})
			newRig(f, cleaner.Config{}).Start()
			runFor(10 * time.Minute)
			f.expect(0, 0)
		})
	}
}
