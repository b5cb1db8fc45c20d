package restore

import (
	"context"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// lastLease tells when the last of the brokers' leases runs out, and how long that
// is from now. A copy of the database holds the leases that were live when it was
// taken: only a lease that is renewed belongs to a running broker.
func lastLease(ctx context.Context, db *sqldb.DB) (end time.Time, left time.Duration, err error) {
	var last, now int64
	err = db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		tx.Queue(`SELECT coalesce(max(expires_at), 0), now_ms() FROM brokers`).Into(&last, &now)
	})
	return time.UnixMilli(last), meta.Elapsed(now, last), sqldb.Wrap(err, "read the brokers' leases")
}

// uploadedObjects tells which of the objects have a row that is more than a
// reservation. In a copy of the database, a reservation says nothing of whether
// the object was committed afterwards.
func uploadedObjects(ctx context.Context, db *sqldb.DB, ids []meta.ObjectID) (map[meta.ObjectName]bool, error) {
	uploaded := make(map[meta.ObjectName]bool, len(ids))
	err := db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		var name meta.ObjectName
		tx.Queue(`SELECT id, nonce FROM objects WHERE id IN $1 AND state <> 'reserved'`, sqldb.Ints(ids)).
			Into(&name.ID, &name.Nonce).Each(func() { uploaded[name] = true })
	})
	return uploaded, sqldb.Wrap(err, "look objects up")
}

// swappingObjects are the merged objects whose swaps were under way at the backup. They have
// rows, and copies that the index does not know.
func swappingObjects(ctx context.Context, db *sqldb.DB) (map[meta.ObjectID]bool, error) {
	swapping := map[meta.ObjectID]bool{}
	err := db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		var id meta.ObjectID
		tx.Queue(`SELECT object_id FROM releases WHERE held_until > 0`).Into(&id).Each(func() { swapping[id] = true })
	})
	return swapping, sqldb.Wrap(err, "look for unfinished swaps")
}

// countUndoable counts the topics that have something to bring back.
func countUndoable(ctx context.Context, db *sqldb.DB) (topics int64, err error) {
	err = db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		tx.Queue(`
			SELECT count(*) FROM (
				SELECT id FROM undo_topics WHERE ends_at > now_ms()
				UNION SELECT l.topic_id FROM undo_trims AS u CROSS JOIN logs AS l WHERE u.ends_at > now_ms() AND l.id == u.log_id) AS waiting`).Into(&topics)
	})
	return topics, sqldb.Wrap(err, "look for what can be brought back")
}
