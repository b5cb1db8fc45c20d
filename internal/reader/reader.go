// Package reader serves fetches and searches by time. It looks extents up in the
// control plane and reads their bytes through a cache.
package reader

import (
	"cmp"
	"context"
	"log/slog"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/singleflight"

	"github.com/ebbstream/ebb/internal/dbclass"
	"github.com/ebbstream/ebb/internal/logthrottle"
	"github.com/ebbstream/ebb/internal/meta"
)

// Logs is what the reader needs of [metastore.Logs].
type Logs interface {
	Bounds(ctx context.Context, logs []meta.LogID) (map[meta.LogID]meta.Bounds, error)
	BoundsChecksums(ctx context.Context, ranges []meta.LogIDRange) ([]int64, error)
	LocateAll(ctx context.Context, lookups []meta.Lookup) ([][]meta.Span, error)
	ExtentAtTime(ctx context.Context, log meta.LogID, from, t int64) (meta.Extent, bool, error)
	NewestExtent(ctx context.Context, log meta.LogID, from int64) (meta.Extent, bool, error)
}

// Store is what the reader needs of an object store.
type Store interface {
	Get(ctx context.Context, key string, offset, length int64) ([]byte, error)
}

// Config describes a reader. Logs and Store are required; another field
// left zero takes the default in its comment.
type Config struct {
	Logs  Logs
	Store Store

	// CacheBytes bounds the cache: 256 MiB.
	CacheBytes int64
	// MaxResponseBytes caps the records of one fetch, whatever it asks for: 55 MiB,
	// as in Kafka. A first batch that is larger is still served.
	MaxResponseBytes int
	// Logger is told of failures: slog.Default().
	Logger *slog.Logger
	// Registerer receives the reader's metrics. If it is nil, they are not registered.
	Registerer prometheus.Registerer
}

// Reader reads logs. It is safe for concurrent use.
type Reader struct {
	config        Config
	cache         *cache
	lookups       *lookups
	loader        *loader
	watcher       *watcher
	rebuilds      singleflight.Group
	corruptReads  prometheus.Counter
	corruptionLog logthrottle.Keyed // by object key

	drain   context.CancelFunc
	drained <-chan struct{}
	polling sync.WaitGroup
}

// New starts a reader. The caller must close it.
func New(config Config) *Reader {
	config.MaxResponseBytes = cmp.Or(config.MaxResponseBytes, 55<<20)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	cache := newCache(cmp.Or(config.CacheBytes, 256<<20))
	ctx, drain := context.WithCancel(dbclass.With(context.Background(), dbclass.Fetches))
	r := &Reader{
		config:  config,
		cache:   cache,
		lookups: newLookups(config.Logs),
		loader:  newLoader(config.Store, cache, config.Logger, config.Registerer),
		watcher: newWatcher(config.Logs),
		corruptReads: promauto.With(config.Registerer).NewCounter(prometheus.CounterOpts{
			Name: "ebb_reader_corrupt_reads_total",
			Help: "Reads that failed because a live object is missing or damaged.",
		}),
		corruptionLog: logthrottle.Keyed{MaxKeys: maxCorruptionLines},
		drain:         drain,
		drained:       ctx.Done(),
	}
	r.polling.Go(func() { r.watcher.run(ctx) })
	return r
}

// Committed tells the reader of a commit on this broker, with all the bytes of its object,
// which must never change. It caches them and wakes the fetches that wait for those logs.
func (r *Reader) Committed(object []byte, extents []meta.Extent) {
	if len(extents) > 0 {
		r.cache.addWritten(extents[0].Object, object)
		logs := make([]meta.LogID, len(extents))
		for i, e := range extents {
			logs[i] = e.Log
		}
		r.watcher.notify(logs...)
	}
}

// Changed tells the reader that this broker has trimmed logs or ended a transaction in them, so
// that fetches need not wait for the poll to learn of it.
func (r *Reader) Changed(logs ...meta.LogID) { r.watcher.notify(logs...) }

// Drain answers the waiting fetches now, and lets no later one wait.
func (r *Reader) Drain() { r.drain() }

// Close drains the reader, cancels its reads and waits for its goroutines.
func (r *Reader) Close() {
	r.drain()
	r.lookups.close()
	r.loader.close()
	r.polling.Wait()
}
