package reports

import (
	"context"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// DeadObjects are objects that have lost their last record, and that no cleaner
// has claimed yet.
type DeadObjects struct {
	Objects, Bytes int64
	Grace          time.Duration // until the last of them may be deleted
	More           bool          // whether the limit may have left some out
}

// DeadObjects counts them among the last limit entries of the cleaner's queue.
func (s *Reports) DeadObjects(ctx context.Context, limit int) (DeadObjects, error) {
	var (
		dead      DeadObjects
		seen      int
		last, now int64
	)
	err := s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		tx.Queue(`
			SELECT count(*), count(*) FILTER (WHERE dead), coalesce(sum(size) FILTER (WHERE dead), 0),
			       coalesce(max(delete_after) FILTER (WHERE dead), 0), now_ms()
			FROM (
				SELECT state = 'committed' AS dead, size, delete_after FROM objects
				WHERE delete_after IS NOT NULL ORDER BY delete_after DESC LIMIT $1) AS queued`, limit).
			Into(&seen, &dead.Objects, &dead.Bytes, &last, &now)
	})
	dead.Grace, dead.More = meta.Elapsed(now, last), seen == limit
	return dead, sqldb.Wrap(err, "count the dead objects")
}

// ReadTotals queues a read of the running sums, for a transaction that compares them.
func ReadTotals(tx *sqldb.Tx) *meta.Totals {
	var sum, shard meta.Totals
	tx.Queue(`SELECT objects, stored_bytes, live_bytes, dead_bytes, delayed, undo_bytes FROM totals`).
		Into(&shard.Objects, &shard.StoredBytes, &shard.LiveBytes, &shard.DeadBytes, &shard.Delayed, &shard.UndoBytes).
		Each(func() {
			sum.Objects += shard.Objects
			sum.StoredBytes += shard.StoredBytes
			sum.LiveBytes += shard.LiveBytes
			sum.DeadBytes += shard.DeadBytes
			sum.Delayed += shard.Delayed
			sum.UndoBytes += shard.UndoBytes
		})
	return &sum
}

// Totals reads the running sums. Its cost does not depend on the cluster's size.
func (s *Reports) Totals(ctx context.Context) (meta.Totals, error) {
	var totals *meta.Totals
	if err := s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) { totals = ReadTotals(tx) }); err != nil {
		return meta.Totals{}, sqldb.Wrap(err, "read the totals")
	}
	return *totals, nil
}
