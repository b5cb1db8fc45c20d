package retention_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbstream/ebb/jobs/retention"
	"github.com/ebbstream/ebb/scheduler"
)

var errDown = errors.New("the database is down")

func TestCycleTrimsWhatIsDueAndPurgesItInBulk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(50, 0)
		r := newRig(t, s, retention.Config{})
		r.expectCycle(scheduler.Result{Items: 50 + 50})
		r.expectMetric(`ebb_retention_trimmed_bytes_total{reason="time"}`, 500)
		r.expectMetric(`ebb_retention_trimmed_bytes_total{reason="size"}`, 50)
		r.expectMetric(`ebb_retention_trimmed_bytes_total{reason="consumed"}`, 0)
		if got := s.count("Purge"); got > 2 {
			t.Errorf("50 rows took %d purges", got)
		}
	})
}

func TestCapLeavesTheRestToTheNextCycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, newStore(15, 0), retention.Config{MaxPartitions: 10})
		r.expectCycle(scheduler.Result{Items: 20, More: true})
		r.expectCycle(scheduler.Result{Items: 10})
	})
}

func TestPolicyChangeIsMarkedInChunksUpToTheCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(0, 0)
		s.unmarked = 3500
		r := newRig(t, s, retention.Config{MaxPartitions: 2500})
		r.expectCycle(scheduler.Result{Items: 2 * 2500, More: true})
		r.expectCycle(scheduler.Result{Items: 2 * 1000})
	})
}

func TestOnlyScheduledCyclesApplyTheMinimumInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(2, 0)
		r := newRig(t, s, retention.Config{MaxPartitions: 1})
		r.Start()
		r.expectCycle(scheduler.Result{Items: 2})
		if want := []time.Duration{30 * time.Second, 0}; !slices.Equal(s.minIntervals, want) {
			t.Errorf("minimum intervals = %v, want %v", s.minIntervals, want)
		}
		if want := []time.Duration{0, 30 * time.Second}; !slices.Equal(s.lookAhead, want) {
			t.Errorf("the backlogs looked ahead by %v, want %v", s.lookAhead, want)
		}
	})
}

func TestTrimsAndPurgesShareTheBudget(t *testing.T) {
	const endless = 1 << 30
	for name, c := range map[string]struct{ logs, rows, trims, purges int }{
		"half each":                 {logs: 1000, rows: endless, trims: 500, purges: 10},
		"purges get what is left":   {logs: 100, rows: endless, trims: 100, purges: 18},
		"trims get what is left":    {logs: 1000, rows: 30_000, trims: 900, purges: 2},
		"purges need no trims":      {logs: 0, rows: endless, trims: 0, purges: 20},
		"an idle cycle costs least": {logs: 0, rows: 0, trims: 0, purges: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newStore(c.logs, c.rows)
				s.fault = withDurations(map[string]time.Duration{"Trim": 2 * ms / 5, "Purge": 20 * ms})
				result, err := newRig(t, s, retention.Config{}).cycle()
				if err != nil || result.More != (c.rows > 0) {
					t.Errorf("cycle = %+v, %v", result, err)
				}
				if trims, purges := s.count("Trim"), s.count("Purge"); trims != c.trims || purges != c.purges {
					t.Errorf("%d trims and %d purges, want %d and %d", trims, purges, c.trims, c.purges)
				}
			})
		})
	}
}

func TestEachKindOfWorkAdvancesWhileAnotherJobWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(1000, 1<<30)
		s.fault = withDurations(map[string]time.Duration{"MarkDue": 10 * ms, "Trim": ms / 10, "Purge": 10 * ms})
		eager := scheduler.JobFunc(func(context.Context, *scheduler.Cycle) (scheduler.Result, error) {
			return scheduler.Result{}, nil
		})
		newRig(t, s, retention.Config{}, scheduler.Spec{Name: "eager", Job: eager, Interval: 7 * ms}).Start()
		time.Sleep(1400 * ms)
		for call, each := range map[string]int{"MarkDue": 1, "Trim": 100, "Purge": 1} {
			if got := s.count(call); got != 3*each {
				t.Errorf("three cycles made %d calls to %s, want %d each", got, call, each)
			}
		}
	})
}

