package jobmetrics

import (
	"errors"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

// Set is the metrics of one scheduler or job, as one collector. Once retired it stays in
// its registry, for a last scrape, but gives way to a new set of the same metrics.
type Set struct {
	collectors []prometheus.Collector
	retired    atomic.Bool
}

// RegisterSet is [Register] for collectors that may replace a retired set.
func RegisterSet(registerer prometheus.Registerer, collectors ...prometheus.Collector) (*Set, error) {
	set := &Set{collectors: collectors}
	err := Register(registerer, set)
	if taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if old, ok := taken.ExistingCollector.(*Set); ok && old.retired.Load() {
			registerer.Unregister(old)
			err = Register(registerer, set)
		}
	}
	return set, err
}

// Retire does nothing to a nil set.
func (s *Set) Retire() {
	if s != nil {
		s.retired.Store(true)
	}
}

// Describe implements [prometheus.Collector].
func (s *Set) Describe(descs chan<- *prometheus.Desc) {
	for _, collector := range s.collectors {
		collector.Describe(descs)
	}
}

// Collect implements [prometheus.Collector].
func (s *Set) Collect(series chan<- prometheus.Metric) {
	for _, collector := range s.collectors {
		collector.Collect(series)
	}
}
