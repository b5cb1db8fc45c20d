package broker

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/clustermarker"
	"github.com/ebbstream/ebb/internal/jobmetrics/metricstest"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/dirstore"
	"github.com/ebbstream/ebb/scheduler"
)

// slowDeletes holds each delete until it is let through.
type slowDeletes struct {
	objectstore.Store
	entered, proceed chan struct{}
}

func (s slowDeletes) Delete(ctx context.Context, keys []string) (map[string]error, error) {
	s.entered <- struct{}{}
	<-s.proceed
	return s.Store.Delete(ctx, keys)
}

// The cleaner confirms its delete in the control plane, so this fails if that is
// closed before the jobs are joined.
func TestACallInFlightCompletesAgainstOpenStores(t *testing.T) {
	onBothStacks(t, func(t *testing.T, config Config) {
		dir, err := dirstore.Open(t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		store := slowDeletes{dir, make(chan struct{}, 1), make(chan struct{})}
		config.Store, config.ObjectStore, config.ShutdownGrace = store, "", time.Minute
		r := startRig(t, config)
		r.topic("t", "retention.ms", "0")
		r.produce("t", "gone")
		<-store.entered

		stopped := make(chan error, 1)
		go func() { stopped <- r.Shutdown() }()
		testenv.Eventually(t, "the shutdown to wait for the cleaner alone", func() bool {
			return len(r.logs.Find(slog.LevelDebug, "clients drained")) > 0
		})
		if status, body := r.get("/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(body, "shutting down") {
			t.Errorf("/readyz during the shutdown: %d %s", status, body)
		}
		close(store.proceed)
		r.ok(<-stopped)

		metricstest.Expect(t, r.series, `ebb_cleaner_objects_total{outcome="deleted"}`, 1)
		metricstest.Expect(t, r.series, `ebb_job_cycles_total{name="cleaner",outcome="error"}`, 0)
		if warnings := r.logs.AtLeast(slog.LevelWarn); len(warnings) > 0 {
			t.Errorf("logged %q", warnings)
		}
		if _, err := r.stores.controlPlane.Topics.CatalogVersion(t.Context()); err == nil {
			t.Error("the control plane is still open")
		}
	})
}

// startWithJob starts a broker with a short grace, and waits for job to run.
func startWithJob(t *testing.T, job func(context.Context) error) *rig {
	entered := make(chan struct{})
	config := embeddedConfig(t)
	config.Jobs, config.ShutdownGrace = []string{noJobs}, 500*time.Millisecond
	config.ExtraJobs = []scheduler.Spec{{
		Name: "mine", Interval: time.Hour,
		Job: scheduler.JobFunc(func(ctx context.Context, _ *scheduler.Cycle) (scheduler.Result, error) {
			close(entered)
			return scheduler.Result{}, job(ctx)
		}),
	}}
	r := startRig(t, config)
	<-entered
	return r
}

func TestAJobThatOutlastsTheGraceIsCancelledBeforeTheStoresClose(t *testing.T) {
	t.Parallel()
	started := make(chan *rig, 1)
	var afterCancel error
	r := startWithJob(t, func(ctx context.Context) error {
		<-ctx.Done()
		_, afterCancel = (<-started).stores.controlPlane.Topics.CatalogVersion(context.WithoutCancel(ctx))
		return ctx.Err()
	})
	started <- r
	r.ok(r.Shutdown())
	r.ok(afterCancel)
	if warnings := r.logs.AtLeast(slog.LevelWarn); len(warnings) != 1 || !strings.Contains(warnings[0], "mine") {
		t.Errorf("logged %q, want one warning that names the job", warnings)
	}
	metricstest.Expect(t, r.series, `ebb_job_cycles_total{name="mine",outcome="cancelled"}`, 1)
}

func TestAJobThatIgnoresItsContextIsAbandonedAndNamed(t *testing.T) {
	t.Parallel()
	r := startWithJob(t, func(context.Context) error {
		<-t.Context().Done()
		return nil
	})
	err := r.Shutdown()
	if err == nil || !strings.Contains(err.Error(), "mine") || !errors.Is(r.Shutdown(), err) {
		t.Errorf("Shutdown = %v, and then %v", err, r.Shutdown())
	}
}

// announcedPuts reports each upload of records, and holds it until it is let through.
type announcedPuts struct {
	objectstore.Store
	entered, proceed chan struct{}
}

func (s announcedPuts) Put(ctx context.Context, key string, data []byte) error {
	if key != clustermarker.Key {
		s.entered <- struct{}{}
		<-s.proceed
	}
	return s.Store.Put(ctx, key, data)
}

func TestAnAcceptedWriteIsAcknowledgedDuringTheShutdown(t *testing.T) {
	t.Parallel()
	dir, err := dirstore.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	store := announcedPuts{dir, make(chan struct{}, 1), make(chan struct{})}
	config := embeddedConfig(t)
	config.Store = store
	r := startRig(t, config)
	r.topic("t")

	acknowledged, stopped := make(chan error, 1), make(chan error, 1)
	r.client.Produce(t.Context(), &kgo.Record{Topic: "t", Value: []byte("kept")}, func(_ *kgo.Record, err error) { acknowledged <- err })
	<-store.entered
	go func() { stopped <- r.Shutdown() }()
	testenv.Eventually(t, "the shutdown to begin", func() bool { return r.ready() != nil })
	close(store.proceed)
	r.ok(<-stopped)
	r.ok(<-acknowledged)

	if got := startRig(t, config).consume("t", 1); !slices.Equal(got, []string{"kept"}) {
		t.Errorf("after the restart: %q", got)
	}
}
