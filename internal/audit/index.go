package audit

import (
	"context"
	"iter"
	"math"
	"time"

	"github.com/ebbstream/ebb/internal/events"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// Index is the control plane as an audit reads it. It is safe for concurrent use.
//
// Its scans go through a table in key order, a page at a time. Each
// page is a snapshot of its own that locks nothing, and no transaction is open
// while the caller has one. A scan sees once each row that exists all through it.
type Index struct {
	db      *sqldb.DB
	cluster meta.ClusterID
}

// NewIndex returns the index of the cluster in db.
func NewIndex(db *sqldb.DB, cluster meta.ClusterID) *Index { return &Index{db, cluster} }

// pages scans a table. query selects, into row, up to limit rows that follow row.
func pages[Row any](ctx context.Context, db *sqldb.DB, what string, row Row, limit int, query func(tx *sqldb.Tx, row *Row) *sqldb.Statement) iter.Seq2[[]Row, error] {
	return func(yield func([]Row, error) bool) {
		for row := row; ; {
			var page []Row
			err := db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
				query(tx, &row).Each(func() { page = append(page, row) })
			})
			if !yield(page, sqldb.Wrap(err, "scan "+what)) || err != nil || len(page) < limit {
				return
			}
		}
	}
}

// objectRow is an object as the control plane knows it.
type objectRow struct {
	meta.ObjectName
	Size        int32 // 0 unless it was committed
	Refs        int32 // never rises once it was
	LeasedUntil int64 // by the last rewrite that read it or wrote it
}

const selectObjects = `SELECT id, nonce, size, refs, leased_until FROM objects`

func (o *objectRow) from(statement *sqldb.Statement) *sqldb.Statement {
	return statement.Into(&o.ID, &o.Nonce, &o.Size, &o.Refs, &o.LeasedUntil)
}

// scanObjects yields the objects with an id above after.
func (s *Index) scanObjects(ctx context.Context, after meta.ObjectID, limit int) iter.Seq2[[]objectRow, error] {
	return pages(ctx, s.db, "objects", objectRow{ObjectName: meta.ObjectName{ID: after}}, limit, func(tx *sqldb.Tx, o *objectRow) *sqldb.Statement {
		return o.from(tx.Queue(selectObjects+` WHERE id > $1 ORDER BY id LIMIT $2`, o.ID, limit))
	})
}

// findObjects reads the rows of those objects that have one.
func (s *Index) findObjects(ctx context.Context, ids []meta.ObjectID) (map[meta.ObjectName]objectRow, error) {
	found := make(map[meta.ObjectName]objectRow, len(ids))
	err := s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		var o objectRow
		o.from(tx.Queue(selectObjects+` WHERE id IN $1`, sqldb.Ints(ids))).Each(func() { found[o.ObjectName] = o })
	})
	return found, sqldb.Wrap(err, "look objects up")
}

// refTable is a table whose rows hold references to objects. An object's refs are
// the sum over the three. A reference can move from a delayed record to one of
// the other two. It moves no other way but in a swap.
type refTable int

const (
	extentRefs refTable = iota
	delayedRefs
	releaseRefs
)

// rowRefs are the references of one row.
type rowRefs struct {
	Object meta.ObjectID
	Refs   int32

	log meta.LogID
	key int64
}

// scanRefs yields the references that a table holds.
func (s *Index) scanRefs(ctx context.Context, table refTable, limit int) iter.Seq2[[]rowRefs, error] {
	return pages(ctx, s.db, "references", rowRefs{Refs: 1, key: math.MinInt64}, limit, func(tx *sqldb.Tx, r *rowRefs) *sqldb.Statement {
		switch table {
		case extentRefs:
			return tx.Queue(`
				SELECT log_id, last_offset, object_id FROM extents WHERE (log_id, last_offset) > ($1, $2)
				ORDER BY log_id, last_offset LIMIT $3`, r.log, r.key, limit).Into(&r.log, &r.key, &r.Object)
		case delayedRefs:
			return tx.Queue(`SELECT id, object_id FROM delayed WHERE id > $1 ORDER BY id LIMIT $2`, r.key, limit).Into(&r.key, &r.Object)
		default:
			return tx.Queue(`SELECT id, object_id, refs FROM releases WHERE id > $1 ORDER BY id LIMIT $2`, r.key, limit).Into(&r.key, &r.Object, &r.Refs)
		}
	})
}

func (s *Index) clock(ctx context.Context) (now int64, err error) {
	err = s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) { tx.Queue(`SELECT now_ms()`).Into(&now) })
	return now, sqldb.Wrap(err, "read the clock")
}

// trustedTime reads the database's clock, and fails if the broker's is far from it.
func (s *Index) trustedTime(ctx context.Context) (time.Time, error) {
	now, err := s.clock(ctx)
	if err != nil {
		return time.Time{}, err
	}
	return time.UnixMilli(now), meta.CheckClock(time.UnixMilli(now), time.Now())
}

// queueUnknown queues objects that have no row for the cleaner, and returns those that it
// queued. It skips one whose id is another object's or is yet to be given out, as happens
// after a restore: that row would conflict with a writer's.
func (s *Index) queueUnknown(ctx context.Context, names []meta.ObjectName) (map[meta.ObjectName]bool, error) {
	rows := sqldb.NewTable("id, nonce")
	for _, name := range names {
		rows.Add(name.ID, name.Nonce)
	}
	queued := make(map[meta.ObjectName]bool, len(names))
	err := s.db.Do(ctx, sqldb.Write, func(tx *sqldb.Tx) error {
		var next meta.ObjectID // taking an id is the one way to learn it on both engines
		tx.Queue(`INSERT INTO objects (nonce, state, delete_after) VALUES (0, 'reserved', 0) RETURNING id`).Into(&next)
		if err := tx.Send(); err != nil {
			return err
		}
		var (
			name    meta.ObjectName
			changes []events.Change
		)
		tx.Queue(`DELETE FROM objects WHERE id = $1`, next)
		tx.Queue(`
			INSERT INTO objects (id, nonce, state, delete_after)
			SELECT id, nonce, 'requeued', now_ms() FROM $1 AS v WHERE id <= $2 ORDER BY id
			ON CONFLICT (id) DO NOTHING RETURNING id, nonce`, rows, next).
			Into(&name.ID, &name.Nonce).Each(func() {
			queued[name], changes = true, append(changes, events.Change{Action: events.ObjectDelete, Subject: s.cluster.KeyOf(name)})
		})
		err := tx.Send()
		events.Record(tx, changes...)
		return err
	})
	if err != nil {
		return nil, sqldb.Wrap(err, "queue unknown objects")
	}
	return queued, nil
}
