// Package transactions serves transactional producers, and aborts the transactions that time out.
//
// A coordinator keeps nothing of a transaction in memory. Each request is one SQL transaction, so any
// broker can take any of them, and a broker that dies leaves none half done.
package transactions

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/ebbstream/ebb/internal/dbclass"
	"github.com/ebbstream/ebb/internal/logthrottle"
	"github.com/ebbstream/ebb/internal/meta"
)

// maxWrites bounds the requests that use the control plane at once, so that they leave
// connections to fetches and jobs, however many wait for a lock.
const maxWrites = 4

// Store is what a [Coordinator] needs of [metastore.Transactions].
type Store interface {
	FormatLevel(ctx context.Context) (int, error)
	Init(ctx context.Context, id string, current meta.Producer, timeoutMs int32) (meta.TransactionChange, error)
	AddLogs(ctx context.Context, by meta.TransactionalProducer, logs []meta.LogID) error
	End(ctx context.Context, by meta.TransactionalProducer, commit bool) (meta.TransactionChange, error)
	Expired(ctx context.Context, limit int) (meta.ExpiredTransactions, error)
	Expire(ctx context.Context, id string) (meta.TransactionChange, error)
}

// Config describes a [Coordinator]. The first three fields are required.
type Config struct {
	Store Store
	// Writable says why nothing may be changed for now.
	Writable func() error
	// OnEnd is told of the logs that have got a control record.
	OnEnd func(logs ...meta.LogID)
	// Logger receives timeouts and failures: slog.Default().
	Logger *slog.Logger
	// Registerer receives the metrics. If it is nil, they are not registered.
	Registerer prometheus.Registerer
}

// Coordinator is safe for concurrent use.
type Coordinator struct {
	config   Config
	writes   chan struct{} // a semaphore
	upgraded atomic.Bool   // the cluster was seen at format level 2, which it never leaves

	committed, aborted, timedOut prometheus.Counter
	oldestOpen                   prometheus.Gauge
	timeoutLog, failureLog       logthrottle.Throttle

	cancel  context.CancelFunc
	running sync.WaitGroup
}

// New returns a coordinator, which looks for timeouts until [Coordinator.Close].
func New(config Config) *Coordinator {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	with := promauto.With(config.Registerer)
	ended := with.NewCounterVec(prometheus.CounterOpts{
		Name: "ebb_transactions_total", Help: "Transactions that this broker has ended.",
	}, []string{"outcome"})
	c := &Coordinator{
		config: config, writes: make(chan struct{}, maxWrites),
		committed: ended.WithLabelValues("committed"), aborted: ended.WithLabelValues("aborted"), timedOut: ended.WithLabelValues("timed_out"),
		oldestOpen: with.NewGauge(prometheus.GaugeOpts{
			Name: "ebb_transaction_oldest_open_seconds", Help: "Age of the cluster's oldest open transaction, or 0.",
		}),
	}
	var ctx context.Context
	ctx, c.cancel = context.WithCancel(dbclass.With(context.Background(), dbclass.Jobs))
	c.running.Go(func() { c.runTimeouts(ctx) })
	return c
}

// Close stops the timeouts, which are then another broker's. Requests are still served.
func (c *Coordinator) Close() {
	c.cancel()
	c.running.Wait()
}

// CheckLevel refuses transactions in a cluster that release 1 can still use.
func (c *Coordinator) CheckLevel(ctx context.Context) error {
	if c.upgraded.Load() {
		return nil
	}
	level, err := c.config.Store.FormatLevel(ctx)
	if err == nil && level < 2 {
		return fmt.Errorf("%w, and the cluster is at %d: run `ebb upgrade`", meta.ErrTransactionsLevel, level)
	}
	c.upgraded.Store(err == nil)
	return err
}

// Init starts a producer, as [meta.Transaction.Init] describes.
func (c *Coordinator) Init(ctx context.Context, id string, current meta.Producer, timeoutMs int32) (meta.Producer, error) {
	if err := c.CheckLevel(ctx); err != nil {
		return meta.NoProducer(), err
	}
	return c.change(ctx, func() (meta.TransactionChange, error) { return c.config.Store.Init(ctx, id, current, timeoutMs) })
}

// AddLogs adds partitions to a producer's transaction, and opens that if need be.
func (c *Coordinator) AddLogs(ctx context.Context, by meta.TransactionalProducer, logs ...meta.LogID) error {
	_, err := c.change(ctx, func() (meta.TransactionChange, error) {
		return meta.TransactionChange{}, c.config.Store.AddLogs(ctx, by, logs)
	})
	return err
}

// End commits or aborts a producer's transaction, and returns the producer of the next.
func (c *Coordinator) End(ctx context.Context, by meta.TransactionalProducer, commit bool) (meta.Producer, error) {
	return c.change(ctx, func() (meta.TransactionChange, error) { return c.config.Store.End(ctx, by, commit) })
}

func (c *Coordinator) change(ctx context.Context, write func() (meta.TransactionChange, error)) (meta.Producer, error) {
	if err := c.config.Writable(); err != nil {
		return meta.NoProducer(), err
	}
	select {
	case c.writes <- struct{}{}:
		defer func() { <-c.writes }()
	case <-ctx.Done():
		return meta.NoProducer(), fmt.Errorf("wait for the writes of other transactions: %w", ctx.Err())
	}
	change, err := write()
	switch {
	case err != nil:
		return meta.NoProducer(), err
	case change.End == nil:
	case change.End.Commit:
		c.committed.Inc()
	default:
		c.aborted.Inc()
	}
	c.config.OnEnd(change.Logs...)
	return change.Producer, nil
}
