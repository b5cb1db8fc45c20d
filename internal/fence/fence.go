// Package fence keeps a control plane and its object store on one history, through
// copies of the database and failovers. It starts the parts that do so in the right order,
// for both a broker and package controlplane.
package fence

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/ebbstream/ebb/internal/clustermarker"
	"github.com/ebbstream/ebb/internal/dbclass"
	"github.com/ebbstream/ebb/internal/jobstore"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/jobs/cleaner"
	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/scheduler"
)

// Config describes a [Fence]. It has no defaults.
type Config struct {
	ControlPlane *metastore.Store
	Objects      objectstore.Store
	UploadTTL    time.Duration
	// ReadOnly accepts a copy of the database, and allows no change.
	ReadOnly bool
	// Forget drops what the caller has cached of the database, after a failover.
	Forget func()
	Logger *slog.Logger
}

// Fence is safe for concurrent use.
type Fence struct {
	config   Config
	guard    *clustermarker.Guard
	follower *metastore.Follower

	stopListing context.CancelFunc
	listing     sync.WaitGroup
}

// Start checks that the database owns the object store, and keeps checking. The order
// matters: a database that is refused gets no leader epoch, and one that is accepted has
// its epoch before the cluster marker is written. The caller must close the fence before
// the two stores.
func Start(ctx context.Context, config Config) (_ *Fence, err error) {
	f := &Fence{config: config}
	f.guard, err = clustermarker.Open(ctx, clustermarker.Config{
		Tokens: clustermarker.NewTokens(config.ControlPlane.DB), Store: config.Objects, ReadOnly: config.ReadOnly, Logger: config.Logger,
	})
	if err != nil {
		return nil, err
	}
	f.follower, err = config.ControlPlane.Cluster.FollowFailovers(ctx, metastore.FailoverConfig{
		UploadTTL: config.UploadTTL, Admit: f.guard.Admit, Forget: config.Forget, Logger: config.Logger,
	})
	if err != nil {
		return nil, err
	}
	if err := f.guard.Start(ctx); err != nil {
		f.follower.Close()
		return nil, err
	}
	ctx, f.stopListing = context.WithCancel(dbclass.With(context.WithoutCancel(ctx), dbclass.Jobs))
	if config.ControlPlane.DB.Postgres() { // SQLite does not fail over
		f.listing.Go(func() { f.findLostUploads(ctx) })
	}
	return f, nil
}

// Writable says why changes must be refused, or returns nil. It answers from memory.
func (f *Fence) Writable() error { return f.guard.Writable() }

// Ready says why the object store can't be used, or returns nil. It answers from memory.
func (f *Fence) Ready() error { return f.guard.Ready() }

// HandOver does the last write of the cluster marker early, for a broker that has left others behind.
func (f *Fence) HandOver(ctx context.Context, timeout time.Duration) { f.guard.HandOver(ctx, timeout) }

// Close stops the checks. ctx bounds the last write of the cluster marker.
func (f *Fence) Close(ctx context.Context) {
	f.stopListing()
	f.listing.Wait()
	f.guard.Close(ctx)
	f.follower.Close()
}

// Owns reports whether the database is known to own the store.
func (f *Fence) Owns(ctx context.Context) (bool, error) { return f.guard.Owns(ctx) }

// Upgrade raises the cluster's format level, and returns the one that it had. The marker
// goes first: from then on release 1's restore, which would give up merged records, refuses the store.
func (f *Fence) Upgrade(ctx context.Context, dryRun bool) (from int, err error) {
	cluster := f.config.ControlPlane.Cluster
	if from, err = cluster.CheckUpgrade(ctx); err != nil || dryRun || from >= meta.FormatLevel {
		return from, err
	}
	if err := f.guard.RaiseFormat(ctx); err != nil {
		return from, err
	}
	if err := cluster.Upgrade(ctx); err != nil {
		return from, err
	}
	f.config.Logger.Info("raised the cluster's format level", "from", from, "to", meta.FormatLevel)
	return from, nil
}

// DeleteQueue returns the cleaner's queue. It claims no object unless the database is
// known to own the store.
func (f *Fence) DeleteQueue() cleaner.Queue {
	return guardedQueue{f.config.ControlPlane.Objects, f.guard}
}

type guardedQueue struct {
	*metastore.Objects
	guard *clustermarker.Guard
}

func (q guardedQueue) Claim(ctx context.Context, limit int, lease time.Duration) (cleaner.Claim, error) {
	owns, generation, err := q.guard.OwnsAt(ctx)
	if err != nil {
		return cleaner.Claim{}, err
	}
	if !owns {
		limit = 0 // the claim still tells whether deletes are waiting
	}
	return q.ClaimAt(ctx, generation, limit, lease)
}

// Singletons returns the store of singletons. It gives no lease unless the fence is writable.
func (f *Fence) Singletons() scheduler.SingletonStore {
	return guardedSingletons{jobstore.NewSingletons(f.config.ControlPlane.DB), f.guard}
}

type guardedSingletons struct {
	scheduler.SingletonStore
	guard *clustermarker.Guard
}

func (s guardedSingletons) CompareAndSwap(ctx context.Context, job string, old, next []byte) (bool, error) {
	if err := s.guard.Writable(); err != nil {
		return false, err
	}
	return s.SingletonStore.CompareAndSwap(ctx, job, old, next)
}
