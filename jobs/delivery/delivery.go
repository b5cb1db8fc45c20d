// Package delivery is the job that releases delayed records into their logs when
// their time has come. It decides when and for how long; a [Store] does the work.
package delivery

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/jobmetrics"
	"github.com/ebbstream/ebb/internal/jobreport"
	"github.com/ebbstream/ebb/scheduler"
)

// batchSize is the records of one transaction: enough to spread its fixed cost,
// and few enough that a producer which waits for one of its logs does not notice.
const batchSize = 1000

// Store holds delayed records. Several brokers may call one store at the same time.
type Store interface {
	// Deliver appends up to limit due records to their logs in one transaction:
	// each once, none early, and within a log by due time and then by arrival. Its
	// cost must not depend on the number of records that are not due. While
	// someone else delivers, it only reports the lag and the pending records.
	Deliver(ctx context.Context, limit int) (Delivered, error)
}

// Delivered tells what one call to [Store.Deliver] found and did.
type Delivered struct {
	Records int           // appended
	More    bool          // whether another call would find due records
	Lag     time.Duration // how overdue the first due record was, by the store's clock
	Pending int64         // records that still wait, due or not
}

// Config configures a [Courier]. The zero value works.
type Config struct {
	Registerer prometheus.Registerer // nil exposes no metrics
}

// Courier is the delivery job. Give it to one scheduler only: its cycles must
// not overlap. Several may share a store.
type Courier struct {
	store Store
	reportSource
	lag       *jobmetrics.Lag
	pending   prometheus.Gauge
	delivered prometheus.Counter
}

type reportSource = jobreport.Source

// New returns the delivery job for store.
func New(store Store, config Config) (*Courier, error) {
	if store == nil {
		return nil, errors.New("delivery: the store is nil")
	}
	c := &Courier{
		store: store,
		lag:   jobmetrics.NewLag("ebb_delivery_lag_seconds", "How overdue the most overdue delayed record is."),
		pending: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "ebb_delivery_pending_records", Help: "Delayed records in the whole cluster that wait for their time.",
		}),
		delivered: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "ebb_delivery_records_total", Help: "Delayed records that were released into their logs.",
		}),
	}
	metrics, err := jobmetrics.RegisterSet(config.Registerer, c.lag, c.pending, c.delivered)
	if err != nil {
		return nil, fmt.Errorf("delivery: %w", err)
	}
	c.reportSource = jobreport.NewSource(jobreport.Report{Metrics: metrics, Lag: c.lag})
	return c, nil
}

// Spec returns the job with its usual schedule, which the caller may alter.
func (c *Courier) Spec() scheduler.Spec {
	return scheduler.Spec{
		Name:     "delivery",
		Job:      c,
		Interval: 250 * time.Millisecond,
		Budget:   200 * time.Millisecond,
	}
}

// Run delivers due records until none is left, a call delivers none or the cycle
// ends. The result counts them.
func (c *Courier) Run(ctx context.Context, cycle *scheduler.Cycle) (scheduler.Result, error) {
	result := scheduler.Result{More: true}
	for result.More && !cycle.ShouldYield() {
		c.lag.Begin()
		batch, err := c.store.Deliver(ctx, batchSize)
		if err == nil && batch.Records < 0 {
			err = fmt.Errorf("the store reports %d records", batch.Records)
		}
		if err != nil {
			c.lag.End(err)
			return scheduler.Result{Items: result.Items}, fmt.Errorf("deliver due records: %w", err)
		}
		result = scheduler.Result{Items: result.Items + batch.Records, More: batch.More}
		c.delivered.Add(float64(batch.Records))
		c.pending.Set(float64(batch.Pending))

		// Due records that were not delivered are another broker's, which may be frozen.
		if batch.More || (batch.Records == 0 && batch.Lag > 0) {
			c.lag.Behind(batch.Lag)
		} else {
			c.lag.CaughtUp(cycle.Interval())
		}
		c.lag.End(nil)
		if batch.Records == 0 { // another call now would do no better
			break
		}
	}
	return result, nil
}
