package metastore

import (
	"context"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// Delayed stores the records that wait for their time, and delivers them.
type Delayed struct{ *shared }

// dueAt never gives a time in the past, which would jump the queue and count as lag.
func dueAt(d meta.Due, now int64) int64 { return max(d.At, plus(now, d.AfterMs)) }

// Clock reads the clock by which records fall due, in Unix ms.
func (s *Delayed) Clock(ctx context.Context) (now int64, err error) {
	err = s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) { readClock(tx, &now) })
	return now, sqldb.Wrap(err, "read the clock")
}

// delayedRow is a row of delayed. Whoever changes one holds the row of its log,
// unless that is deleted: then it is the purger's.
type delayedRow struct {
	storedBatch
	id                int64
	log               meta.LogID
	topic             meta.TopicID
	dueAt, producedAt int64
	keyHash           int64
}

const delayedColumns = `log_id, topic_id, due_at, produced_at, key_hash, object_id, object_position, size, record_time, log_append_time`

func insertDelayed(tx *sqldb.Tx, delayed []delayedRow) {
	rows := sqldb.NewTable(delayedColumns + " boolean")
	for _, r := range delayed {
		rows.Add(r.log, r.topic, r.dueAt, r.producedAt, r.keyHash, r.object.ID, r.position, r.size, r.maxTime, r.logAppendTime)
	}
	tx.Queue(`INSERT INTO delayed (`+delayedColumns+`) SELECT * FROM $1 AS v`, rows)
}

const selectDelayed = `SELECT id, ` + delayedColumns + ` FROM delayed`

// scanDelayed collects the rows of a selectDelayed statement. Their objects have no key.
func scanDelayed(statement *sqldb.Statement) *[]delayedRow {
	var rows []delayedRow
	r := delayedRow{storedBatch: storedBatch{records: 1}}
	statement.Into(&r.id, &r.log, &r.topic, &r.dueAt, &r.producedAt, &r.keyHash,
		&r.object.ID, &r.position, &r.size, &r.maxTime, &r.logAppendTime).Each(func() { rows = append(rows, r) })
	return &rows
}

// refCounts counts references by object.
type refCounts map[meta.ObjectID]int

// queueRelease leaves references for the purger to take off their objects.
func queueRelease(tx *sqldb.Tx, refs refCounts) {
	rows := sqldb.NewTable("object_id, refs")
	for object, count := range refs {
		if count > 0 {
			rows.Add(object, count)
		}
	}
	tx.Queue(`INSERT INTO releases (object_id, refs) SELECT * FROM $1 AS v`, rows)
}
