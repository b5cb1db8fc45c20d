package scheduler_test

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/jobmetrics/metricstest"
	"github.com/ebbstream/ebb/scheduler"
)

func TestMetricsOutlastAStopUntilAnotherSchedulerTakesTheRegistry(t *testing.T) {
	const cycles = `ebb_job_cycles_total{name="a",outcome="ok",zone="z"}`
	registry := prometheus.NewPedanticRegistry()
	config := scheduler.Config{Registerer: prometheus.WrapRegistererWith(prometheus.Labels{"zone": "z"}, registry)}
	for range 3 {
		s, err := scheduler.New(config, every(time.Hour, "a", takes()))
		if err != nil {
			t.Fatal(err)
		}
		metricstest.Expect(t, registry, cycles, 0)
		if _, err := scheduler.New(config); err == nil {
			t.Error("a second scheduler took the registry of one that has not stopped")
		}
		if _, err := s.RunNow(t.Context(), "a"); err != nil {
			t.Fatal(err)
		}
		s.Stop()
		metricstest.Expect(t, registry, cycles, 1)
	}
}
