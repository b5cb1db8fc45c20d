package metastore

import (
	"cmp"
	"context"
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/schema"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/jobs/delivery"
)

// Deliver implements [delivery.Store]. No data moves: a due row becomes an
// extent, or joins the one before it if the two are neighbours in their object.
func (s *Delayed) Deliver(ctx context.Context, limit int) (delivery.Delivered, error) {
	var d deliverer
	err := s.db.Do(ctx, sqldb.Write, func(tx *sqldb.Tx) error {
		if err := d.tryLock(tx, limit); err != nil || len(d.ids) == 0 {
			return err
		}
		if err := s.checkClock(d.now); err != nil {
			return err
		}
		s.testHook("delivery searched")
		d.logs = lockStoredLogsSkipLocked(tx, d.logIDs...)
		rows := scanDelayed(tx.Queue(selectDelayed+` WHERE id IN $1`, sqldb.Ints(d.ids)))
		readClock(tx, &d.now)
		if err := tx.Send(); err != nil {
			return err
		}
		s.testHook("delivery locked")
		d.deliver(tx, *rows)
		return nil
	})
	if err != nil {
		return delivery.Delivered{}, err
	}
	return d.result, nil
}

// deliverer is the state of one call to Deliver.
type deliverer struct {
	appender
	ids    []int64      // the head of the queue
	logIDs []meta.LogID // theirs
	result delivery.Delivered
}

// tryLock reads the head of the queue, and keeps it if there is no other deliverer.
// It is a prefix of each log's due rows, so delivering it keeps their order.
func (d *deliverer) tryLock(tx *sqldb.Tx, limit int) error {
	var (
		claimed bool
		id, due int64
		log     meta.LogID
	)
	tx.TryLock(sqldb.Lock{Class: schema.DeliveryLocks}, &claimed)
	readClock(tx, &d.now)
	tx.Queue(`SELECT CAST(coalesce(sum(delayed), 0) AS bigint) FROM totals`).Into(&d.result.Pending)
	tx.Queue(`
		SELECT id, log_id, due_at FROM delayed
		WHERE due_at <= now_ms() AND (SELECT `+isStored+` FROM logs WHERE logs.id = log_id)
		ORDER BY due_at, id LIMIT $1`, limit+1).
		Into(&id, &log, &due).
		Each(func() {
			if d.result.More = len(d.ids) == limit; !d.result.More {
				d.ids, d.logIDs = append(d.ids, id), append(d.logIDs, log)
				d.result.Lag = max(d.result.Lag, meta.Elapsed(due, d.now))
			}
		})
	err := tx.Send()
	if !claimed {
		d.ids, d.result.More = nil, false
	}
	return err
}

// deliver appends the rows that are still due and whose logs it holds.
func (d *deliverer) deliver(tx *sqldb.Tx, rows []delayedRow) {
	slices.SortFunc(rows, func(a, b delayedRow) int { return cmp.Or(cmp.Compare(a.dueAt, b.dueAt), cmp.Compare(a.id, b.id)) })
	var delivered []int64
	spare, listed := releases{}, manifests{}
	for _, row := range rows {
		if log := d.logs[row.log]; log != nil && row.dueAt <= d.now {
			log.delayed--
			d.extend(log, row.storedBatch)
			delivered = append(delivered, row.id)
			spare.add(row.object.ID, release{refs: 1, delivered: true})
			listed.add(row.object.ID, manifestEntry{log: log.id, lastOffset: log.end - 1, records: 1, delayedID: row.id})
		}
	}
	for _, e := range d.extents {
		spare.add(e.Object.ID, release{refs: -1})
	}
	tx.Queue(`DELETE FROM delayed WHERE id IN $1`, sqldb.Ints(delivered))
	d.write(tx)
	listed.insert(tx)
	spare.insert(tx) // even of no reference, so that the merger hears of the new extents
	addTotals(tx, meta.Totals{Delayed: -int64(len(delivered))})

	d.result.Records = len(delivered)
	d.result.Pending -= int64(len(delivered))
	d.result.More = d.result.More || len(delivered) < len(d.ids)
}
