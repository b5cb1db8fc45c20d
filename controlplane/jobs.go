package controlplane

import (
	"github.com/ebbstream/ebb/internal/rewrite"
	"github.com/ebbstream/ebb/jobs/cleaner"
	"github.com/ebbstream/ebb/jobs/merger"
	"github.com/ebbstream/ebb/jobs/retention"
	"github.com/ebbstream/ebb/scheduler"
)

// Retention returns the store for [retention.New].
func (c *ControlPlane) Retention() retention.Store { return c.store.Retention }

// DeleteQueue returns the queue for [cleaner.New]. It gives out no object until the
// database is known to own the object store.
func (c *ControlPlane) DeleteQueue() cleaner.Queue { return c.fence.DeleteQueue() }

// Rewrites returns a store for one [merger.New]. It moves extents to new objects, and joins
// neighbours of up to 1 MiB together, end to end and unchecked. So a program that runs the
// merger must be able to split an extent into its batches, and must ask for the extents again
// when an object is not found. An extent that has left its log leaves the store within a day.
func (c *ControlPlane) Rewrites() merger.Store {
	return rewrite.NewMerger(rewrite.Config{
		Index: c.store.Rewrites, Objects: c.store.Objects, Store: c.config.Store, Owns: c.fence.Owns,
		Delay: c.config.MergeDelay, UploadTTL: c.config.UploadTTL, Opaque: true,
	})
}

// Singletons returns the store for [scheduler.Config.Singletons].
func (c *ControlPlane) Singletons() scheduler.SingletonStore { return c.fence.Singletons() }
