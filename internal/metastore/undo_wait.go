package metastore

import (
	"cmp"
	"context"
	"maps"
	"math/bits"
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
	"github.com/ebbstream/ebb/internal/sqldb"
)

const (
	// trimsPerWait is the least number of parts into which a wait is divided. Trims in one part share a row.
	trimsPerWait = 16
	// waitsPerStep bounds the logs that one transaction locks to end their waits.
	waitsPerStep = 250
)

// undoHolds are rows of that table.
type undoHolds map[meta.Policy]int64

func (h undoHolds) read(statement *sqldb.Statement) {
	var (
		policy meta.Policy
		endsAt int64
	)
	statement.Into(&policy.Topic, &policy.Prefix, &endsAt).Each(func() { h[policy] = endsAt })
}

// readHolds queues a read of those that can bear on a policy or its topic.
func readHolds(tx *sqldb.Tx, topic meta.TopicID) undoHolds {
	holds := undoHolds{}
	holds.read(tx.Queue(`SELECT topic_id, prefix, ends_at FROM undo_holds WHERE topic_id IN (0, $1)`, topic))
	return holds
}

// readLogHolds is readHolds for the topics of some logs.
func readLogHolds(tx *sqldb.Tx, logs []meta.LogID) undoHolds {
	holds := undoHolds{}
	holds.read(tx.Queue(`
		SELECT topic_id, prefix, ends_at FROM undo_holds
		WHERE topic_id IN (SELECT topic_id FROM logs WHERE id IN $1 UNION ALL SELECT 0) AND ends_at > now_ms()`, sqldb.Ints(logs)))
	return holds
}

// waitEnd is until when a topic's records can be brought back if they are deleted now. A hold counts
// up to the policy that decides the topic's retention.undo.ms, which is undoMs.
func (h undoHolds) waitEnd(policies policySet, topic meta.TopicID, name string, undoMs, now int64) int64 {
	end := now + undoMs
	decides := func(policy meta.Policy) bool {
		_, set := policies[policy][settings.UndoMsKey]
		end = max(end, h[policy])
		return set
	}
	if len(h) == 0 || topic != 0 && decides(meta.Policy{Topic: topic}) {
		return end
	}
	for length := len(name); length >= 0 && !decides(meta.Policy{Prefix: name[:length]}); {
		length--
	}
	return end
}

// holdWait keeps a change of a policy from ending a wait sooner than it would have ended.
func holdWait(tx *sqldb.Tx, policy meta.Policy, before, after int64) {
	if after < before {
		tx.Queue(`DELETE FROM undo_holds WHERE ends_at <= now_ms()`)
		tx.Queue(`
			INSERT INTO undo_holds (topic_id, prefix, ends_at) VALUES ($1, $2, $3)
			ON CONFLICT (topic_id, prefix) DO UPDATE SET ends_at = excluded.ends_at`, policy.Topic, policy.Prefix, before)
	}
}

// removals hands the offsets that starts move past to the purger, at once or after a wait.
type removals struct {
	purges, waits *sqldb.Table
	undoBytes     int64
}

func newRemovals() *removals {
	return &removals{
		purges: sqldb.NewTable("log_id, from_offset, to_offset, erase_by"),
		waits:  sqldb.NewTable("log_id, ends_at, from_offset, to_offset, bytes, erase_by"),
	}
}

// moveStart raises the start of a locked log past so many bytes. The caller stores the log's row.
func (r *removals) moveStart(log *logRow, to, bytes, now, waitEnd, eraseMs int64) {
	if waitEnd <= now { // and so has every earlier wait ended
		r.purge(log, to, now, meta.Deadline(now, eraseMs))
		log.start, log.undoFrom = to, never
		return
	}
	part := int64(1) << max(bits.Len64(uint64(waitEnd-now)/trimsPerWait)-1, 0)
	waitEnd = (waitEnd + part - 1) / part * part
	r.waits.Add(log.id, waitEnd, log.start, to, bytes, meta.Deadline(waitEnd, eraseMs))
	r.undoBytes += bytes
	log.start, log.undoFrom = to, log.storedFrom()
}

func (r *removals) purge(log *logRow, to, unreadableAt, eraseBy int64) {
	r.purges.Add(log.id, log.storedFrom(), to, eraseBy)
	log.undoFrom, log.unreadableAt = to, max(log.unreadableAt, unreadableAt)
}

// write takes the last lock of its transaction.
func (r *removals) write(tx *sqldb.Tx) {
	tx.Queue(`INSERT INTO purges (log_id, from_offset, to_offset, erase_by) SELECT * FROM $1 AS v`, r.purges)
	tx.Queue(`
		INSERT INTO undo_trims AS u (log_id, ends_at, from_offset, to_offset, bytes, erase_by) SELECT * FROM $1 AS v WHERE true
		ON CONFLICT (log_id, ends_at) DO UPDATE SET to_offset = excluded.to_offset, bytes = u.bytes + excluded.bytes`, r.waits)
	addTotals(tx, meta.Totals{UndoBytes: r.undoBytes})
}

// anyWaitEnded is true if the time of a row in undo_trims or undo_topics has come.
const anyWaitEnded = `EXISTS (SELECT 1 FROM undo_trims WHERE ends_at <= now_ms()) OR EXISTS (SELECT 1 FROM undo_topics WHERE ends_at <= now_ms())`

