package bench

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore/s3store"
	"github.com/ebbstream/ebb/test/harness"
)

// BenchmarkAimDelete has three brokers delete dead objects, by the clock. The floor
// sends as many to the same server, in full requests and as many at once as they may.
func BenchmarkAimDelete(b *testing.B) {
	objects, measured := 100_000**benchScale, samples{}
	for b.Loop() {
		s, sent := durableStack(b), &deleteTally{times: make(map[string]int)}
		proxied := testenv.ProxyS3(b, s.Store, sent.count)
		setUp := s.Start()
		setUp.JobsCommand("pause", "cleaner").Succeeds(b)
		setUp.Stop()

		keys := addDeadObjects(s, objects)
		store, err := s3store.Open(b.Context(), proxied)
		harness.Must(b, err)
		began := time.Now()
		inParallel(b, 3*4, slices.Collect(slices.Chunk(keys, 1000)), func(keys []string) error {
			_, err := store.Delete(b.Context(), keys)
			return err
		})
		floor := time.Since(began)
		harness.Must(b, store.Close())
		s.AwaitOnlyMarker()

		uploadObjects(s, keys)
		sent.reset()
		brokers := []*harness.Broker{s.Start("--object-store", proxied), s.Start("--object-store", proxied), s.Start("--object-store", proxied)}
		index := s.OpenRawDB()
		began = time.Now()
		brokers[0].JobsCommand("resume", "cleaner").Succeeds(b)
		for queryInt(index, `SELECT coalesce(max(id), 0) FROM objects`) > 0 {
			time.Sleep(100 * time.Millisecond)
		}
		took := time.Since(began)
		for _, broker := range brokers {
			measured.add("resident-MB", broker.ResidentMB())
			broker.Stop()
		}
		s.AwaitOnlyMarker()

		measured.add("deleted/s", float64(objects)/took.Seconds())
		measured.add("bare-deleted/s", float64(objects)/floor.Seconds())
		measured.add("ebb/bare", floor.Seconds()/took.Seconds())
		harness.WantEqual(b, "keys sent", len(sent.times), objects)
		harness.WantEqual(b, "keys sent again", sent.repeats, 0)
	}
	measured.report(b)
}

// addDeadObjects stores objects that wait for the cleaner.
func addDeadObjects(s *harness.Stack, n int) (keys []string) {
	clusterID := openControlPlane(s).Cluster.ID()
	timeSQL(s, fmt.Sprintf(`
		INSERT INTO objects (id, nonce, size, state, delete_after) SELECT n, n, 1, 'committed', n FROM generate_series(1, %d) AS n`, n))
	vacuumAndCheckpoint(s)
	for id := 1; id <= n; id++ {
		keys = append(keys, fmt.Sprintf("%s-%016x-%d", clusterID, id, id))
	}
	uploadObjects(s, keys)
	return keys
}

func uploadObjects(s *harness.Stack, keys []string) {
	store, err := s3store.Open(s.T.Context(), s.Store)
	harness.Must(s.T, err)
	defer store.Close()
	inParallel(s.T, 32, keys, func(key string) error { return store.Put(s.T.Context(), key, []byte{0}) })
}

func inParallel[T string | []string](t testing.TB, width int, items []T, work func(T) error) {
	var group errgroup.Group
	group.SetLimit(width)
	for _, item := range items {
		group.Go(func() error { return work(item) })
	}
	harness.Must(t, group.Wait())
}

// deleteTally counts how often each key is in a bulk delete.
type deleteTally struct {
	mu      sync.Mutex
	times   map[string]int
	repeats int
}

func (d *deleteTally) count(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if testenv.IsBulkDelete(r) {
			var (
				body    bytes.Buffer
				request struct {
					Keys []string `xml:"Object>Key"`
				}
			)
			if _, err := io.Copy(&body, r.Body); err != nil || xml.Unmarshal(body.Bytes(), &request) != nil {
				http.Error(w, "unreadable bulk delete", http.StatusBadRequest)
				return
			}
			r.Body = io.NopCloser(&body)
			d.add(request.Keys)
		}
		next.ServeHTTP(w, r)
	})
}

func (d *deleteTally) reset() {
	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.times)
	d.repeats = 0
}

func (d *deleteTally) add(keys []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range keys {
		if d.times[key]++; d.times[key] > 1 {
			d.repeats++
		}
	}
}
