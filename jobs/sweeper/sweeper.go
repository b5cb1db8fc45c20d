// Package sweeper is the job that deletes expired rows: the state of idle
// producers, dedupe ids, the offsets of abandoned groups and the like. It decides
// when and for how long; a [Store] knows the tables and does the work.
package sweeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/jobmetrics"
	"github.com/ebbstream/ebb/internal/jobreport"
	"github.com/ebbstream/ebb/scheduler"
)

// Store has tables whose rows expire. Several brokers may call one store at the
// same time.
type Store interface {
	// SweptTables names the tables. They label metrics, and never change.
	SweptTables() []string

	// Sweep deletes up to limit expired rows of a table, and keeps no lock once it
	// returns. It checks their expiry as it deletes them, and waits for no row that
	// is in use. With an error, it counts the rows that are gone all the same.
	Sweep(ctx context.Context, table string, limit int) (Swept, error)

	// EstimateRows tells about how many rows each table has, without reading them.
	EstimateRows(ctx context.Context) (map[string]int64, error)
}

// Swept tells what one call to [Store.Sweep] did.
type Swept struct {
	Rows int  // deleted
	More bool // whether another call would find more to do
	Busy bool // whether it gave up because someone else is sweeping
}

// Config configures a [Sweeper]. The zero value works.
type Config struct {
	BatchSize  int                   // rows of one call to the store; 5,000 by default
	Registerer prometheus.Registerer // nil exposes no metrics
}

// Sweeper is the sweeper job. Give it to one scheduler only: its cycles must not
// overlap. Several sweepers may share a store.
type Sweeper struct {
	store     Store
	batchSize int
	tables    []string // the one that has waited longest for a batch first
	summary   summary

	reportSource
	swept     *prometheus.CounterVec
	estimated *prometheus.GaugeVec
}

type reportSource = jobreport.Source

// New returns the sweeper job for store.
func New(store Store, config Config) (*Sweeper, error) {
	switch {
	case store == nil:
		return nil, errors.New("sweeper: the store is nil")
	case config.BatchSize < 0:
		return nil, fmt.Errorf("sweeper: the batch size %d must be positive", config.BatchSize)
	}
	s := &Sweeper{
		store:     store,
		batchSize: cmp.Or(config.BatchSize, 5000),
		tables:    slices.Clone(store.SweptTables()),
		summary:   summary{rows: map[string]int{}},
		swept: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ebb_sweeper_rows_total", Help: "Expired rows that were deleted.",
		}, []string{"table"}),
		estimated: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "ebb_sweeper_estimated_rows", Help: "The database's estimate of the rows in a swept table.",
		}, []string{"table"}),
	}
	for _, table := range s.tables {
		s.swept.WithLabelValues(table)
		s.estimated.WithLabelValues(table)
	}
	metrics, err := jobmetrics.RegisterSet(config.Registerer, s.swept, s.estimated)
	if err != nil {
		return nil, fmt.Errorf("sweeper: %w", err)
	}
	s.reportSource = jobreport.NewSource(jobreport.Report{Metrics: metrics})
	return s, nil
}

// Spec returns the job with its usual schedule, which the caller may alter.
func (s *Sweeper) Spec() scheduler.Spec {
	return scheduler.Spec{
		Name:     "sweeper",
		Job:      s,
		Interval: time.Second,
		Budget:   500 * time.Millisecond,
	}
}

// Run sweeps the tables round-robin, a batch at a time, until none has expired rows or the
// cycle ends. Only a stop cuts the first round short, so that no table is starved. The
// next cycle continues the rotation, and a table that fails blocks no other. The result
// counts the rows deleted, and so does a line at info level in the scheduler's log, at
// most once a minute.
func (s *Sweeper) Run(ctx context.Context, cycle *scheduler.Cycle) (scheduler.Result, error) {
	var (
		rows   int
		left   bool // by a table that gets no further batch in this cycle
		failed error
	)
	queue := slices.Clone(s.tables)
	for turn := 0; len(queue) > 0 && ctx.Err() == nil; turn++ {
		if cycle.ShouldYield() && (turn >= len(s.tables) || cycle.Stopping()) {
			break
		}
		table := queue[0]
		queue = queue[1:]
		batch, err := s.sweep(ctx, table)
		rows += batch.Rows
		switch {
		case err != nil:
			failed = errors.Join(failed, fmt.Errorf("sweep %s: %w", table, err))
		case batch.Busy:
			queue = nil
		case batch.More && batch.Rows == 0: // another call now may do no better
			left = true
		case batch.More:
			queue = append(queue, table)
		}
	}
	s.summary.logIfDue(ctx, cycle)
	if failed == nil && !cycle.Stopping() {
		failed = s.estimate(ctx)
	}
	return scheduler.Result{Items: rows, More: left || len(queue) > 0}, failed
}

func (s *Sweeper) sweep(ctx context.Context, table string) (Swept, error) {
	s.tables = append(slices.DeleteFunc(s.tables, func(other string) bool { return other == table }), table)
	batch, err := s.store.Sweep(ctx, table, s.batchSize)
	if batch.Rows < 0 {
		return Swept{}, errors.Join(err, fmt.Errorf("the store reports %d rows", batch.Rows))
	}
	s.swept.WithLabelValues(table).Add(float64(batch.Rows))
	s.summary.add(table, batch.Rows)
	return batch, err
}

func (s *Sweeper) estimate(ctx context.Context) error {
	estimates, err := s.store.EstimateRows(ctx)
	if err != nil {
		return fmt.Errorf("estimate the tables' sizes: %w", err)
	}
	for _, table := range s.tables {
		s.estimated.WithLabelValues(table).Set(float64(estimates[table]))
	}
	return nil
}
