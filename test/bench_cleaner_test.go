package test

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
)

// BenchmarkAimDelete has three brokers delete dead objects, by the clock. The floor
// sends as many to the same server, in full requests and as many at once as they may.
func BenchmarkAimDelete(b *testing.B) {
	objects, measured := 100_000**benchScale, samples{}
	for b.Loop() {
		s, sent := durableStack(b), &deleteTally{times: make(map[string]int)}
		proxied := testenv.ProxyS3(b, s.store, sent.count)
		setUp := s.start()
		setUp.jobsCommand("pause", "cleaner").succeeds(b)
		setUp.stop()

		keys := s.addDeadObjects(objects)
		store, err := s3store.Open(b.Context(), proxied)
		must(b, err)
		began := time.Now()
		inParallel(b, 3*4, slices.Collect(slices.Chunk(keys, 1000)), func(keys []string) error {
			_, err := store.Delete(b.Context(), keys)
			return err
		})
		floor := time.Since(began)
		must(b, store.Close())
		s.awaitOnlyMarker()

		s.upload(keys)
		sent.reset()
		brokers := []*broker{s.start("--object-store", proxied), s.start("--object-store", proxied), s.start("--object-store", proxied)}
		index := s.rawIndex()
		began = time.Now()
		brokers[0].jobsCommand("resume", "cleaner").succeeds(b)
		for index.count(`SELECT coalesce(max(id), 0) FROM objects`) > 0 {
			time.Sleep(100 * time.Millisecond)
		}
		took := time.Since(began)
		for _, broker := range brokers {
			measured.add("resident-MB", broker.residentMB())
			broker.stop()
		}
		s.awaitOnlyMarker()

		measured.add("deleted/s", float64(objects)/took.Seconds())
		measured.add("bare-deleted/s", float64(objects)/floor.Seconds())
		measured.add("ebb/bare", floor.Seconds()/took.Seconds())
		wantEqual(b, "keys sent", len(sent.times), objects)
		wantEqual(b, "keys sent again", sent.repeats, 0)
	}
	measured.report(b)
}

// addDeadObjects stores objects that wait for the cleaner.
func (s *stack) addDeadObjects(n int) (keys []string) {
	clusterID := s.controlPlane().Cluster.ID()
	s.timeSQL(fmt.Sprintf(`
		INSERT INTO objects (id, nonce, size, state, delete_after) SELECT n, n, 1, 'committed', n FROM generate_series(1, %d) AS n`, n))
	s.settle()
	for id := 1; id <= n; id++ {
		keys = append(keys, fmt.Sprintf("%s-%016x-%d", clusterID, id, id))
	}
	s.upload(keys)
	return keys
}

func (s *stack) upload(keys []string) {
	store, err := s3store.Open(s.t.Context(), s.store)
	must(s.t, err)
	defer store.Close()
	inParallel(s.t, 32, keys, func(key string) error { return store.Put(s.t.Context(), key, []byte{0}) })
}

func inParallel[T string | []string](t testing.TB, width int, items []T, work func(T) error) {
	var group errgroup.Group
	group.SetLimit(width)
	for _, item := range items {
		group.Go(func() error { return work(item) })
	}
	must(t, group.Wait())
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
