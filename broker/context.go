package broker

import (
	"context"

	"github.com/ebbstream/ebb/scheduler"
)

type contextKey struct{}

// FromContext returns the broker that runs the cycle to which ctx belongs, or nil for any
// other context. It is for [Config.ExtraJobs] and [Config.JobHook].
//
// The broker serves clients before the first cycle begins. At a shutdown it goes on until
// the last cycle of an extra job has ended or the grace is nearly over. It does not go on
// for a built-in job, so a hook around one of those may find the Kafka port closed.
//
// A cycle must not wait for [Broker.Shutdown], nor for [Broker.RunJob] of its own job or
// lane: those wait for the cycle.
func FromContext(ctx context.Context) *Broker {
	b, _ := ctx.Value(contextKey{}).(*Broker)
	return b
}

// aroundCycle runs within the user's hook the check that jobs may run at all, so that the
// hook sees those failures too. A singleton fails before either, for lack of a lease.
func (b *Broker) aroundCycle(ctx context.Context, cycle *scheduler.Cycle, job scheduler.Job) (scheduler.Result, error) {
	checked := scheduler.JobFunc(func(ctx context.Context, cycle *scheduler.Cycle) (scheduler.Result, error) {
		if err := b.stores.fence.Writable(); err != nil {
			return scheduler.Result{}, err
		}
		return job.Run(ctx, cycle)
	})
	return b.config.JobHook.Around(context.WithValue(ctx, contextKey{}, b), cycle, checked)
}
