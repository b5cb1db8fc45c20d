package controlplane

import (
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
func (c *ControlPlane) Singletons() scheduler.SingletonStore { return c.fence.Singletons() }
