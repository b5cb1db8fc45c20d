// Package builtin has the table of a broker's built-in jobs. The broker builds its jobs
// from it, and the flags, a restore's pauses, the admin API and the CLI all read it, so
// no other code names a job.
package builtin

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/jobs/cleaner"
	"github.com/ebbstream/ebb/jobs/compactor"
	"github.com/ebbstream/ebb/jobs/delivery"
	"github.com/ebbstream/ebb/jobs/merger"
	"github.com/ebbstream/ebb/jobs/retention"
	"github.com/ebbstream/ebb/jobs/sweeper"
	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/scheduler"
)

// Job is a row of the table.
type Job struct {
	// Spec has the job's name and default schedule. Its Job is not for running.
	scheduler.Spec
	// New builds the job.
	New func(Parts) (Built, error)
	// Deletes says that the job deletes records, objects or rows, so that a restore pauses it.
	Deletes bool
	// ShowsDeadObjects says that a run is followed by a count of the objects that wait for the cleaner.
	ShowsDeadObjects bool
	// Unit is what [scheduler.Result.Items] counts, in the singular.
	Unit string
	// Result is what `ebb jobs run` prints. It fills in {items}, with the unit, and
	// {partitions}, {objects} and {bytes} from what the job has reported to jobreport.
	Result string
}

// Built is a job that is ready to be scheduled.
type Built interface{ Spec() scheduler.Spec }

// Parts is what a broker has for its jobs.
type Parts struct {
	// DB is for a job that has its own SQL. The other stores share transactions with the logs.
	DB          *sqldb.DB
	Retention   retention.Store
	DeleteQueue cleaner.Queue
	Expiry      sweeper.Store
	Delayed     delivery.Store
	Rewrites    merger.Store
	Compactions compactor.Store

	ObjectStore objectstore.Store
	Metrics     prometheus.Registerer

	// These are the like-named fields of the broker's Config.
	RetentionInterval      time.Duration
	RetentionMaxPartitions int
	CleanerMaxObjects      int
	SweeperBatchSize       int
}

// Jobs returns the table, in the order in which users see the jobs.
func Jobs() []Job {
	return []Job{{
		Spec: new(retention.Enforcer).Spec(),
		New: func(p Parts) (Built, error) {
			return retention.New(p.Retention, retention.Config{
				Rest: p.RetentionInterval, MaxPartitions: p.RetentionMaxPartitions, Registerer: p.Metrics,
			})
		},
		Deletes: true, ShowsDeadObjects: true,
		Unit: "item", Result: "Trimmed {bytes} from {partitions}.",
	}, {
		Spec: new(cleaner.Cleaner).Spec(),
		New: func(p Parts) (Built, error) {
			return cleaner.New(p.DeleteQueue, p.ObjectStore, cleaner.Config{MaxObjects: p.CleanerMaxObjects, Registerer: p.Metrics})
		},
		Deletes: true, ShowsDeadObjects: true,
		Unit: "object", Result: "Deleted {objects} ({bytes}).",
	}, {
		Spec: new(sweeper.Sweeper).Spec(),
		New: func(p Parts) (Built, error) {
			return sweeper.New(p.Expiry, sweeper.Config{BatchSize: p.SweeperBatchSize, Registerer: p.Metrics})
		},
		Deletes: true,
		Unit:    "expired row", Result: "Deleted {items}.",
	}, {
		Spec: new(delivery.Courier).Spec(),
		New: func(p Parts) (Built, error) {
			return delivery.New(p.Delayed, delivery.Config{Registerer: p.Metrics})
		},
		Unit: "record", Result: "Delivered {items}.",
	}, {
		Spec: new(merger.Merger).Spec(),
		New: func(p Parts) (Built, error) {
			return merger.New(p.Rewrites, merger.Config{Registerer: p.Metrics})
		},
		Deletes: true,
		Unit:    "item", Result: "Wrote {objects} ({bytes}).",
	}, {
		Spec: new(compactor.Compactor).Spec(),
		New: func(p Parts) (Built, error) {
			return compactor.New(p.Compactions, compactor.Config{Registerer: p.Metrics})
		},
		Deletes: true,
		Unit:    "item", Result: "Wrote {objects} ({bytes}).",
	}}
}

// Find returns the row of a job, and false for one that is not built in.
func Find(name string) (Job, bool) {
	for _, job := range Jobs() {
		if job.Name == name {
			return job, true
		}
	}
	return Job{}, false
}

// Names lists the jobs.
func Names() (names []string) {
	for _, job := range Jobs() {
		names = append(names, job.Name)
	}
	return names
}

// Deleting lists the jobs that delete.
func Deleting() (names []string) {
	for _, job := range Jobs() {
		if job.Deletes {
			names = append(names, job.Name)
		}
	}
	return names
}
