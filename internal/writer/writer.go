// Package writer turns produce requests into committed objects.
//
// Requests of all connections gather in a buffer, which then passes through three
// stages. One goroutine reserves an object for it and seals it when it is due; a
// goroutine of its own uploads it; one goroutine commits the buffers in the order
// in which they were sealed, and answers their requests.
//
// The writer never deletes an object or retries a write. The cleaner deletes an uncommitted
// object when its reservation expires, and a producer retries a request that fails.
package writer

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/semaphore"

	"github.com/ebbstream/ebb/internal/logthrottle"
	"github.com/ebbstream/ebb/internal/meta"
)

const (
	// A buffer that reaches either of these is full, and is uploaded before the flush
	// interval ends. A request is never split, so the last one may take it past them.
	fullBytes   = 8 << 20
	fullBatches = 4096

	// These bound the buffers that are sealed and not yet answered. The limit for sealing one
	// that is not full is lower: while storage is slow, it is better to keep filling it than to
	// queue a tiny object.
	maxInFlight        = 8
	maxInFlightPartial = 2

	// An upload that hangs blocks every commit behind it, so it has a timeout, with a second
	// more for each uploadBytesPerSecond.
	uploadTimeout        = 10 * time.Second
	uploadBytesPerSecond = 400 << 10

	controlPlaneTimeout = 15 * time.Second
	abandonRetry        = time.Second
)

// Objects is what the writer needs of [metastore.Objects].
type Objects interface {
	Reserve(ctx context.Context, ttl time.Duration) (meta.Object, error)
	Commit(ctx context.Context, object meta.Object, size int, batches []meta.Batch) (meta.Committed, error)
	Abandon(ctx context.Context, object meta.Object, after time.Duration) error
}

// Store is what the writer needs of an object store.
type Store interface {
	Put(ctx context.Context, key string, data []byte) error
}

// Config describes a writer. Objects and Store are required; another field
// left zero takes the default in its comment.
type Config struct {
	Objects Objects
	Store   Store

	// FlushInterval is the minimum time between uploads, unless a buffer is full
	// or the writer is closing: 250 ms.
	FlushInterval time.Duration
	// UploadTTL is the age at which an uncommitted object is an orphan: [meta.DefaultUploadTTL].
	UploadTTL time.Duration
	// BufferBytes bounds the requests that are accepted and not yet answered:
	// 64 MiB. A larger request is accepted when it is the only one.
	BufferBytes int64
	// OnCommit is called after each commit that added extents, and before its requests are
	// answered. It may keep the object's bytes, which never change. It must not block.
	OnCommit func(object []byte, extents []meta.Extent)
	// Logger receives failures: slog.Default().
	Logger *slog.Logger
	// Registerer receives the writer's metrics. If it is nil, they are not registered.
	Registerer prometheus.Registerer
}

// Writer buffers, uploads and commits batches. It is safe for concurrent use.
type Writer struct {
	config     Config
	memory     *semaphore.Weighted // first come, first served, so a large request can't starve
	failureLog logthrottle.Throttle
	streams    atomic.Uint64 // the last id given out

	duplicates prometheus.Counter
	buffered   prometheus.Gauge // bytes acquired from memory

	changed   chan struct{} // tells the sealer to look at the fields under mu again
	sealed    chan *buffer  // from the sealer to the committer
	cancel    context.CancelFunc
	cancelled atomic.Int64 // requests that failed once cancel was called
	running   sync.WaitGroup

	mu       sync.Mutex
	unsealed []*buffer     // oldest first; none is empty, and all but the last are full
	inFlight int           // buffers that are sealed and not yet answered
	interval time.Duration // FlushInterval, until a shutdown lowers it
	closed   bool
}

// New starts a writer. The caller must close it.
func New(config Config) *Writer {
	config.FlushInterval = cmp.Or(config.FlushInterval, 250*time.Millisecond)
	config.UploadTTL = cmp.Or(config.UploadTTL, meta.DefaultUploadTTL)
	config.BufferBytes = cmp.Or(config.BufferBytes, 64<<20)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	ctx, cancel := context.WithCancel(context.Background())
	metrics := promauto.With(config.Registerer)
	metrics.NewGauge(prometheus.GaugeOpts{
		Name: "ebb_writer_buffer_limit_bytes", Help: "Size of the write buffer, at which producers are made to wait.",
	}).Set(float64(config.BufferBytes))
	w := &Writer{
		config:   config,
		interval: config.FlushInterval,
		memory:   semaphore.NewWeighted(config.BufferBytes),
		changed:  make(chan struct{}, 1),
		sealed:   make(chan *buffer, maxInFlight),
		cancel:   cancel,
		duplicates: metrics.NewCounter(prometheus.CounterOpts{
			Name: "ebb_dedupe_dropped_records_total", Help: "Records that were dropped because their id had been seen.",
		}),
		buffered: metrics.NewGauge(prometheus.GaugeOpts{
			Name: "ebb_writer_buffer_bytes", Help: "Memory of the produce requests that wait for upload and commit.",
		}),
	}
	w.running.Go(func() { w.runSealer(ctx) })
	w.running.Go(func() { w.runCommitter(ctx) })
	return w
}

// CapInterval lowers the flush interval to limit, also for the requests that wait now.
func (w *Writer) CapInterval(limit time.Duration) {
	w.update(func() { w.interval = min(w.interval, limit) })
}

// Drain makes the writer flush without waiting for the interval, from now on.
func (w *Writer) Drain() { w.CapInterval(0) }

// Close refuses further requests and waits until the accepted ones are answered.
// When ctx ends it cancels their uploads and commits, and says how many failed.
func (w *Writer) Close(ctx context.Context) error {
	w.update(func() { w.interval, w.closed = 0, true })
	stop := context.AfterFunc(ctx, w.cancel)
	w.running.Wait()
	stop()
	w.cancel()
	if n := w.cancelled.Load(); n > 0 {
		return fmt.Errorf("gave up on %d produce requests: %w", n, cmp.Or(ctx.Err(), context.Canceled))
	}
	return nil
}

// update runs change under the lock and has the sealer look at the result.
func (w *Writer) update(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	select {
	case w.changed <- struct{}{}:
	default:
	}
}
