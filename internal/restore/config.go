package restore

import (
	"context"
	"time"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/objectstore"
)

// Cluster is what a restore needs of [metastore.Cluster].
type Cluster interface {
	ID() meta.ClusterID
	ClockEpoch(ctx context.Context) (int32, error)
	Upgrade(ctx context.Context) error
	BeginEpoch(ctx context.Context, r meta.Restart) error
}

// Topics is what a restore needs of [metastore.Topics].
type Topics interface {
	List(ctx context.Context) ([]meta.Topic, error)
}

// Logs is what a restore needs of [metastore.Logs].
type Logs interface {
	Bounds(ctx context.Context, ids []meta.LogID) (map[meta.LogID]meta.Bounds, error)
	Discard(ctx context.Context, id meta.LogID, before int64) (start int64, err error)
}

// Delayed is what a restore needs of [metastore.Delayed].
type Delayed interface {
	Cancel(ctx context.Context, records []meta.DelayedRecord) (int, error)
}

// Rewrites is what a restore needs of [metastore.Rewrites].
type Rewrites interface {
	Logs(ctx context.Context, ids []meta.LogID) (map[meta.LogID]*meta.RewriteLog, error)
	Summarize(ctx context.Context, ranges []meta.Placed) ([]*meta.Placed, error)
	Waiting(ctx context.Context, ids []int64) (map[int64]meta.WaitingRecord, error)
	Recover(ctx context.Context, objects []meta.RecoveredObject, logs []meta.RecoveredLog) error
}

// Undo is what a restore needs of [metastore.Undo].
type Undo interface {
	EndWaits(ctx context.Context) error
}

// Config describes a restore. The fields up to Store are required.
type Config struct {
	DB       *sqldb.DB
	Cluster  Cluster
	Topics   Topics
	Logs     Logs
	Delayed  Delayed
	Rewrites Rewrites
	Undo     Undo
	Store    objectstore.Store
	// Opaque says that the extents are not Kafka's batches.
	Opaque bool
	// HoldsLock says that the caller holds a lock that keeps brokers out.
	HoldsLock bool
	// Progress is called often during [NewPlan], on the caller's goroutine.
	Progress func(adminapi.CheckProgress)
	// OnWait is called before the wait for the cluster marker to show that no broker runs.
	OnWait func(time.Duration)
}
