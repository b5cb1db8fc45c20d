package broker

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
)

// teeRegisterer registers each metric in the broker's own registry and in the caller's. It
// never panics, and keeps what it registered, so that the caller's registry can be reused
// for another broker after this one stops. Only [Start] registers, so it needs no lock.
type teeRegisterer struct {
	own        *prometheus.Registry
	external   prometheus.Registerer
	registered []prometheus.Collector
	err        error // the first error of Register
}

func newTeeRegisterer(external prometheus.Registerer) *teeRegisterer {
	if external == nil {
		external = prometheus.NewRegistry()
	}
	own := prometheus.NewRegistry()
	own.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return &teeRegisterer{own: own, external: external}
}

func (r *teeRegisterer) Register(collector prometheus.Collector) error {
	err := r.external.Register(collector)
	if err == nil {
		r.registered = append(r.registered, collector)
		err = r.own.Register(collector)
	}
	if err != nil && r.err == nil {
		r.err = &ConfigError{"Registerer", fmt.Errorf("it has metrics of the same names, as of a broker that still runs: "+
			"give each broker a registry, or a label with prometheus.WrapRegistererWith (%w)", err)}
	}
	return err
}

// MustRegister does not panic: it leaves its error in r.err.
func (r *teeRegisterer) MustRegister(collectors ...prometheus.Collector) {
	for _, collector := range collectors {
		_ = r.Register(collector)
	}
}

func (r *teeRegisterer) Unregister(collector prometheus.Collector) bool {
	r.own.Unregister(collector)
	return r.external.Unregister(collector)
}

// unregisterAll removes the broker's metrics from the caller's registry, where its lag
// gauges would go on rising.
func (r *teeRegisterer) unregisterAll() {
	for _, collector := range r.registered {
		r.Unregister(collector)
	}
}
