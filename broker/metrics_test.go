package broker

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/clustermarker"
	"github.com/ebbstream/ebb/internal/jobmetrics/metricstest"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/dirstore"
)

func wantRegistryRefused(t *testing.T, config Config) {
	t.Helper()
	config.Logger = new(testenv.Logs).Logger()
	_, err := Start(t.Context(), config)
	if bad, ok := errors.AsType[*ConfigError](err); !ok || bad.Field != "Registerer" {
		t.Fatalf("got %v, want the registry refused", err)
	}
}

func wantFamilies(t *testing.T, registry *prometheus.Registry, want int) {
	t.Helper()
	if families, err := registry.Gather(); err != nil || len(families) != want {
		t.Errorf("the registry has %d metrics, want %d (%v)", len(families), want, err)
	}
}

func TestARegistryServesOneBrokerAtATime(t *testing.T) {
	t.Parallel()
	registry, config, second := prometheus.NewRegistry(), embeddedConfig(t), embeddedConfig(t)
	config.Registerer, second.Registerer = registry, registry
	first := startRig(t, config)
	families, err := registry.Gather()
	first.ok(err)

	wantRegistryRefused(t, second)
	wantFamilies(t, registry, len(families))

	first.ok(first.Shutdown())
	wantFamilies(t, registry, 0)
	startRig(t, second)
	wantFamilies(t, registry, len(families))
}

func TestLabelledBrokersShareARegistryAndEachServesWhatItWasGiven(t *testing.T) {
	t.Parallel()
	registry, plain, all := prometheus.NewRegistry(), embeddedConfig(t), embeddedConfig(t)
	plain.Registerer = prometheus.WrapRegistererWith(prometheus.Labels{"node": "a"}, registry)
	all.Registerer, all.Gatherer = prometheus.WrapRegistererWith(prometheus.Labels{"node": "b"}, registry), registry
	a, b := startRig(t, plain), startRig(t, all)
	serves := func(r *rig, series string, want bool) {
		t.Helper()
		if _, body := r.get("/metrics"); strings.Contains(body, "\n"+series+" ") != want {
			t.Errorf("is %s served? got %v", series, !want)
		}
	}
	serves(a, "ebb_scheduler_workers", true)
	serves(a, "go_goroutines", true)
	serves(a, `ebb_scheduler_workers{node="b"}`, false)
	serves(b, `ebb_scheduler_workers{node="a"}`, true)

	a.ok(a.Shutdown())
	serves(b, `ebb_scheduler_workers{node="a"}`, false)
	serves(b, `ebb_scheduler_workers{node="b"}`, true)
}

func TestADuplicateMetricNameFailsTheStartAndRegistersNothing(t *testing.T) {
	t.Parallel()
	config := embeddedConfig(t)
	for _, name := range []string{"ebb_stored_objects", "ebb_cleaner_lag_seconds", "ebb_reader_corrupt_reads_total"} {
		registry := prometheus.NewRegistry()
		config.Registerer = registry
		registry.MustRegister(prometheus.NewGauge(prometheus.GaugeOpts{Name: name, Help: "The caller's own."}))
		wantRegistryRefused(t, config)
		wantFamilies(t, registry, 1)
	}
}

// gatedUploads keeps each upload of records waiting until its channel is closed.
type gatedUploads struct {
	objectstore.Store
	open chan struct{}
}

func (s gatedUploads) Put(ctx context.Context, key string, data []byte) error {
	if key != clustermarker.Key {
		select {
		case <-s.open:
		case <-ctx.Done():
		}
	}
	return s.Store.Put(ctx, key, data)
}

func TestTheWriteBufferHoldsARecordUntilItIsStored(t *testing.T) {
	t.Parallel()
	dir, err := dirstore.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	config, store := embeddedConfig(t), gatedUploads{dir, make(chan struct{})}
	config.Store, config.BufferBytes = store, 4<<20
	r := startRig(t, config)
	buffered := func() float64 { return metricstest.Value(t, r.series, "ebb_writer_buffer_bytes") }
	metricstest.Expect(t, r.series, "ebb_writer_buffer_limit_bytes", 4<<20)

	r.topic("t")
	r.client.Produce(t.Context(), &kgo.Record{Topic: "t", Value: []byte("a")}, nil)
	testenv.Eventually(t, "the buffer to hold the record", func() bool { return buffered() > 0 })
	close(store.open)
	testenv.Eventually(t, "the buffer to be empty", func() bool { return buffered() == 0 })
}

func TestAReadIsAHitWhereItWasWrittenAndAMissElsewhere(t *testing.T) {
	t.Parallel()
	config := embeddedConfig(t)
	lookups := func(r *rig, hits, misses float64) {
		t.Helper()
		r.consume("t", 2)
		metricstest.Expect(t, r.series, `ebb_reader_cache_lookups_total{result="hit"}`, hits)
		metricstest.Expect(t, r.series, `ebb_reader_cache_lookups_total{result="miss"}`, misses)
	}
	r := startRig(t, config)
	r.topic("t")
	r.produce("t", "a")
	r.produce("t", "b")
	lookups(r, 2, 0)
	r.ok(r.Shutdown())

	r = startRig(t, config)
	lookups(r, 0, 2)
	lookups(r, 2, 2)
	metricstest.Expect(t, r.series, "ebb_stored_objects", 2)
}