func TestStopEndsTheCycleBetweenBatchesOfPartitions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(1000, 0)
		r := newRig(t, s, retention.Config{})
		s.fault = func(ctx context.Context, _ string, log retention.LogID) error {
			if log == 150 {
				r.Stop()
			}
			return ctx.Err()
		}
		r.expectCycle(scheduler.Result{Items: 200 + 100, More: true})
		r.expectMetric(`ebb_job_cycles_total{name="retention",outcome="stopped"}`, 1)
	})
}

func TestFailingCallBlocksNoOtherKindOfWork(t *testing.T) {
	for failing, want := range map[string]int{"MarkDue": 5 + 105, "Due": 100, "Purge": 5} {
		synctest.Test(t, func(t *testing.T) {
			s := newStore(5, 100)
			s.fault = func(_ context.Context, call string, _ retention.LogID) error {
				if call == failing {
					return errDown
				}
				return nil
			}
			result, err := newRig(t, s, retention.Config{}).cycle()
			if result.Items != want || !errors.Is(err, errDown) || s.count(failing) != 1 {
				t.Errorf("%s fails: cycle = %+v, %v after %d tries; want %d items", failing, result, err, s.count(failing), want)
			}
		})
	}
}

func TestFailingPartitionsArePostponedAndSummedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(100, 0)
		s.fault = func(_ context.Context, call string, log retention.LogID) error {
			if call == "Trim" && log <= 90 {
				return errDown
			}
			return nil
		}
		r := newRig(t, s, retention.Config{})
		result, err := r.cycle()
		if want := "90 partitions failed; the first: trim log 1: the database is down"; err == nil || err.Error() != want {
			t.Errorf("error = %v, want %q", err, want)
		}
		if result.Items != 20 {
			t.Errorf("%d items, want the 10 sound partitions and their rows", result.Items)
		}
		r.expectCycle(scheduler.Result{})
	})
}

func TestABatchThatFailsIsReportedThoughNoPartitionFailsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(5, 0)
		s.fault = func(_ context.Context, call string, _ retention.LogID) error {
			if call == "Trim" && s.count("Trim") == 0 {
				return errDown
			}
			return nil
		}
		result, err := newRig(t, s, retention.Config{}).cycle()
		if result.Items != 2*5 || !errors.Is(err, errDown) || s.count("Postpone") > 0 {
			t.Errorf("cycle = %+v, %v, with %d partitions postponed", result, err, s.count("Postpone"))
		}
	})
}

func TestOutageEndsTheCycleButLockedPartitionsBlockNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(1000, 0)
		s.fault = func(_ context.Context, _ string, log retention.LogID) error {
			if 1 <= log && log <= 3 {
				return errDown
			}
			return nil
		}
		r := newRig(t, s, retention.Config{})
		if _, err := r.cycle(); !errors.Is(err, errDown) || s.count("Trim") != 1+3 {
			t.Errorf("cycle = %v after %d trims, want it to give up after a batch and 3 alone", err, s.count("Trim"))
		}
		if result, _ := r.cycle(); result.Items != 2*997 {
			t.Errorf("the next cycle did %d items, want all the other partitions", result.Items)
		}
	})
}

func TestEnforcersShareOneBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(100, 0)
		s.fault = withDurations(map[string]time.Duration{"Trim": ms})
		for range 3 {
			newRig(t, s, retention.Config{}).Start()
		}
		time.Sleep(450 * ms)
		synctest.Wait()
		if len(s.logs) != 0 || s.rows != 0 {
			t.Errorf("%d logs and %d rows are left", len(s.logs), s.rows)
		}
	})
}

func TestNewRefusesBadInput(t *testing.T) {
	for want, config := range map[string]retention.Config{"rest -1ms": {Rest: -ms}, "-1 partitions": {MaxPartitions: -1}} {
		if _, err := retention.New(newStore(0, 0), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if _, err := retention.New(nil, retention.Config{}); err == nil {
		t.Error("a nil store was accepted")
	}
}
