// Package storemetrics measures a broker's storage from outside: its calls to the
// object store, and what the cluster keeps there.
package storemetrics

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/jobmetrics"
	"github.com/ebbstream/ebb/objectstore"
)

// measured does not time List: only audits list, and the caller sets its duration.
type measured struct {
	objectstore.Store
	puts, gets, deletes operation
	sent, received      prometheus.Counter
}

// operation is the series of one method.
type operation struct {
	duration prometheus.Observer
	errors   prometheus.Counter
}

// Measure returns store with its calls timed and counted.
func Measure(store objectstore.Store, registerer prometheus.Registerer) (objectstore.Store, error) {
	labels := []string{"operation"}
	duration := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "ebb_objectstore_call_duration_seconds",
		Help:    "How long calls to the object store took, with their retries.",
		Buckets: []float64{.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30},
	}, labels)
	failures := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "ebb_objectstore_errors_total", Help: "Calls to the object store that failed, in whole or in part, or timed out.",
	}, labels)
	bytes := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "ebb_objectstore_bytes_total", Help: "Bytes that were written to the object store or read from it.",
	}, labels)
	if err := jobmetrics.Register(registerer, duration, failures, bytes); err != nil {
		return nil, err
	}
	named := func(name string) operation {
		return operation{duration.WithLabelValues(name), failures.WithLabelValues(name)}
	}
	return &measured{
		Store: store, puts: named("put"), gets: named("get"), deletes: named("delete"),
		sent: bytes.WithLabelValues("put"), received: bytes.WithLabelValues("get"),
	}, nil
}

func (m *measured) Put(ctx context.Context, key string, data []byte) error {
	began := time.Now()
	err := m.Store.Put(ctx, key, data)
	m.puts.observe(ctx, began, err != nil)
	if err == nil {
		m.sent.Add(float64(len(data)))
	}
	return err
}

// Get does not count an absent object as an error: only the caller knows if it should exist.
func (m *measured) Get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	began := time.Now()
	data, err := m.Store.Get(ctx, key, offset, length)
	m.gets.observe(ctx, began, err != nil && !errors.Is(err, objectstore.ErrNotFound))
	m.received.Add(float64(len(data)))
	return data, err
}

func (m *measured) Delete(ctx context.Context, keys []string) (map[string]error, error) {
	began := time.Now()
	failed, err := m.Store.Delete(ctx, keys)
	m.deletes.observe(ctx, began, err != nil || len(failed) > 0)
	return failed, err
}

// observe counts no error for a call that its caller cancelled.
func (o operation) observe(ctx context.Context, began time.Time, failed bool) {
	o.duration.Observe(time.Since(began).Seconds())
	if failed && !errors.Is(ctx.Err(), context.Canceled) {
		o.errors.Inc()
	}
}
