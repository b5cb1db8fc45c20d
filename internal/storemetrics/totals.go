package storemetrics

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/jobmetrics"
	"github.com/ebbstream/ebb/internal/meta"
)

const (
	pollInterval = 5 * time.Second
	pollTimeout  = 5 * time.Second
)

// Source is what [Totals] needs of [reports.Reports].
type Source interface {
	Totals(ctx context.Context) (meta.Totals, error)
}

// Totals is a collector of the cluster's running totals. It polls them in the
// background, so a scrape neither costs a query nor waits for one.
type Totals struct {
	bytes, objects *prometheus.Desc
	// latest is nil while the control plane is unavailable. The gauges are then
	// absent, so that one broker's old figures can't hide the others' new ones.
	latest atomic.Pointer[meta.Totals]

	cancel  context.CancelFunc
	polling sync.WaitGroup
}

// WatchTotals reads the totals once within ctx, and then until [Totals.Close].
func WatchTotals(ctx context.Context, source Source, registerer prometheus.Registerer) (*Totals, error) {
	t := &Totals{
		bytes: prometheus.NewDesc("ebb_stored_bytes",
			"Bytes in the whole cluster's committed objects, by why they are still there.", []string{"state"}, nil),
		objects: prometheus.NewDesc("ebb_stored_objects", "Committed objects of the whole cluster that are not yet deleted.", nil, nil),
	}
	if err := jobmetrics.Register(registerer, t); err != nil {
		return nil, err
	}
	t.read(ctx, source)
	ctx, t.cancel = context.WithCancel(context.WithoutCancel(ctx))
	t.polling.Go(func() {
		for {
			select {
			case <-time.After(pollInterval):
				t.read(ctx, source)
			case <-ctx.Done():
				return
			}
		}
	})
	return t, nil
}

func (t *Totals) read(ctx context.Context, source Source) {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	if totals, err := source.Totals(ctx); err == nil {
		t.latest.Store(&totals)
	} else {
		t.latest.Store(nil) // the membership reports the outage
	}
}

// Describe implements [prometheus.Collector].
func (t *Totals) Describe(descs chan<- *prometheus.Desc) {
	descs <- t.bytes
	descs <- t.objects
}

// Collect implements [prometheus.Collector].
func (t *Totals) Collect(metrics chan<- prometheus.Metric) {
	totals := t.latest.Load()
	if totals == nil {
		return
	}
	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	gauge(t.objects, totals.Objects)
	gauge(t.bytes, totals.LiveBytes, "live")
	gauge(t.bytes, totals.StoredBytes-totals.LiveBytes-totals.DeadBytes, "pinned")
	gauge(t.bytes, totals.DeadBytes, "dead")
}

// Close ends the polling.
func (t *Totals) Close() error {
	t.cancel()
	t.polling.Wait()
	return nil
}
