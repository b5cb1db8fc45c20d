package broker

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/clustermarker"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/dirstore"
	"github.com/ebbstream/ebb/objectstore/s3store"
)

func isDataRequest(method string) func(*http.Request) bool {
	return func(r *http.Request) bool {
		return r.Method == method && path.Base(r.URL.Path) != clustermarker.Key && !r.URL.Query().Has("list-type") && !r.URL.Query().Has("versioning")
	}
}

// counted sums a metric's counters, or its histograms' counts, that have a label with the value.
func (r *rig) counted(name, value string) (sum int) {
	r.t.Helper()
	families, err := r.series.Gather()
	r.ok(err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			for _, label := range m.GetLabel() {
				if family.GetName() == name && label.GetValue() == value {
					sum += int(m.GetCounter().GetValue()) + int(m.GetHistogram().GetSampleCount())
				}
			}
		}
	}
	return sum
}

func TestAHungUploadIsHedgedAndLeaksNothingIfItIsAppliedAfterTheDelete(t *testing.T) {
	t.Parallel()
	config, isFirst, applyLate := sharedConfig(t), testenv.FirstN(1, isDataRequest(http.MethodPut)), make(chan func(), 1)
	config.ObjectStore = testenv.ProxyS3(t, config.ObjectStore, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !isFirst(r) {
				next.ServeHTTP(w, r)
				return
			}
			body, _ := io.ReadAll(r.Body) // the store would refuse a part of it
			late := r.Clone(t.Context())
			late.Body = io.NopCloser(bytes.NewReader(body))
			applyLate <- func() { next.ServeHTTP(httptest.NewRecorder(), late) }
			<-r.Context().Done()
		})
	})
	r := startRig(t, config)
	r.topic("orders")
	r.produce("orders", "one")
	if hedges, failed := r.counted("ebb_objectstore_hedges_total", "put"), r.counted("ebb_objectstore_errors_total", "put"); hedges != 1 || failed != 0 {
		t.Fatalf("got %d hedges and %d failed PUTs, want 1 and 0", hedges, failed)
	}

	_, err := r.admin.DeleteTopic(t.Context(), "orders")
	r.ok(err)
	testenv.Eventually(t, "the delete", func() bool { return r.counted("ebb_cleaner_objects_total", "deleted") == 1 })
	(<-applyLate)()
	if n := r.objects(); n != 1 {
		t.Fatalf("the store holds %d objects after the late upload, want 1", n)
	}
	r.ok(r.stores.controlPlane.DB.Once(t.Context(), sqldb.Write, func(tx *sqldb.Tx) {
		tx.Queue(`UPDATE objects SET delete_after = delete_after - $1`, meta.DefaultUploadTTL.Milliseconds())
	}))
	r.awaitObjects(0)
}

func TestAHungReadIsHedgedAndBothRequestsAreCounted(t *testing.T) {
	t.Parallel()
	config := sharedConfig(t)
	hang := testenv.DelayS3(testenv.FirstN(1, isDataRequest(http.MethodGet)), func() time.Duration { return time.Hour })
	config.ObjectStore = testenv.ProxyS3(t, config.ObjectStore, hang.Wrap)
	r := startRig(t, config)
	r.topic("orders")
	r.produce("orders", "one")
	r.ok(r.Shutdown())

	r = startRig(t, config)
	before := r.counted("ebb_objectstore_call_duration_seconds", "get")
	r.consume("orders", 1)
	hang.WantFired(t)
	hedges, gets := r.counted("ebb_objectstore_hedges_total", "get"), r.counted("ebb_objectstore_call_duration_seconds", "get")-before
	if hedges < 1 || gets < 2 {
		t.Errorf("got %d hedges among %d GETs, want the hung GET and its hedge", hedges, gets)
	}
}

func TestWhichCallsAreHedgedDependsOnTheStore(t *testing.T) {
	type ownStore struct{ objectstore.Store }
	for name, tt := range map[string]struct {
		store      objectstore.Store
		gets, puts bool
	}{
		"a directory":     {&dirstore.Store{}, false, false},
		"S3":              {&s3store.Store{}, true, true},
		"a program's own": {ownStore{}, true, false},
	} {
		s := stores{objects: tt.store, controlPlane: &metastore.Store{}}
		if got := s.hedgeConfig(prometheus.NewRegistry()); got.Gets != tt.gets || (got.AllowPut != nil) != tt.puts {
			t.Errorf("%s: GETs are hedged: %v, and PUTs: %v", name, got.Gets, got.AllowPut != nil)
		}
	}
}

func TestTheClusterMarkerIsNeverHedged(t *testing.T) {
	t.Parallel()
	config := sharedConfig(t)
	isMarkerPut := func(r *http.Request) bool { return testenv.IsPut(r) && path.Base(r.URL.Path) == clustermarker.Key }
	slow := testenv.DelayS3(testenv.FirstN(1, isMarkerPut), func() time.Duration { return 700 * time.Millisecond })
	config.ObjectStore = testenv.ProxyS3(t, config.ObjectStore, slow.Wrap)
	r := startRig(t, config)
	slow.WantFired(t)
	if hedges := r.counted("ebb_objectstore_hedges_total", "put"); hedges > 0 {
		t.Errorf("got %d hedges", hedges)
	}
}
