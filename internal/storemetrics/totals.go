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

// Deadlines is what [Totals] needs of [metastore.Erasure].
type Deadlines interface {
	Status(ctx context.Context) (meta.ErasureStatus, error)
}

// reading is the result of one poll.
type reading struct {
	meta.Totals
	erasure meta.ErasureStatus
}

// Totals is a collector of the cluster's running totals and of its first erasure deadline,
// which must show even if no job runs. It polls them in the
// background, so a scrape neither costs a query nor waits for one.
type Totals struct {
	source    Source
	deadlines Deadlines

	bytes, objects, overdue, level *prometheus.Desc
	// latest is nil while the control plane is unavailable. The gauges are then
	// absent, so that one broker's old figures can't hide the others' new ones.
	latest atomic.Pointer[reading]

	cancel  context.CancelFunc
	polling sync.WaitGroup
}

// WatchTotals reads the totals once within ctx, and then until [Totals.Close].
func WatchTotals(ctx context.Context, source Source, deadlines Deadlines, registerer prometheus.Registerer) (*Totals, error) {
	t := &Totals{
		source: source, deadlines: deadlines,
		bytes: prometheus.NewDesc("ebb_stored_bytes",
			"Bytes in the whole cluster's committed objects, by why they are still there.", []string{"state"}, nil),
		objects: prometheus.NewDesc("ebb_stored_objects", "Committed objects of the whole cluster that are not yet deleted.", nil, nil),
		overdue: prometheus.NewDesc("ebb_erasure_overdue_seconds",
			"How far the whole cluster's oldest unreadable byte is past its deadline and the grace.", nil, nil),
		level: prometheus.NewDesc("ebb_format_level", "The cluster's format level.", nil, nil),
	}
	if err := jobmetrics.Register(registerer, t); err != nil {
		return nil, err
	}
	t.read(ctx)
	ctx, t.cancel = context.WithCancel(context.WithoutCancel(ctx))
	t.polling.Go(func() {
		for {
			select {
			case <-time.After(pollInterval):
				t.read(ctx)
			case <-ctx.Done():
				return
			}
		}
	})
	return t, nil
}

func (t *Totals) read(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	totals, err := t.source.Totals(ctx)
	erasure, erasureErr := t.deadlines.Status(ctx)
	if err != nil || erasureErr != nil {
		t.latest.Store(nil) // the membership reports the outage
		return
	}
	t.latest.Store(&reading{totals, erasure})
}

// Describe implements [prometheus.Collector].
func (t *Totals) Describe(descs chan<- *prometheus.Desc) {
	descs <- t.bytes
	descs <- t.objects
	descs <- t.overdue
	descs <- t.level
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
	gauge(t.level, int64(totals.erasure.Level))
	metrics <- prometheus.MustNewConstMetric(t.overdue, prometheus.GaugeValue, totals.erasure.Overdue().Seconds())
}

// Close ends the polling.
func (t *Totals) Close() error {
	t.cancel()
	t.polling.Wait()
	return nil
}
