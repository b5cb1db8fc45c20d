// Package rewrite copies live records into new objects and swaps the index to them, to merge
// objects and to compact logs.
//
//	lease ─► plan ─► for each new object: read ─► reserve ─► upload ─► swap
//
// The old objects then lose their references, and the cleaner deletes them. A new object
// has the usual life cycle, so a crash at any point leaves an orphan and nothing else.
package rewrite

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/jobs/merger"
)

const (
	// DefaultMemory is the default of [Config.Memory].
	DefaultMemory = 256 << 20
	// MinMemory is its least.
	MinMemory = 16 << 20

	maxObjectBytes = 64 << 20
	// objectsPerStep are written side by side, since one upload can't keep a store busy.
	objectsPerStep = 2
	// A lease holds up to maxSources objects, and the bytes of objectsPerLease new ones.
	maxSources      = 4096
	objectsPerLease = 16
	// bytesPerEntry is the share of the memory for each extent of a plan. An extent takes
	// about a sixth of it.
	bytesPerEntry = 2048

	// leaseTime needs no renewal: steps begin only in its first half, and the second outlasts
	// the timeout of a cycle.
	leaseTime = time.Minute
	// maxShrink is how often the steps are halved for a store that is too slow for them.
	maxShrink = 6

	cleanUpTimeout = 5 * time.Second
	// stopTimeout replaces that at a stop, which it delays.
	stopTimeout = 100 * time.Millisecond
)

// Index is what a rewrite needs of [metastore.Rewrites].
type Index interface {
	Backlog(ctx context.Context) (meta.RewriteBacklog, error)
	Backfill(ctx context.Context) (rows int, err error)
	Shorten(ctx context.Context) (more bool, err error)
	Lease(ctx context.Context, queue int, limits meta.LeaseLimits) (meta.RewriteLease, error)
	Contents(ctx context.Context, objects []meta.Object) ([]meta.Placed, map[meta.LogID]*meta.RewriteLog, error)
	Swap(ctx context.Context, lease meta.RewriteLease, r meta.Rewritten) (made []meta.Move, err error)
	EndLease(ctx context.Context, lease meta.RewriteLease, revisits []meta.Revisit) error
}

// Objects is what a rewrite needs of [metastore.Objects].
type Objects interface {
	Reserve(ctx context.Context, ttl time.Duration) (meta.Object, error)
	Abandon(ctx context.Context, object meta.Object, after time.Duration) error
}

// Store is what a rewrite needs of an object store.
type Store interface {
	Get(ctx context.Context, key string, offset, length int64) ([]byte, error)
	Put(ctx context.Context, key string, data []byte) error
}

// Config describes a [Merger]. The first four fields are required; another that is left zero
// takes the default in its comment.
type Config struct {
	Index   Index
	Objects Objects
	Store   Store
	// Owns reports whether the database is known to own the store. Until then nothing is rewritten.
	Owns func(context.Context) (bool, error)

	// Delay is the age at which small extents are first merged: 5 min.
	Delay time.Duration
	// Memory bounds the plan and the buffers: 256 MiB. An extent that is larger than a twelfth
	// of it is still copied.
	Memory int64
	// UploadTTL is the age at which an uncommitted object is an orphan: twice the lease, and never more.
	UploadTTL time.Duration
	// Opaque says that the extents are not Kafka's batches, and are to be copied unchecked.
	Opaque bool
}

// Merger implements [merger.Store]. It keeps a plan from one step to the next, so it is not
// safe for concurrent use.
type Merger struct {
	*engine
	plan *plan // nil between leases
}

// NewMerger returns a merger, which holds nothing that needs closing.
func NewMerger(config Config) *Merger {
	config.Delay = cmp.Or(config.Delay, meta.DefaultMergeDelay)
	config.Memory = cmp.Or(config.Memory, DefaultMemory)
	config.UploadTTL = min(cmp.Or(config.UploadTTL, 2*leaseTime), 2*leaseTime)
	return &Merger{engine: &engine{config: config}}
}

// Step implements [merger.Store].
func (m *Merger) Step(ctx context.Context) (step merger.Step, err error) {
	backlog, err := m.config.Index.Backlog(ctx)
	if err == nil {
		step.Lag = backlog.Lag
		err = m.work(ctx, backlog, &step)
	}
	m.adaptStepSize(ctx, err == nil && step.Written > 0)
	if m.plan != nil && (err != nil || len(m.plan.outputs) == 0) {
		err = errors.Join(err, m.endLease(ctx))
	}
	step.More = step.Items > 0
	return step, err
}

func (m *Merger) work(ctx context.Context, backlog meta.RewriteBacklog, step *merger.Step) (err error) {
	if m.plan != nil && m.plan.mustEnd(backlog) {
		step.Items++
		return m.endLease(ctx)
	}
	if m.plan == nil && !backlog.Due && !backlog.Shortening {
		return nil
	}
	if owns, err := m.config.Owns(ctx); err != nil || !owns {
		return err
	}
	if backlog.Backfilling {
		step.Items, err = m.config.Index.Backfill(ctx)
		return err
	}
	if backlog.Shortening {
		more, err := m.config.Index.Shorten(ctx)
		if more {
			step.Items++
		}
		if more || err != nil {
			return err
		}
	}
	if m.plan == nil && backlog.Due {
		err = m.beginLease(ctx, backlog.Queue, step)
	}
	if err != nil || m.plan == nil || len(m.plan.outputs) == 0 {
		return err
	}
	return m.writeNext(ctx, step)
}

func (m *Merger) beginLease(ctx context.Context, queue int, step *merger.Step) error {
	lease, err := m.config.Index.Lease(ctx, queue, meta.LeaseLimits{
		Objects: maxSources >> m.shrink, Entries: int(m.config.Memory/bytesPerEntry) >> m.shrink,
		Bytes: objectsPerLease * m.objectBytes(), Duration: leaseTime,
	})
	if err != nil || len(lease.Sources) == 0 {
		return err
	}
	m.plan = &plan{lease: lease}
	step.Items += len(lease.Sources)

	objects := make([]meta.Object, len(lease.Sources))
	for i, source := range lease.Sources {
		objects[i] = source.Object
	}
	contents, logs, err := m.config.Index.Contents(ctx, objects)
	if err != nil {
		return err
	}
	p := newPlanner(lease, contents, logs, m.config.Delay.Milliseconds(), objectsPerStep*m.objectBytes())
	if err := m.verifySources(ctx, p); err != nil {
		return err
	}
	m.plan = p.plan(m.objectBytes())
	return nil
}

func (m *Merger) endLease(ctx context.Context) error {
	plan := m.plan
	m.plan = nil
	m.freeBuffers()
	ctx, cancel := cleanUpContext(ctx)
	defer cancel()
	return m.config.Index.EndLease(ctx, plan.lease, plan.revisits())
}

// cleanUpContext outlives the context of a step that has failed.
func cleanUpContext(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx.Err() == nil {
		return context.WithCancel(ctx)
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	}
	return context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
}
