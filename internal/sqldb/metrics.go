package sqldb

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/jobmetrics"
)

// modeMetrics are the series of the transactions of one [Mode].
type modeMetrics struct {
	duration prometheus.Observer
	errors   prometheus.Counter
}

// Measure has the transactions timed and their failures counted. Call it before
// the first. A nil registerer leaves the metrics unexposed.
func (db *DB) Measure(registerer prometheus.Registerer) error {
	duration := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "ebb_controlplane_transaction_duration_seconds",
		Help:    "How long transactions took, with the wait for a connection.",
		Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 15},
	}, []string{"kind"})
	failures := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "ebb_controlplane_errors_total", Help: "Transactions that the database failed, or that timed out.",
	}, []string{"kind"})
	db.metrics = make(map[Mode]modeMetrics)
	for mode, kind := range map[Mode]string{Read: "read", Write: "write", Long: "write", Urgent: "urgent"} {
		db.metrics[mode] = modeMetrics{duration.WithLabelValues(kind), failures.WithLabelValues(kind)}
	}
	return jobmetrics.Register(registerer, duration, failures)
}

// observe records a transaction. One that its caller cancelled does not count as an error.
func (db *DB) observe(ctx context.Context, mode Mode, began time.Time, failed bool) {
	m, measured := db.metrics[mode]
	if !measured {
		return
	}
	m.duration.Observe(time.Since(began).Seconds())
	if failed && !errors.Is(ctx.Err(), context.Canceled) {
		m.errors.Inc()
	}
}
