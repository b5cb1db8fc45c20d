package cleaner_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/ebbstream/ebb/internal/jobmetrics/metricstest"
	"github.com/ebbstream/ebb/jobs/cleaner"
	"github.com/ebbstream/ebb/scheduler"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

var errDenied = errors.New("access denied")

type row struct {
	cleaner.Object
	due time.Time
}

// fakeStores is a queue and an object store whose calls can be delayed and failed.
// It fails the test when the cleaner breaks a rule of either.
type fakeStores struct {
	t *testing.T

	// Set before any cycle. fault runs at the start of each call, unlocked.
	fault     func(ctx context.Context, call string, keys int) error
	denied    map[string]bool // keys whose delete fails inside a call that succeeds
	denial    error           // their cause, if not errDenied
	failsCall map[string]bool // keys that fail every delete call that holds them
	// deterministic turns the cleaners' jitter off, and ends each delete call at an
	// instant of its own, so that goroutine scheduling can't reorder concurrent ones.
	deterministic bool

	mu      sync.Mutex
	queued  []row
	leased  map[string]cleaner.Object
	stored  map[string]bool
	batches []int // sizes of the delete calls that succeeded
}

const keyPrefix = "object-"

func key(i int) string { return keyPrefix + strconv.Itoa(i) }

// newFakeStores returns objects that are a minute overdue. Every tenth is an orphan.
func newFakeStores(t *testing.T, objects int) *fakeStores {
	f := &fakeStores{t: t, denied: map[string]bool{}, failsCall: map[string]bool{}, leased: map[string]cleaner.Object{}, stored: map[string]bool{}}
	f.fault = func(ctx context.Context, _ string, _ int) error { return ctx.Err() }
	f.add(0, objects)
	return f
}

// add queues more objects, numbered from first on.
func (f *fakeStores) add(first, objects int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := first; i < first+objects; i++ {
		f.queued = append(f.queued, row{cleaner.Object{Key: key(i), Orphan: i%10 == 9}, time.Now().Add(-time.Minute)})
		f.stored[key(i)] = true
	}
}

func (f *fakeStores) call(ctx context.Context, name string, keys int, body func()) error {
	if err := f.fault(ctx, name, keys); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	body()
	return nil
}

func (f *fakeStores) Claim(ctx context.Context, limit int, lease time.Duration) (claim cleaner.Claim, err error) {
	if deadline, _ := ctx.Deadline(); time.Until(deadline) >= lease {
		f.t.Errorf("a lease of %v can end before its cycle", lease)
	}
	err = f.call(ctx, "Claim", limit, func() {
		n := min(limit, len(f.queued))
		for _, r := range f.queued[:n] {
			claim.Objects = append(claim.Objects, r.Object)
			claim.Lag = max(claim.Lag, time.Since(r.due))
			f.leased[r.Key] = r.Object
		}
		f.queued = f.queued[n:]
		claim.More = len(f.queued) > 0
	})
	return claim, err
}

func (f *fakeStores) Confirm(ctx context.Context, keys []string) error {
	return f.call(ctx, "Confirm", len(keys), func() {
		for _, key := range keys {
			if f.stored[key] {
				f.t.Errorf("%s was confirmed but still exists", key)
			}
			delete(f.leased, key)
		}
	})
}

func (f *fakeStores) Release(ctx context.Context, keys []string) error {
	return f.call(ctx, "Release", len(keys), func() {
		for _, key := range keys {
			f.queued = append(f.queued, row{f.leased[key], time.Now()})
			delete(f.leased, key)
		}
	})
}

func (f *fakeStores) Delete(ctx context.Context, keys []string) (failed map[string]error, err error) {
	if len(keys) == 0 || len(keys) > 1000 {
		f.t.Errorf("a delete call has %d keys", len(keys))
	}
	if f.deterministic {
		number, _ := strconv.Atoi(strings.TrimPrefix(keys[0], keyPrefix))
		const step = 100 * time.Microsecond // in nanoseconds, above every key's number
		time.Sleep(time.Until(time.Now().Truncate(step).Add(step + time.Duration(number))))
	}
	if slices.ContainsFunc(keys, func(key string) bool { return f.failsCall[key] }) {
		return nil, errDenied
	}
	failed = map[string]error{}
	err = f.call(ctx, "Delete", len(keys), func() {
		f.batches = append(f.batches, len(keys))
		for _, key := range keys {
			if _, ok := f.leased[key]; !ok {
				f.t.Errorf("%s was deleted without a claim", key)
			}
			if f.denied[key] {
				failed[key] = cmp.Or(f.denial, errDenied)
			} else {
				delete(f.stored, key)
			}
		}
	})
	return failed, err
}

// on makes every call of one kind run fault.
func (f *fakeStores) on(name string, fault func(ctx context.Context, keys int) error) {
	f.fault = func(ctx context.Context, call string, keys int) error {
		if call == name {
			return fault(ctx, keys)
		}
		return ctx.Err()
	}
}

// expect checks what is left between cycles, when no lease may be.
func (f *fakeStores) expect(stored, queued int) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.stored) != stored || len(f.queued) != queued || len(f.leased) != 0 {
		f.t.Errorf("%d objects are stored, %d queued and %d leased; want %d, %d and 0",
			len(f.stored), len(f.queued), len(f.leased), stored, queued)
	}
}

func (f *fakeStores) largestBatch() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Max(f.batches)
}

// rig is the job on a scheduler, inside a synctest bubble.
type rig struct {
	*scheduler.Scheduler
	t        *testing.T
	registry *prometheus.Registry
}

func newRig(f *fakeStores, config cleaner.Config) *rig {
	t := f.t
	t.Helper()
	r := &rig{t: t, registry: prometheus.NewRegistry()}
	config.Registerer = r.registry
	job, err := cleaner.New(f, f, config)
	if err != nil {
		t.Fatal(err)
	}
	if f.deterministic {
		job.DisableJitter()
	}
	r.Scheduler, err = scheduler.New(scheduler.Config{Logger: slog.New(slog.DiscardHandler), Registerer: r.registry}, job.Spec())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		r.Cancel()
		r.Wait(context.WithoutCancel(t.Context()))
	})
	return r
}

func (r *rig) cycle() (scheduler.Result, error) { return r.RunNow(r.t.Context(), "cleaner") }

func (r *rig) expectCycle(want scheduler.Result, wantErr error) {
	r.t.Helper()
	if got, err := r.cycle(); got != want || !errors.Is(err, wantErr) {
		r.t.Errorf("cycle = %+v, %v; want %+v, %v", got, err, want, wantErr)
	}
}

func (r *rig) expectMetric(series string, want float64) {
	r.t.Helper()
	metricstest.Expect(r.t, r.registry, series, want)
}

func (r *rig) expectObjects(deleted, orphan, failed float64) {
	r.t.Helper()
	r.expectMetric(`ebb_cleaner_objects_total{outcome="deleted"}`, deleted)
	r.expectMetric(`ebb_cleaner_objects_total{outcome="orphan"}`, orphan)
	r.expectMetric(`ebb_cleaner_objects_total{outcome="failed"}`, failed)
}
