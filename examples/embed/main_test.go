package main

import (
	"context"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/ebbstream/ebb/scheduler"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestProgramServesAClientAndClearsItsBacklog(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	// The cap saturates two cycles. Any other that yields to another job counts too.
	const want = `^read back: hello\nsessions left: 10\nebb_job_saturated_cycles_total{name="shop.sessions"} ([2-9]|\d\d)\n$`
	if !regexp.MustCompile(want).MatchString(out.String()) {
		t.Errorf("the program printed:\n%s", &out)
	}
}

// hookedStore lets a test act in the middle of each batch.
type hookedStore struct {
	sessionTable
	hook func()
}

func (h *hookedStore) deleteExpired(ctx context.Context, limit int) (int, bool, error) {
	h.hook()
	return h.sessionTable.deleteExpired(ctx, limit)
}

func TestCycleEndsAtASafePointAndReportsWhatIsLeft(t *testing.T) {
	nothing := func(*scheduler.Scheduler) {}
	slow := func(*scheduler.Scheduler) { time.Sleep(150 * time.Millisecond) }
	for name, test := range map[string]struct {
		expired int
		inBatch func(*scheduler.Scheduler)
		want    scheduler.Result
	}{
		"all done": {maxPerCycle, nothing, scheduler.Result{Items: maxPerCycle}},
		"cap":      {maxPerCycle + 1, nothing, scheduler.Result{Items: maxPerCycle, More: true}},
		"budget":   {maxPerCycle, slow, scheduler.Result{Items: 2 * batchSize, More: true}},
		"stop":     {maxPerCycle, (*scheduler.Scheduler).Stop, scheduler.Result{Items: batchSize, More: true}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := new(hookedStore)
				store.add(test.expired, time.Now().Add(-time.Minute))
				// A scheduler that is never started has no ticks.
				jobs, err := scheduler.New(scheduler.Config{}, expiry{store}.spec())
				if err != nil {
					t.Fatal(err)
				}
				store.hook = func() { test.inBatch(jobs) }
				if got, err := jobs.RunNow(t.Context(), jobName); got != test.want || err != nil {
					t.Errorf("the cycle gave %+v, %v; want %+v", got, err, test.want)
				}
			})
		})
	}
}
