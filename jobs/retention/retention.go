// Package retention is the job that removes the records that a log's policy no
// longer keeps.
//
// It takes two steps, so that the visible effect is immediate however deep a
// log is. A trim moves the starts of logs. A purge later drops the index rows
// below the starts, in chunks, and so frees objects for the cleaner. The job
// decides when and for how long; a [Store] does the work.
package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/jobmetrics"
	"github.com/ebbstream/ebb/internal/jobreport"
	"github.com/ebbstream/ebb/scheduler"
)

// Config configures an [Enforcer]. The zero value works.
type Config struct {
	// Rest is the minimum interval between two trims of one partition, and how long one
	// whose trim failed is postponed. The default is 30 s.
	Rest time.Duration

	// MaxPartitions caps the partitions of one cycle. The default is 1,000.
	MaxPartitions int

	// Registerer takes the job's metrics. Nil exposes none.
	Registerer prometheus.Registerer
}

// Enforcer is the retention job. Give it to one scheduler only: its cycles must
// not overlap. Several enforcers may share a store.
type Enforcer struct {
	store         Store
	minInterval   time.Duration
	maxPartitions int

	reportSource
	lag                      *jobmetrics.Lag
	byTime, bySize, consumed prometheus.Counter

	// Carried from one cycle to the next.
	failing failingLogs
	head    optionalLog // the most overdue log of the last backlog, until its start moves
}

type reportSource = jobreport.Source

// New returns the retention job for store.
func New(store Store, config Config) (*Enforcer, error) {
	switch {
	case store == nil:
		return nil, errors.New("retention: the store is nil")
	case config.Rest < 0:
		return nil, fmt.Errorf("retention: rest %v must be positive", config.Rest)
	case config.MaxPartitions < 0:
		return nil, fmt.Errorf("retention: the cap of %d partitions must be positive", config.MaxPartitions)
	}
	trimmed := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "ebb_retention_trimmed_bytes_total",
		Help: "Bytes that have left their logs, by the rule that removed them.",
	}, []string{"reason"})
	e := &Enforcer{
		store:         store,
		minInterval:   cmp.Or(config.Rest, 30*time.Second),
		maxPartitions: cmp.Or(config.MaxPartitions, 1000),
		lag:           jobmetrics.NewLag("ebb_retention_lag_seconds", "How overdue the most overdue partition is."),
		byTime:        trimmed.WithLabelValues("time"),
		bySize:        trimmed.WithLabelValues("size"),
		consumed:      trimmed.WithLabelValues("consumed"),
		failing:       make(failingLogs),
	}
	metrics, err := jobmetrics.RegisterSet(config.Registerer, e.lag, trimmed)
	if err != nil {
		return nil, fmt.Errorf("retention: %w", err)
	}
	e.reportSource = jobreport.NewSource(jobreport.Report{Metrics: metrics, Lag: e.lag})
	return e, nil
}

// Spec returns the job with its usual schedule, which the caller may alter.
func (e *Enforcer) Spec() scheduler.Spec {
	return scheduler.Spec{
		Name:     "retention",
		Job:      e,
		Interval: 500 * time.Millisecond,
		Budget:   400 * time.Millisecond,
	}
}

// Run trims due partitions and purges index rows until neither is left or the
// cycle ends. While both have work they get equal time. A partition that it does
// not reach stays due. The result counts the partitions whose start moved plus
// the rows purged.
//
// An on-demand cycle ignores [Config.Rest].
func (e *Enforcer) Run(ctx context.Context, cycle *scheduler.Cycle) (scheduler.Result, error) {
	if cycle.ShouldYield() {
		return scheduler.Result{More: true}, nil
	}
	e.lag.Begin()
	trims, purges := e.newTrims(cycle), &purges{store: e.store}

	// Each kind of work gets one call even if the budget is spent or another job
	// waits. Otherwise the first kind could starve the others.
	for _, step := range []func(context.Context){trims.mark, trims.list, trims.trimNext, purges.purge} {
		if ctx.Err() == nil && !cycle.Stopping() {
			step(ctx)
		}
	}
	trimsSeen := trims.moved

	for ctx.Err() == nil {
		// What this cycle trims is purged when the trims are done, in full chunks
		// and not in a transaction per partition.
		if !trims.pending() && trims.moved > trimsSeen {
			purges.more, purges.stalled, trimsSeen = true, false, trims.moved
		}
		if (!trims.pending() && !purges.pending()) || cycle.ShouldYield() {
			break
		}
		if purges.pending() && (!trims.pending() || purges.spent < trims.spent) {
			purges.purge(ctx)
		} else {
			trims.step(ctx)
		}
	}

	err := errors.Join(trims.err(), purges.err)
	e.lag.End(err)
	return scheduler.Result{Items: trims.moved + purges.rows, More: trims.behind() || purges.behind()}, err
}

// stopwatch adds up the time that one kind of work has taken in a cycle.
type stopwatch struct{ spent time.Duration }

func (s *stopwatch) addSince(start time.Time) { s.spent += time.Since(start) }
