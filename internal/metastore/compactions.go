package metastore

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// logsPerCompactionCheck share the round trips that tell which of them are due.
const logsPerCompactionCheck = 50

// Compactions is the index as the compactor uses it:
//
//	Lease ─► for each step: Source ─► NewVersion ─► Advance ─► EndLease
//
// Retention queues a compacted log whenever it has grown or its policy has changed, so a
// commit does nothing for compaction, and an idle log costs nothing.
type Compactions struct{ *shared }

// queueCompactions has the compactor check some locked logs.
func queueCompactions(tx *sqldb.Tx, logs []meta.LogID) {
	tx.Queue(`
		INSERT INTO compactions (log_id, due_at) SELECT item, now_ms() FROM $1 AS v WHERE true
		ON CONFLICT (log_id) DO UPDATE SET due_at = least(compactions.due_at, now_ms()), changes = compactions.changes + 1`,
		sqldb.Ints(logs))
}

// compactionRow is a log with its row in compactions, if it has one.
type compactionRow struct {
	meta.CompactionStatus
	log     meta.LogID
	exists  bool // the log
	dueAt   int64
	changes int64 // of the row, to tell whether it is still as it was read
}

// Lease checks the logs at the head of the queue, and leases the first that is due for a pass.
// It puts off those that are not. It takes two transactions.
func (s *Compactions) Lease(ctx context.Context, duration time.Duration) (backlog meta.CompactionBacklog, err error) {
	var rows []*compactionRow
	err = s.db.Do(ctx, sqldb.Read, func(tx *sqldb.Tx) (err error) {
		var (
			ids []meta.LogID
			id  meta.LogID
		)
		tx.Queue(`SELECT count(*) FROM compactions WHERE failure <> ''`).Into(&backlog.Blocked)
		// Until the backfill ends, an extent may lack its manifest.
		tx.Queue(`
			SELECT log_id FROM compactions WHERE due_at <= now_ms() AND leased_until <= now_ms() AND NOT EXISTS (SELECT 1 FROM backfill)
			ORDER BY due_at LIMIT $1`, logsPerCompactionCheck).Into(&id).Each(func() { ids = append(ids, id) })
		if err := tx.Send(); err != nil || len(ids) == 0 {
			return err
		}
		rows, err = s.readCompactions(tx, ids)
		return err
	})
	if err == nil && len(rows) > 0 {
		backlog.Lag = meta.Elapsed(rows[0].dueAt, rows[0].Now)
		err = s.checkClock(rows[0].Now)
	}
	if err == nil && len(rows) > 0 {
		err = s.leaseFirstDue(ctx, rows, duration, &backlog)
	}
	return backlog, sqldb.Wrap(err, "look for a log to compact")
}

// leaseFirstDue waits for no row, as retention waits for these while it holds logs.
func (s *Compactions) leaseFirstDue(ctx context.Context, rows []*compactionRow, duration time.Duration, into *meta.CompactionBacklog) error {
	const unchanged = `compactions.log_id IN (
		SELECT c.log_id FROM $1 AS w CROSS JOIN compactions AS c
		WHERE c.log_id == w.log_id AND c.changes = w.changes FOR UPDATE OF c SKIP LOCKED)`
	later, gone, due := sqldb.NewTable("log_id, changes, due_at"), sqldb.NewTable("log_id, changes"), sqldb.NewTable("log_id, changes")
	var first *compactionRow
	for _, row := range rows {
		switch at, _ := row.NextPass(); {
		case !row.exists:
			gone.Add(row.log, row.changes)
		case at > row.Now:
			later.Add(row.log, row.changes, at)
		case first == nil:
			first = row
			due.Add(row.log, row.changes)
		}
	}
	var (
		until         int64
		putOff, taken *sqldb.Statement
	)
	err := s.db.Once(ctx, sqldb.Write, func(tx *sqldb.Tx) {
		tx.SkipSync()
		tx.Queue(`DELETE FROM compactions WHERE `+unchanged, gone)
		putOff = tx.Queue(`
			UPDATE compactions SET due_at = v.due_at, failure = CASE WHEN v.due_at = $2 THEN '' ELSE failure END
			FROM $1 AS v WHERE compactions.log_id == v.log_id AND `+unchanged, later, never)
		taken = tx.Queue(`
			UPDATE compactions SET leased_until = now_ms() + $2, changes = changes + 1 WHERE `+unchanged+` RETURNING leased_until`,
			due, duration.Milliseconds()).Into(&until)
	})
	if err != nil {
		return err
	}
	into.Checked = putOff.Rows() + taken.Rows()
	if taken.Rows() > 0 {
		into.Lease = &meta.CompactionLease{Log: first.log, State: first.BeginPass(), Until: until}
	}
	return nil
}

