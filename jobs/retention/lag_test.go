package retention_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbstream/ebb/jobs/retention"
	"github.com/ebbstream/ebb/scheduler"
)

func TestLagShowsTheBacklogUntilItIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, newStore(2, 0), retention.Config{MaxPartitions: 1})
		r.expectLagAfter(10*time.Second, 0)
		r.Start()
		r.expectLagAfter(250*ms, 70.25)
		r.expectLagAfter(500*ms, 0)
		r.expectLagAfter(time.Minute, 0)
	})
}

func TestLagRisesWhenACaughtUpJobHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(0, 0)
		s.fault = func(ctx context.Context, call string, _ retention.LogID) error {
			if call == "Due" && s.count("Due") > 0 {
				<-ctx.Done()
			}
			return ctx.Err()
		}
		r := newRig(t, s, retention.Config{})
		r.Start()
		r.expectLagAfter(250*ms, 0)
		r.expectLagAfter(10250*ms, 10)
		r.expectLagAfter(90*time.Second, 100)
	})
}

func TestLagRisesWhileACallKeepsFailing(t *testing.T) {
	for failing, want := range map[string]float64{"MarkDue": 100.25, "Due": 100.25, "Trim": 160.25, "Purge": 100.25} {
		t.Run(failing, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var recovered atomic.Bool
				s := newStore(1, 0)
				s.fault = func(_ context.Context, call string, _ retention.LogID) error {
					if call == failing && !recovered.Load() {
						return errDown
					}
					return nil
				}
				r := newRig(t, s, retention.Config{})
				r.Start()
				r.expectLagAfter(100250*ms, want)
				recovered.Store(true)
				r.expectLagAfter(21*time.Second, 0)
			})
		})
	}
}

func TestLagRisesAfterABatchFailsThoughNoPartitionFailsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(3, 0)
		s.fault = func(_ context.Context, call string, _ retention.LogID) error {
			if call == "Trim" && s.count("Trim") == 0 {
				return errDown
			}
			return nil
		}
		r := newRig(t, s, retention.Config{})
		r.Start()
		r.expectLagAfter(10250*ms, 70.25)
		r.expectLagAfter(time.Minute, 0)
	})
}

func TestLagForgetsAFailedPartitionThatAnotherBrokerTrimmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(1, 0)
		s.fault = func(_ context.Context, call string, _ retention.LogID) error {
			if call == "Trim" {
				return errDown
			}
			return nil
		}
		r := newRig(t, s, retention.Config{})
		r.Start()
		r.expectLagAfter(time.Second, 61)
		s.mu.Lock()
		s.remove(1)
		s.mu.Unlock()
		r.expectLagAfter(70*time.Second, 0)
	})
}

func TestLagRisesWhileAFrozenBrokerHoldsAPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(3, 0)
		s.lockedElsewhere = 2
		r := newRig(t, s, retention.Config{})
		r.Start()
		r.expectLagAfter(10250*ms, 70.25)
		r.expectMetric(`ebb_retention_trimmed_bytes_total{reason="size"}`, 2)
	})
}

func TestLagIsZeroWhenOneBusyPartitionIsTrimmedInEveryCycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(0, 0)
		r := newRig(t, s, retention.Config{})
		for range 3 {
			s.logs = []dueLog{{1, time.Now().Add(-time.Second)}}
			r.expectCycle(scheduler.Result{Items: 2})
			r.expectLagAfter(250*ms, 0)
		}
	})
}
