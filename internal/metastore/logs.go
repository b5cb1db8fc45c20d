package metastore

import (
	"context"
	"fmt"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// Logs finds records in partitions, and moves a partition's start on request.
type Logs struct{ *shared }

// logRow is a row of logs that is not deleted.
type logRow struct {
	id                         meta.LogID
	topic                      meta.TopicID
	createdAt                  int64
	start, end                 int64
	startPosition, endPosition int64
	appendedAt                 int64
	dueAt, notBefore           int64 // for a trim
	duePosition                int64
	delayed                    int64
	unreadableAt               int64
	compactedTo, version       int64
	openFrom, abortedTo        int64
	controlsFrom, controlsTo   int64
}

func (l *logRow) empty() bool { return l.start == l.end }

// isCompacted reports whether it has offsets that compaction may have left without a record. Its
// start position is then no extent's, but lies below its end by the bytes that it has left.
func (l *logRow) isCompacted() bool { return l.compactedTo > l.start }

func (l *logRow) bounds() meta.Bounds {
	b := meta.Bounds{Start: l.start, End: l.end, Bytes: l.endPosition - l.startPosition, Unstable: l.end - l.stable()}
	if l.controlsTo == l.end {
		b.Controls = l.end - max(l.controlsFrom, l.start)
	}
	return b
}

func (l *logRow) stable() int64 { return min(max(l.openFrom, l.start), l.end) }

// throttled reports whether only the retention interval keeps the log from being due.
func (l *logRow) throttled() bool { return l.dueAt == l.notBefore }

// markDue makes the log due as soon as the retention interval allows.
func (l *logRow) markDue(now int64) { l.dueAt = min(l.dueAt, max(now, l.notBefore)) }

const selectLogs = `
	SELECT id, topic_id, created_at, start_offset, end_offset, start_position, end_position,
	       appended_at, due_at, not_before, due_position, delayed, unreadable_at, compacted_to, compaction_version,
	       open_from, aborted_to, controls_from, controls_to
	FROM logs WHERE id IN $1 AND NOT deleted`

// readLogs queues a read of the logs that are not deleted. One of an internal topic has no
// row, and reads as empty.
func readLogs(tx *sqldb.Tx, ids ...meta.LogID) map[meta.LogID]*logRow {
	logs := scanLogs(tx.Queue(selectLogs, sqldb.Ints(ids)))
	for _, id := range ids {
		if meta.IsInternalLog(id) {
			logs[id] = &logRow{id: id}
		}
	}
	return logs
}

// lockLogs reads and locks the stored logs that are not deleted. The rows are the latest; what else
// depends on them must be read by a later statement.
func lockLogs(tx *sqldb.Tx, ids ...meta.LogID) map[meta.LogID]*logRow {
	return scanLogs(tx.Queue(selectLogs+` ORDER BY id FOR UPDATE`, sqldb.Ints(ids)))
}

// lockLogsSkipLocked is lockLogs for housekeeping. It waits for the first log, so that
// it always makes progress, and skips those of the rest that are locked, so that
// it never keeps a producer from one log while it waits for another.
func lockLogsSkipLocked(tx *sqldb.Tx, ids ...meta.LogID) map[meta.LogID]*logRow {
	lockLogs(tx, ids[:min(len(ids), 1)]...)
	return scanLogs(tx.Queue(selectLogs+` FOR UPDATE SKIP LOCKED`, sqldb.Ints(ids)))
}

func scanLogs(statement *sqldb.Statement) map[meta.LogID]*logRow {
	logs := make(map[meta.LogID]*logRow)
	var l logRow
	statement.Into(&l.id, &l.topic, &l.createdAt, &l.start, &l.end, &l.startPosition, &l.endPosition,
		&l.appendedAt, &l.dueAt, &l.notBefore, &l.duePosition, &l.delayed, &l.unreadableAt, &l.compactedTo, &l.version,
		&l.openFrom, &l.abortedTo, &l.controlsFrom, &l.controlsTo).
		Each(func() { logs[l.id] = new(l) })
	return logs
}

// Bounds reads the bounds of logs. A deleted log is left out.
func (s *Logs) Bounds(ctx context.Context, ids []meta.LogID) (map[meta.LogID]meta.Bounds, error) {
	var logs map[meta.LogID]*logRow
	if err := s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) { logs = readLogs(tx, ids...) }); err != nil {
		return nil, sqldb.Wrap(err, "read the bounds of logs")
	}
	bounds := make(map[meta.LogID]meta.Bounds, len(logs))
	for id, log := range logs {
		bounds[id] = log.bounds()
	}
	return bounds, nil
}

// DeleteRecords moves a log's start up to before, or to its end if before is
// -1, and returns the start (KIP-107).
func (s *Logs) DeleteRecords(ctx context.Context, id meta.LogID, before int64) (start int64, err error) {
	return s.moveStart(ctx, id, before, false)
}

// Discard is [Logs.DeleteRecords] for records that are lost, whatever the policy.
func (s *Logs) Discard(ctx context.Context, id meta.LogID, before int64) (start int64, err error) {
	return s.moveStart(ctx, id, before, true)
}

func (s *Logs) moveStart(ctx context.Context, id meta.LogID, before int64, lost bool) (start int64, err error) {
	err = s.db.Do(ctx, sqldb.Write, func(tx *sqldb.Tx) error {
		tx.LockShared(catalogLock)
		policies := readLogPolicies(tx, []meta.LogID{id})
		logs := lockLogs(tx, id)
		var position, now int64
		readClock(tx, &now)
		tx.Queue(`
			SELECT end_position - size - removed FROM extents WHERE log_id = $1 AND last_offset >= $2
			ORDER BY last_offset LIMIT 1`, id, before).Into(&position)
		if err := tx.Send(); err != nil {
			return err
		}

		log := logs[id]
		switch {
		case log == nil:
			return meta.ErrUnknownLog
		case !lost && policies.limits()[log.topic].compactOnly:
			return meta.ErrCompactOnly
		case before < -1 || before > log.end:
			return fmt.Errorf("%w: got %d, and the partition ends at %d", meta.ErrOffsetOutOfRange, before, log.end)
		case before == -1 || before == log.end:
			before, position = log.end, log.endPosition
		}
		if start = max(before, log.start); start > log.start {
			tx.Queue(`INSERT INTO purges (log_id, from_offset, to_offset, erase_by) VALUES ($1, $2, $3, $4)`,
				id, log.start, start, meta.Deadline(now, policies.limits()[log.topic].eraseMs))
			tx.Queue(`UPDATE logs SET start_offset = $2, start_position = $3, unreadable_at = $4 WHERE id = $1`, id, start, position, now)
			if start < log.compactedTo {
				countBytes(tx, id)
			}
		}
		return nil
	})
	return start, err
}
