package controlplane

import (
	"context"

	"github.com/ebbstream/ebb/internal/fence"
	"github.com/ebbstream/ebb/internal/jobstore"
	"github.com/ebbstream/ebb/jobs/cleaner"
	"github.com/ebbstream/ebb/jobs/retention"
	"github.com/ebbstream/ebb/scheduler"
)

// Retention returns the store for [retention.New].
func (c *ControlPlane) Retention() retention.Store { return c.store.Retention }

// DeleteQueue returns the queue for [cleaner.New]. It gives out no object until the
// database is known to own the object store.
func (c *ControlPlane) DeleteQueue() cleaner.Queue { return c.fence.DeleteQueue() }

// Singletons returns the store for [scheduler.Config.Singletons].
func (c *ControlPlane) Singletons() scheduler.SingletonStore {
	return fencedSingletons{jobstore.NewSingletons(c.store.DB), c.fence}
}

// fencedSingletons gives no lease on a database that is known to be a copy.
type fencedSingletons struct {
	scheduler.SingletonStore
	fence *fence.Fence
}

func (s fencedSingletons) CompareAndSwap(ctx context.Context, job string, old, next []byte) (bool, error) {
	if err := s.fence.Writable(); err != nil {
		return false, err
	}
	return s.SingletonStore.CompareAndSwap(ctx, job, old, next)
}