// readCompactions returns a row for each of the logs, in their order.
func (s *Compactions) readCompactions(tx *sqldb.Tx, ids []meta.LogID) ([]*compactionRow, error) {
	var (
		rows   = make([]*compactionRow, len(ids))
		byLog  = map[meta.LogID]*compactionRow{}
		stored compactionRow
		state  []byte
		now    int64
	)
	for i, id := range ids {
		rows[i] = &compactionRow{log: id}
		byLog[id] = rows[i]
	}
	readClock(tx, &now)
	logs, policies := readLogs(tx, ids...), readLogPolicies(tx, ids)
	tx.Queue(`SELECT log_id, due_at, changes, failure, failed_at, state FROM compactions WHERE log_id IN $1`, sqldb.Ints(ids)).
		Into(&stored.log, &stored.dueAt, &stored.changes, &stored.Failure, &stored.FailedAt, &state).Each(func() {
		row := byLog[stored.log]
		*row = stored
		if json.Unmarshal(state, &row.CompactionState) != nil { // it has none yet; to start over is always right
			row.CompactionState = meta.CompactionState{}
		}
	})
	if err := tx.Send(); err != nil {
		return nil, err
	}

	limits, searches := policies.limits(), map[*compactionRow]*search{}
	for _, row := range rows {
		row.Now, row.Delay = now, s.config.MergeDelay.Milliseconds()
		log := logs[row.log]
		if row.exists = log != nil; !row.exists {
			continue
		}
		row.Bounds, row.Policy, row.LastAppendAt = log.bounds(), limits[log.topic].compaction, log.appendedAt
		if dirtyFrom := max(row.CleanTo, log.start); row.Policy.Enable && dirtyFrom < log.end {
			searches[row] = newAgeSearch(log, dirtyFrom, row.MinAge(), now)
			searches[row].below = log.stable()
		}
	}
	return rows, measureDirty(tx, searches)
}

// newAgeSearch looks for the last extent from an offset on that has reached an age.
func newAgeSearch(log *logRow, from, ms, now int64) *search {
	s := newSearch(log, limits{ms: ms, bytes: settings.NoLimit}, now)
	s.low, s.countsBytes = from, false
	return s
}

func measureDirty(tx *sqldb.Tx, searches map[*compactionRow]*search) error {
	starts := map[*compactionRow]point{}
	for row, s := range searches {
		starts[row] = s.at(s.low)
	}
	firsts := probe(tx, slices.Collect(maps.Values(starts))...)
	if err := runSearches(tx, slices.Collect(maps.Values(searches))...); err != nil {
		return err
	}
	for row, s := range searches {
		first := firsts[starts[row]]
		// The part of the first extent that is dirty is a guess if the merger has joined it with a clean one.
		from := first.endPosition - min(first.size, meta.MaxExtentBytes)*(first.lastOffset+1-starts[row].offset)/(first.lastOffset+1-first.firstOffset)
		if first.firstOffset == starts[row].offset {
			from = first.endPosition - first.size
		}
		from = min(from, first.endPosition-1)
		row.FirstDirtyAt, row.DirtyBytes = first.appendedAt, s.log.endPosition-from
		row.HeldBack = first.lastOffset >= s.below
		if s.boundary != nil {
			row.CleanableTo, row.CleanableBytes = s.boundary.lastOffset+1, s.boundary.endPosition-from
		}
	}
	return nil
}

// Explain tells where the compaction of some logs stands. It takes several transactions, and
// fails with [meta.ErrUnknownTopic] if one is deleted.
func (s *Compactions) Explain(ctx context.Context, ids []meta.LogID) (all []meta.CompactionStatus, err error) {
	for ids := range slices.Chunk(ids, logsPerReport) {
		var rows []*compactionRow
		if err := s.db.Do(ctx, sqldb.Read, func(tx *sqldb.Tx) (err error) {
			rows, err = s.readCompactions(tx, ids)
			return err
		}); err != nil {
			return nil, sqldb.Wrap(err, "explain compaction")
		}
		for _, row := range rows {
			if !row.exists {
				return nil, meta.ErrUnknownTopic
			}
			all = append(all, row.CompactionStatus)
		}
	}
	return all, nil
}

// Summary returns how overdue the oldest log is that no broker is compacting, and up to limit of
// those that can't be compacted.
func (s *Compactions) Summary(ctx context.Context, limit int) (lag time.Duration, blocked []meta.BlockedLog, err error) {
	err = s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		var b meta.BlockedLog
		readCompactionLag(tx, &lag)
		tx.Queue(`
			SELECT t.name, l.partition_index, c.failure FROM compactions AS c CROSS JOIN logs AS l CROSS JOIN topics AS t
			WHERE c.failure <> '' AND l.id == c.log_id AND t.id == l.topic_id AND NOT l.deleted ORDER BY c.log_id LIMIT $1`, limit).
			Into(&b.Topic, &b.Partition, &b.Failure).Each(func() { blocked = append(blocked, b) })
	})
	return lag, blocked, sqldb.Wrap(err, "read the compactor's queue")
}

func readCompactionLag(tx *sqldb.Tx, lag *time.Duration) {
	var due, now int64
	tx.Queue(`SELECT due_at, now_ms() FROM compactions WHERE due_at <= now_ms() AND leased_until <= now_ms() ORDER BY due_at LIMIT 1`).
		Into(&due, &now).Each(func() { *lag = meta.Elapsed(due, now) })
}

// EndLease gives a log back, and leaves it due. With a failure it goes behind the others.
func (s *Compactions) EndLease(ctx context.Context, lease meta.CompactionLease, failure error) error {
	return sqldb.Wrap(s.db.Once(ctx, sqldb.Write, func(tx *sqldb.Tx) {
		tx.SkipSync()
		const ours = ` WHERE log_id = $1 AND leased_until = $2`
		if failure != nil {
			tx.Queue(`UPDATE compactions SET failure = $3, failed_at = now_ms(), due_at = now_ms()`+ours,
				lease.Log, lease.Until, fmt.Sprintf("%.500s", strings.ToValidUTF8(strings.ReplaceAll(failure.Error(), "\x00", ""), "")))
		}
		tx.Queue(`UPDATE compactions SET leased_until = least(leased_until, now_ms()), changes = changes + 1`+ours, lease.Log, lease.Until)
	}), "end the lease of a compaction")
}
