package controlplane_test

import (
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebbstream/ebb/controlplane"
	"github.com/ebbstream/ebb/internal/clustermarker"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/jobs/cleaner"
	"github.com/ebbstream/ebb/jobs/retention"
	"github.com/ebbstream/ebb/objectstore/dirstore"
	"github.com/ebbstream/ebb/scheduler"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func newConfig(t *testing.T, url, dir string) controlplane.Config {
	store, err := dirstore.Open(t.TempDir())
	ok(t, err)
	return controlplane.Config{URL: url, DataDir: dir, Store: store, CleanerGrace: time.Nanosecond, Logger: slog.New(slog.DiscardHandler)}
}

func onBothEngines(t *testing.T, test func(*testing.T, controlplane.Config)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, newConfig(t, "", t.TempDir()))
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		test(t, newConfig(t, testenv.Postgres(t), ""))
	})
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, target error, text string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %v with %q", err, target, text)
	}
}

// rig is a log store whose records are one byte each.
type rig struct {
	*controlplane.ControlPlane
	t      *testing.T
	config controlplane.Config
	jobs   *scheduler.Scheduler // never started
}

func open(t *testing.T, config controlplane.Config, logs ...string) *rig {
	t.Helper()
	c, err := controlplane.Open(t.Context(), config)
	ok(t, err)
	t.Cleanup(func() { ok(t, c.Close()) })
	for _, name := range logs {
		ok(t, c.CreateLog(t.Context(), name, controlplane.Policy{}))
	}
	trim, err := retention.New(c.Retention(), retention.Config{})
	ok(t, err)
	clean, err := cleaner.New(c.DeleteQueue(), config.Store, cleaner.Config{})
	ok(t, err)
	jobs, err := scheduler.New(scheduler.Config{Logger: config.Logger}, trim.Spec(), clean.Spec())
	ok(t, err)
	return &rig{c, t, config, jobs}
}

func (r *rig) upload(data string) (key string) {
	r.t.Helper()
	object, err := r.Reserve(r.t.Context())
	ok(r.t, err)
	ok(r.t, r.config.Store.Put(r.t.Context(), object.Key, []byte(data)))
	return object.Key
}

// write stores one object of batches that are given as log, records, log, records.
func (r *rig) write(pairs ...string) (key string, results []controlplane.Appended) {
	r.t.Helper()
	var (
		data    []byte
		batches []controlplane.Batch
	)
	for pair := range slices.Chunk(pairs, 2) {
		size := int64(len(pair[1]))
		batches = append(batches, controlplane.Batch{Log: pair[0], Position: int64(len(data)), Size: size, Records: size})
		data = append(data, pair[1]...)
	}
	key = r.upload(string(data))
	results, err := r.Commit(r.t.Context(), key, int64(len(data)), batches...)
	ok(r.t, err)
	return key, results
}

// wantLog reads a log from its start to its end, an extent at a time.
func (r *rig) wantLog(name string, start int64, want string) {
	r.t.Helper()
	bounds, err := r.Bounds(r.t.Context(), name)
	ok(r.t, err)
	var got []byte
	for offset := bounds.Start; offset < bounds.End; {
		extents, err := r.Extents(r.t.Context(), name, offset, 0)
		ok(r.t, err)
		e := extents[0]
		data, err := r.config.Store.Get(r.t.Context(), e.Key, e.Position, e.Size)
		ok(r.t, err)
		got, offset = append(got, data[offset-e.FirstOffset:]...), e.LastOffset+1
	}
	if bounds.Start != start || string(got) != want {
		r.t.Errorf("%s has %q from %d, want %q from %d", name, got, bounds.Start, want, start)
	}
}

func (r *rig) keys() (keys []string) {
	for info, err := range r.config.Store.List(r.t.Context(), "") {
		ok(r.t, err)
		if info.Key != clustermarker.Key {
			keys = append(keys, info.Key)
		}
	}
	slices.Sort(keys)
	return keys
}

func (r *rig) runJobs() error {
	_, trimErr := r.jobs.RunNow(r.t.Context(), "retention")
	_, cleanErr := r.jobs.RunNow(r.t.Context(), "cleaner")
	return errors.Join(trimErr, cleanErr)
}

// awaitKeys runs the jobs until the store holds just these objects.
func (r *rig) awaitKeys(want ...string) {
	r.t.Helper()
	slices.Sort(want)
	testenv.Eventually(r.t, "the store to hold what is live", func() bool {
		ok(r.t, r.runJobs())
		return slices.Equal(r.keys(), want)
	})
}
