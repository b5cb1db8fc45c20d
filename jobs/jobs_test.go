// Package jobs_test checks what all jobs have in common.
package jobs_test

import (
	"context"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/jobs/cleaner"
	"github.com/ebbstream/ebb/jobs/delivery"
	"github.com/ebbstream/ebb/jobs/retention"
	"github.com/ebbstream/ebb/jobs/sweeper"
	"github.com/ebbstream/ebb/scheduler"
)

// store gives the same answers to every call of any job.
type store struct {
	unmarked  bool
	trimmed   []retention.Trimmed
	purged    retention.Purged
	swept     sweeper.Swept
	delivered delivery.Delivered
	claim     cleaner.Claim
	delete    func() map[string]error
	confirm   func()

	calls, confirmed, released int
}

// call takes time, so that a loop ends with its budget.
func (s *store) call() {
	s.calls++
	time.Sleep(time.Millisecond)
}

func (s *store) MarkDue(context.Context, int) (bool, error) {
	s.call()
	return s.unmarked, nil
}

func (s *store) Due(context.Context, int, time.Duration) (backlog retention.Backlog, _ error) {
	for _, trimmed := range s.trimmed {
		backlog.Logs = append(backlog.Logs, trimmed.Log)
	}
	return backlog, nil
}

func (s *store) Trim(context.Context, []retention.LogID, time.Duration) ([]retention.Trimmed, error) {
	return s.trimmed, nil
}

func (*store) Postpone(context.Context, retention.LogID, time.Duration) error { return nil }

func (s *store) Purge(context.Context, int) (retention.Purged, error) {
	s.call()
	return s.purged, nil
}

func (*store) SweptTables() []string { return []string{"table"} }

func (s *store) Sweep(context.Context, string, int) (sweeper.Swept, error) {
	s.call()
	return s.swept, nil
}

func (*store) EstimateRows(context.Context) (map[string]int64, error) { return nil, nil }

func (s *store) Deliver(context.Context, int) (delivery.Delivered, error) {
	s.call()
	return s.delivered, nil
}

func (s *store) Claim(context.Context, int, time.Duration) (cleaner.Claim, error) {
	s.call()
	return s.claim, nil
}

func (s *store) Delete(context.Context, []string) (map[string]error, error) { return s.delete(), nil }

func (s *store) Confirm(_ context.Context, keys []string) error {
	if s.confirm != nil {
		s.confirm()
	}
	s.confirmed += len(keys)
	return nil
}

func (s *store) Release(_ context.Context, keys []string) error {
	s.released += len(keys)
	return nil
}

// schedule gives a scheduler all the jobs.
func schedule(t *testing.T, s *store, registry prometheus.Registerer) *scheduler.Scheduler {
	t.Helper()
	spec := func(job interface{ Spec() scheduler.Spec }, err error) scheduler.Spec {
		if err != nil {
			t.Fatal(err)
		}
		return job.Spec()
	}
	jobs, err := scheduler.New(scheduler.Config{Logger: slog.New(slog.DiscardHandler), Registerer: registry},
		spec(retention.New(s, retention.Config{Registerer: registry})), spec(cleaner.New(s, s, cleaner.Config{Registerer: registry})),
		spec(sweeper.New(s, sweeper.Config{Registerer: registry})), spec(delivery.New(s, delivery.Config{Registerer: registry})))
	if err != nil {
		t.Fatal(err)
	}
	return jobs
}

func TestMoreWithoutProgressEndsTheCycleAsSaturated(t *testing.T) {
	for _, test := range []struct {
		job   string
		store store
		calls int
	}{
		{"retention", store{purged: retention.Purged{More: true}}, 2},
		{"retention", store{unmarked: true}, 21},
		{"cleaner", store{claim: cleaner.Claim{More: true}}, 1},
		{"sweeper", store{swept: sweeper.Swept{More: true}}, 1},
		{"delivery", store{delivered: delivery.Delivered{More: true}}, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			result, err := schedule(t, &test.store, nil).RunNow(t.Context(), test.job)
			if result != (scheduler.Result{More: true}) || err != nil || test.store.calls != test.calls {
				t.Errorf("%s gave %+v, %v after %d calls, want %d", test.job, result, err, test.store.calls, test.calls)
			}
		})
	}
}

func TestANegativeCountIsAnErrorThatNamesIt(t *testing.T) {
	for _, test := range []struct {
		job   string
		store store
	}{
		{"retention", store{trimmed: []retention.Trimmed{{ByTime: -7}}}},
		{"retention", store{trimmed: []retention.Trimmed{{ByTime: 9, BySize: -7}}}},
		{"retention", store{trimmed: []retention.Trimmed{{Consumed: -7}}}},
		{"retention", store{purged: retention.Purged{Rows: -7, More: true}}},
		{"sweeper", store{swept: sweeper.Swept{Rows: -7, More: true}}},
		{"delivery", store{delivered: delivery.Delivered{Records: -7, More: true}}},
	} {
		result, err := schedule(t, &test.store, nil).RunNow(t.Context(), test.job)
		if result.Items < 0 || err == nil || !strings.Contains(err.Error(), "the store reports -7") {
			t.Errorf("%s gave %+v, %v", test.job, result, err)
		}
	}
}

func TestNothingIsConfirmedOrCountedThatMayExist(t *testing.T) {
	deletes := func() map[string]error { return nil }
	for _, test := range []struct {
		store               store
		err                 string
		confirmed, released int
	}{
		{store{delete: func() map[string]error { return map[string]error{"prefix/a": context.Canceled} }}, `"prefix/a", which it was not given`, 0, 2},
		{store{delete: func() map[string]error { return map[string]error{"a": nil} }}, "gives no cause", 1, 1},
		{store{delete: func() map[string]error { runtime.Goexit(); return nil }}, "Goexit", 0, 0},
		{store{delete: deletes, confirm: runtime.Goexit}, "Goexit", 0, 0},
	} {
		s := &test.store
		s.claim.Objects = []cleaner.Object{{Key: "a"}, {Key: "b"}}
		result, err := schedule(t, s, nil).RunNow(t.Context(), "cleaner")
		if err == nil || !strings.Contains(err.Error(), test.err) || result.Items != test.confirmed || s.confirmed != test.confirmed || s.released != test.released {
			t.Errorf("want %q: got %+v, %.200v, with %d confirmed and %d released", test.err, result, err, s.confirmed, s.released)
		}
	}
}

func TestNewJobsTakeOverTheRegistryOfThoseThatHaveStopped(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for range 3 {
		jobs := schedule(t, new(store), registry)
		if _, err := cleaner.New(new(store), new(store), cleaner.Config{Registerer: registry}); err == nil {
			t.Error("a second cleaner took the metrics of one that has not stopped")
		}
		jobs.Stop()
		if _, err := registry.Gather(); err != nil {
			t.Error(err)
		}
	}
}

func TestTheJobOfASpecIsTheValueThatMadeIt(t *testing.T) {
	for _, job := range []interface {
		scheduler.Job
		Spec() scheduler.Spec
	}{new(retention.Enforcer), new(cleaner.Cleaner), new(sweeper.Sweeper), new(delivery.Courier)} {
		if got := job.Spec().Job; got != scheduler.Job(job) {
			t.Errorf("the spec of a %T has a %T", job, got)
		}
	}
}
