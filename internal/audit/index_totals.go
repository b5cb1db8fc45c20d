package audit

import (
	"context"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/reports"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// maxWrongCounters bounds the logs that one recount returns.
const maxWrongCounters = 1000

// recount compares the running sums with the rows that they sum up.
type recount struct {
	Stored, Counted meta.Totals
	// A table with too many rows is skipped, and its part of Counted is then meaningless.
	SkippedObjects, SkippedExtents, SkippedDelayed, SkippedWaits bool
	Logs                                                         []wrongCounter
}

// wrongCounter is a log whose count of delayed records is not that of their rows.
type wrongCounter struct {
	Topic           string
	Partition       int32
	Stored, Counted int64
}

// recount sums up the tables that have at most limit rows. The sums hold only
// within one snapshot, so limit is what keeps the transaction short.
func (s *Index) recount(ctx context.Context, limit int) (recount, error) {
	var r recount
	err := s.db.Do(ctx, sqldb.Read, func(tx *sqldb.Tx) error {
		var (
			c                                     = &r.Counted
			objects, extents, waits, delayedBytes int64
		)
		stored := reports.ReadTotals(tx)
		tx.Queue(`
			SELECT count(*), count(nullif(size, 0)), coalesce(sum(size), 0), coalesce(sum(CASE WHEN refs = 0 THEN size END), 0)
			FROM (SELECT size, refs FROM objects LIMIT $1) AS o`, limit+1).Into(&objects, &c.Objects, &c.StoredBytes, &c.DeadBytes)
		tx.Queue(`SELECT count(*), coalesce(sum(size), 0) FROM (SELECT size FROM extents LIMIT $1) AS e`, limit+1).Into(&extents, &c.LiveBytes)
		tx.Queue(`SELECT count(*), coalesce(sum(size), 0) FROM (SELECT size FROM delayed LIMIT $1) AS d`, limit+1).Into(&c.Delayed, &delayedBytes)
		tx.Queue(`
			SELECT count(*), CAST(coalesce(sum(bytes), 0) AS bigint)
			FROM (SELECT bytes FROM undo_trims UNION ALL SELECT bytes FROM undo_topics LIMIT $1) AS u`, limit+1).Into(&waits, &c.UndoBytes)
		if err := tx.Send(); err != nil {
			return err
		}

		r.SkippedWaits = waits > int64(limit)
		r.Stored, c.LiveBytes = *stored, c.LiveBytes+delayedBytes
		r.SkippedObjects, r.SkippedExtents, r.SkippedDelayed = objects > int64(limit), extents > int64(limit), c.Delayed > int64(limit)
		if !r.SkippedDelayed {
			r.findWrongCounters(tx)
		}
		return nil
	})
	return r, sqldb.Wrap(err, "recount the totals")
}

// findWrongCounters leaves deleted logs out: the purger does not keep their counters.
func (r *recount) findWrongCounters(tx *sqldb.Tx) {
	var w wrongCounter
	tx.Queue(`
		SELECT t.name, l.partition_index, l.delayed, c.counted
		FROM (
			SELECT id, sum(counted) AS counted FROM (
				SELECT log_id AS id, 1 AS counted FROM delayed UNION ALL SELECT id, 0 FROM logs WHERE delayed <> 0) AS u
			GROUP BY id) AS c
		CROSS JOIN logs AS l CROSS JOIN topics AS t
		WHERE l.id == c.id AND t.id == l.topic_id AND l.delayed <> c.counted LIMIT $1`, maxWrongCounters).
		Into(&w.Topic, &w.Partition, &w.Stored, &w.Counted).Each(func() { r.Logs = append(r.Logs, w) })
}
