// Package restore makes a database that was loaded from a backup fit its object
// store again.
//
// The store differs from the backup in two ways. It lacks objects that the cleaner has
// deleted since, and it has objects that were written since, which the database does not
// know. [NewPlan] finds both and changes nothing. [Plan.Apply] points the index to the copies
// that merged objects have of records of the first kind, discards those without a copy, and
// leaves the other unknown objects alone. Neither deletes an object.
package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/builtin"
	"github.com/ebbstream/ebb/internal/clustermarker"
	"github.com/ebbstream/ebb/internal/jobstore"
	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

const (
	pauseReason = "the database was restored"

	leasePoll = 100 * time.Millisecond
	// maxLeaseWait is far beyond a broker's lease.
	maxLeaseWait = time.Minute

	cancelsPerStep = 1000
	logsPerStep    = 10_000
)

var errLiveBroker = errors.New("a broker is using this database: stop every broker first")

// Plan is a restore that has yet to change anything.
type Plan struct {
	Report Report

	config   Config
	takeover *clustermarker.Takeover
	restart  meta.Restart

	losses map[meta.LogID]*Loss            // of the logs with missing objects or compaction since, even if nothing is lost
	logs   map[meta.LogID]*meta.RewriteLog // the same logs, and maybe more
	merged []*mergedObject

	copies    map[meta.LogID][]mergedCopy
	recovered []meta.RecoveredLog
	delivered []meta.DelayedRecord // they wait in the backup, and are in those logs
}

// NewPlan compares the two stores. It refuses while a broker uses either.
func NewPlan(ctx context.Context, config Config) (*Plan, error) {
	if config.Progress == nil {
		config.Progress = func(adminapi.CheckProgress) {}
	}
	if config.OnWait == nil {
		config.OnWait = func(time.Duration) {}
	}
	if !config.HoldsLock {
		if err := awaitNoBroker(ctx, config.DB); err != nil {
			return nil, err
		}
	}
	takeover, err := clustermarker.PlanTakeover(ctx, clustermarker.NewTokens(config.DB), config.Store)
	if err != nil {
		return nil, err
	}
	epoch := takeover.Epoch
	if !takeover.Closed {
		config.OnWait(takeover.WatchTime())
		if err := takeover.Watch(ctx); err != nil {
			return nil, err
		}
		// A failover in the cluster's last seconds began an epoch that the cluster marker lacks.
		clock, err := config.Cluster.ClockEpoch(ctx)
		if err != nil {
			return nil, err
		}
		epoch = max(epoch, clock)
	}
	topics, err := config.Topics.List(ctx)
	if err != nil {
		return nil, err
	}

	p := &Plan{
		Report: Report{Cluster: string(config.Cluster.ID()), Behind: takeover.Behind, LeaderEpoch: epoch, Compacted: []Compacted{}},
		config: config, takeover: takeover, restart: meta.Restart{Epoch: epoch}, losses: map[meta.LogID]*Loss{},
		copies: map[meta.LogID][]mergedCopy{},
	}
	if p.Report.Undoable, err = countUndoable(ctx, config.DB); err != nil {
		return nil, err
	}
	if err := p.findMissing(ctx, topics); err != nil {
		return nil, err
	}
	bounds, err := readBounds(ctx, config.Logs, topics)
	if err != nil {
		return nil, err
	}
	if err := p.findUnknown(ctx, topics, bounds); err != nil {
		return nil, err
	}
	if err := p.readLogs(ctx); err != nil {
		return nil, err
	}
	if err := p.findCompacted(ctx, bounds); err != nil {
		return nil, err
	}
	if err := p.findMoved(ctx); err != nil {
		return nil, err
	}
	p.summarize(bounds)
	p.dropCopiesBelowStarts()
	return p, nil
}

// readLogs describes the logs that have missing objects, or compacted copies.
func (p *Plan) readLogs(ctx context.Context) (err error) {
	ids := slices.Collect(maps.Keys(p.losses))
	for id, copies := range p.copies {
		if p.losses[id] == nil && slices.ContainsFunc(copies, func(c mergedCopy) bool { return c.of.Version > 0 }) {
			ids = append(ids, id)
		}
	}
	p.logs, err = p.config.Rewrites.Logs(ctx, ids)
	return err
}

func readBounds(ctx context.Context, logs Logs, topics []meta.Topic) (map[meta.LogID]meta.Bounds, error) {
	var ids []meta.LogID
	for _, topic := range topics {
		ids = append(ids, topic.Logs...)
	}
	all := make(map[meta.LogID]meta.Bounds, len(ids))
	for some := range slices.Chunk(ids, logsPerStep) {
		bounds, err := logs.Bounds(ctx, some)
		if err != nil {
			return nil, err
		}
		maps.Copy(all, bounds)
	}
	return all, nil
}

// awaitNoBroker waits until the leases that came with the backup expire, and fails as
// soon as one is renewed.
func awaitNoBroker(ctx context.Context, db *sqldb.DB) error {
	for first := (time.Time{}); ; {
		end, left, err := lastLease(ctx, db)
		first = cmp.Or(first, end)
		switch {
		case err != nil || left == 0:
			return err
		case end.After(first):
			return errLiveBroker
		case left > maxLeaseWait:
			return fmt.Errorf("a broker's lease lasts another %s, so the database's clock is behind that of the backup: set it right first",
				left.Round(time.Second))
		}
		select {
		case <-time.After(leasePoll):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Apply carries the plan out. From its first step to its last, brokers refuse the
// database, so after an error a new plan finishes the work.
func (p *Plan) Apply(ctx context.Context) error {
	if err := p.takeover.Fence(ctx, p.restart.Epoch); err != nil {
		return err
	}
	if err := membership.NewLeases(p.config.DB).EvictAll(ctx); err != nil { // a SQLite backup's may not have run out
		return err
	}
	// The backup may have a retention that was made longer since.
	if err := jobstore.New(p.config.DB).Pause(ctx, pauseReason, builtin.Deleting()...); err != nil {
		return err
	}
	if err := p.config.Undo.EndWaits(ctx); err != nil {
		return err
	}
	for _, loss := range p.Report.Missing.Partitions {
		if err := p.discard(ctx, loss); err != nil {
			return fmt.Errorf("give up the missing records of topic %s, partition %d: %w", loss.Topic, loss.Partition, err)
		}
	}
	if err := p.cancel(ctx, p.delivered); err != nil {
		return err
	}
	if err := p.recoverMoved(ctx); err != nil { // after the starts have moved, so that no log has a gap in between
		return err
	}
	if p.takeover.FormatLevel > 1 {
		if err := p.config.Cluster.Upgrade(ctx); err != nil {
			return err
		}
	}
	if err := p.config.Cluster.BeginEpoch(ctx, p.restart); err != nil {
		return err
	}
	return clustermarker.NewTokens(p.config.DB).Adopt(ctx, p.takeover.Token)
}

func (p *Plan) discard(ctx context.Context, loss *Loss) error {
	var records []meta.DelayedRecord
	for id := range loss.delayedIDs {
		records = append(records, meta.DelayedRecord{ID: id, Log: loss.log})
	}
	if err := p.cancel(ctx, records); err != nil {
		return err
	}
	_, err := p.config.Logs.Discard(ctx, loss.log, loss.NewStart)
	return err
}

func (p *Plan) cancel(ctx context.Context, records []meta.DelayedRecord) error {
	for some := range slices.Chunk(records, cancelsPerStep) {
		if _, err := p.config.Delayed.Cancel(ctx, some); err != nil {
			return err
		}
	}
	return nil
}
