package broker

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/ebbstream/ebb/internal/builtin"
	"github.com/ebbstream/ebb/internal/jobstore"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/rewrite"
	"github.com/ebbstream/ebb/internal/supervisor"
	"github.com/ebbstream/ebb/scheduler"
)

const (
	noJobs  = "none" // in [Config.Jobs]
	allJobs = "all"  // in [Config.JobIntervals] and [Config.JobBudgets]

	maxJobInterval = 24 * time.Hour
	// maxJobBudget leaves the cleaner's last delete call its 20 s before the
	// cycle's timeout.
	maxJobBudget = 10 * time.Second
)

// superviseJobs creates the scheduler, with the cluster's pauses applied.
func (b *Broker) superviseJobs(ctx context.Context, self meta.Broker) error {
	specs, err := b.jobSpecs()
	if err != nil {
		return err
	}
	b.supervisor, err = supervisor.Open(ctx, supervisor.Config{
		Store: jobstore.New(b.stores.controlPlane.DB), Jobs: specs, Known: builtin.Names(), Workers: cmp.Or(b.config.JobWorkers, 2),
		Hook: b.aroundCycle, Singletons: b.stores.fence.Singletons(), Instance: net.JoinHostPort(self.Host, strconv.Itoa(int(self.Port))),
		Logger: b.config.Logger, Registerer: b.metrics,
	})
	if err != nil {
		return err
	}
	b.jobs = b.supervisor.Scheduler()
	b.stores.owned = append(b.stores.owned, b.supervisor)
	return nil
}

// jobSpecs builds the jobs that this broker runs.
func (b *Broker) jobSpecs() (specs []scheduler.Spec, err error) {
	config, controlPlane := b.config, b.stores.controlPlane
	if config.ReadOnly {
		return nil, nil
	}
	merger := rewrite.NewMerger(rewrite.Config{
		Index: controlPlane.Rewrites, Objects: controlPlane.Objects, Store: b.stores.objects, Owns: b.stores.fence.Owns,
		Delay: config.MergeDelay, Memory: config.MergeMemory, UploadTTL: config.UploadTTL,
	})
	parts := builtin.Parts{
		DB: controlPlane.DB, Retention: controlPlane.Retention, DeleteQueue: b.stores.fence.DeleteQueue(),
		Expiry: controlPlane.Expiry, Delayed: controlPlane.Delayed, ObjectStore: b.stores.objects, Metrics: b.metrics,
		Rewrites: merger, Compactions: rewrite.NewCompactor(merger, controlPlane.Compactions),
		RetentionInterval: config.RetentionInterval, RetentionMaxPartitions: config.RetentionMaxPartitions,
		CleanerMaxObjects: config.CleanerMaxObjects, SweeperBatchSize: config.SweeperBatchSize,
	}
	for _, job := range builtin.Jobs() {
		if len(config.Jobs) > 0 && !slices.Contains(config.Jobs, job.Name) {
			continue
		}
		built, err := job.New(parts)
		if err != nil {
			return nil, err
		}
		spec := built.Spec()
		spec.Interval = cmp.Or(config.JobIntervals[job.Name], config.JobIntervals[allJobs], spec.Interval)
		spec.Budget = cmp.Or(config.JobBudgets[job.Name], config.JobBudgets[allJobs], spec.Budget)
		specs = append(specs, spec)
	}
	return append(specs, config.ExtraJobs...), nil
}