// EndWaits gives up all that can be brought back, as after a restore it may have lost its objects.
func (s *Undo) EndWaits(ctx context.Context) error {
	err := sqldb.Wrap(s.db.Once(ctx, sqldb.Write, func(tx *sqldb.Tx) { tx.Queue(`DELETE FROM undo_holds`) }), "end the waits for an undo")
	for more := true; more && err == nil; {
		more, err = s.endWaits(ctx, true)
	}
	return err
}

// endWaits hands a topic and some trims to the purger, of those whose time has come or of all.
// It takes a transaction for each.
func (s *shared) endWaits(ctx context.Context, all bool) (more bool, err error) {
	for _, end := range []func(tx *sqldb.Tx, now, cutoff int64) (bool, error){endTrimWaits, endTopicWait} {
		err := s.db.Do(ctx, sqldb.Write, func(tx *sqldb.Tx) error {
			var now int64
			readClock(tx, &now)
			err, cutoff := tx.Send(), never
			if err == nil && !all {
				err, cutoff = s.checkClock(now), now
			}
			if err != nil {
				return err
			}
			found, err := end(tx, now, cutoff)
			more = more || found
			return err
		})
		if err != nil {
			return false, sqldb.Wrap(err, "end the waits for an undo")
		}
	}
	return more, nil
}

// endedTrim is a row of undo_trims.
type endedTrim struct {
	log                        meta.LogID
	endsAt, to, bytes, eraseBy int64
}

func endTrimWaits(tx *sqldb.Tx, now, cutoff int64) (found bool, err error) {
	var (
		ids  []meta.LogID
		rows []endedTrim
		row  endedTrim
	)
	tx.Queue(`SELECT log_id FROM undo_trims WHERE ends_at <= $1 ORDER BY ends_at LIMIT $2`, cutoff, waitsPerStep).
		Into(&row.log).Each(func() { ids = append(ids, row.log) })
	if err := tx.Send(); err != nil || len(ids) == 0 {
		return false, err
	}
	tx.LockShared(catalogLock)
	logs, existing, policies := lockStoredLogsSkipLocked(tx, ids...), readStoredLogs(tx, ids...), readStoredLogPolicies(tx, ids)
	if err := tx.Send(); err != nil {
		return false, err
	}
	ids = slices.DeleteFunc(ids, func(id meta.LogID) bool { return logs[id] == nil && existing[id] != nil })
	tx.Queue(`
		DELETE FROM undo_trims WHERE row_key(log_id, ends_at) IN (
			SELECT row_key(log_id, ends_at) FROM undo_trims WHERE log_id IN $1 AND ends_at <= $2 FOR UPDATE SKIP LOCKED)
		RETURNING log_id, ends_at, to_offset, bytes, erase_by`, sqldb.Ints(ids), cutoff).
		Into(&row.log, &row.endsAt, &row.to, &row.bytes, &row.eraseBy).Each(func() { rows = append(rows, row) })
	if err := tx.Send(); err != nil {
		return false, err
	}

	removed, limits := newRemovals(), policies.limits()
	slices.SortFunc(rows, func(a, b endedTrim) int { return cmp.Compare(a.to, b.to) })
	for _, row := range rows {
		removed.undoBytes -= row.bytes
		if log, at := logs[row.log], min(row.endsAt, now); log != nil && row.to > log.undoFrom {
			removed.purge(log, row.to, at, min(row.eraseBy, meta.Deadline(at, limits[log.topic].eraseMs)))
		}
	}
	changed := sqldb.NewTable("id, undo_from, unreadable_at")
	for log := range maps.Values(logs) {
		changed.Add(log.id, log.undoFromOrNever(), log.unreadableAt)
	}
	tx.Queue(`UPDATE logs SET undo_from = v.undo_from, unreadable_at = v.unreadable_at FROM $1 AS v WHERE logs.id == v.id`, changed)
	removed.write(tx)
	return len(rows) > 0, nil
}

func endTopicWait(tx *sqldb.Tx, now, cutoff int64) (found bool, err error) {
	var t waitingTopic
	first := tx.Queue(`SELECT id FROM undo_topics WHERE ends_at <= $1 ORDER BY ends_at LIMIT 1`, cutoff).Into(&t.id)
	if err := tx.Send(); err != nil || first.Rows() == 0 {
		return false, err
	}
	tx.Lock(catalogLock)
	taken := t.scan(tx.Queue(`DELETE FROM undo_topics WHERE id = $1 RETURNING `+waitingTopicColumns, t.id))
	policies := readPolicies(tx, []meta.TopicID{t.id})
	if err := tx.Send(); err != nil || taken.Rows() == 0 {
		return err == nil, err
	}
	tx.Queue(`UPDATE cluster SET undo_partitions = undo_partitions - $1`, t.partitions)
	lockTopicLogs(tx, t.id)
	purgeTopic(tx, t.id, min(t.eraseBy, meta.Deadline(min(t.endsAt, now), policies.layers(t.id, t.name).Values().EraseMs)))
	addTotals(tx, meta.Totals{UndoBytes: -t.bytes})
	return true, nil
}
