package storemetrics

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.uber.org/goleak"

	"github.com/ebbstream/ebb/internal/jobmetrics/metricstest"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/dirstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// refusingStore fails the first key of each delete.
type refusingStore struct{ objectstore.Store }

func (refusingStore) Delete(_ context.Context, keys []string) (map[string]error, error) {
	return map[string]error{keys[0]: errors.New("locked")}, nil
}

func TestOnlyTheStoresOwnFailuresAreErrors(t *testing.T) {
	dir, err := dirstore.Open(t.TempDir())
	ok(t, err)
	registry := prometheus.NewRegistry()
	store, err := Measure(refusingStore{dir}, registry)
	ok(t, err)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	late, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()

	ok(t, store.Put(t.Context(), "a", []byte("12345")))
	if store.Put(cancelled, "b", []byte("1")) == nil || store.Put(late, "b", []byte("1")) == nil {
		t.Error("a put outlived its context")
	}
	if data, err := store.Get(t.Context(), "a", 3, 100); err != nil || string(data) != "45" {
		t.Errorf("got %q, %v", data, err)
	}
	if _, err := store.Get(t.Context(), "absent", 0, 1); !errors.Is(err, objectstore.ErrNotFound) {
		t.Errorf("an absent object gives %v", err)
	}
	if failed, err := store.Delete(t.Context(), []string{"a", "b"}); err != nil || len(failed) != 1 {
		t.Errorf("the delete gives %v, %v", failed, err)
	}

	for series, want := range map[string]float64{
		`call_duration_seconds_count{operation="put"}`:    3,
		`call_duration_seconds_count{operation="get"}`:    2,
		`call_duration_seconds_count{operation="delete"}`: 1,
		`errors_total{operation="put"}`:                   1,
		`errors_total{operation="get"}`:                   0,
		`errors_total{operation="delete"}`:                1,
		`bytes_total{operation="put"}`:                    5,
		`bytes_total{operation="get"}`:                    2,
	} {
		metricstest.Expect(t, registry, "ebb_objectstore_"+series, want)
	}
}

type fakeSource struct {
	reads atomic.Int64
	hung  atomic.Bool
}

func (p *fakeSource) Totals(ctx context.Context) (meta.Totals, error) {
	reads := p.reads.Add(1)
	if p.hung.Load() {
		<-ctx.Done()
		return meta.Totals{}, ctx.Err()
	}
	return meta.Totals{Objects: reads, StoredBytes: 100, LiveBytes: 70, DeadBytes: 10}, nil
}

func (*fakeSource) Status(context.Context) (meta.ErasureStatus, error) {
	return meta.ErasureStatus{Level: 2, Now: 100_000, Earliest: 10_000, Grace: time.Minute}, nil
}

func TestTotalsCostAScrapeNoQueryAndAreAbsentInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, registry := new(fakeSource), prometheus.NewRegistry()
		totals, err := WatchTotals(t.Context(), source, source, registry)
		ok(t, err)
		defer totals.Close()
		pass := func(d time.Duration) {
			time.Sleep(d)
			synctest.Wait()
		}
		for state, want := range map[string]float64{"live": 70, "pinned": 20, "dead": 10} {
			metricstest.Expect(t, registry, `ebb_stored_bytes{state="`+state+`"}`, want)
		}
		metricstest.Expect(t, registry, "ebb_stored_objects", 1)
		metricstest.Expect(t, registry, "ebb_erasure_overdue_seconds", 30)
		metricstest.Expect(t, registry, "ebb_format_level", 2)

		source.hung.Store(true)
		pass(pollInterval + pollTimeout)
		if n := testutil.CollectAndCount(totals); n != 0 {
			t.Errorf("%d series are left in an outage", n)
		}
		source.hung.Store(false)
		pass(pollInterval)
		metricstest.Expect(t, registry, "ebb_stored_objects", 3)
	})
}
