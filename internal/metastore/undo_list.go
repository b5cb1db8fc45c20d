package metastore

import (
	"context"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// List returns up to limit deleted topics, and as many with trims. In each list, those that have least
// time left come first. With a name it reads only what topics of that name have.
func (s *Undo) List(ctx context.Context, name string, limit int) (list []meta.Undoable, err error) {
	const (
		topics = `
			SELECT id, name, deleted_at, partitions, CAST((SELECT sum(end_offset - start_offset) FROM logs WHERE topic_id = t.id) AS bigint), bytes, ends_at
			FROM undo_topics AS t WHERE ends_at > now_ms()`
		trims = `
			SELECT t.id, t.name, 0, count(DISTINCT l.id), CAST(sum(u.to_offset - greatest(u.from_offset, l.undo_from)) AS bigint),
			       CAST(sum(u.bytes) AS bigint), min(u.ends_at) `
		waiting = ` AND u.ends_at > now_ms() AND u.to_offset > l.undo_from GROUP BY t.id, t.name`
		first   = ` ORDER BY 7, 2 LIMIT $1`
	)
	err = s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		var u meta.Undoable
		collect := func(statement *sqldb.Statement) {
			statement.Into(&u.ID, &u.Topic, &u.DeletedAt, &u.Partitions, &u.Records, &u.Bytes, &u.EndsAt).Each(func() { list = append(list, u) })
		}
		if name == "" {
			collect(tx.Queue(topics+first, limit))
			collect(tx.Queue(trims+`FROM undo_trims AS u CROSS JOIN logs AS l CROSS JOIN topics AS t WHERE l.id == u.log_id AND t.id == l.topic_id`+waiting+first, limit))
			return
		}
		collect(tx.Queue(topics+` AND name = $2`+first, limit, name))
		collect(tx.Queue(trims+`FROM topics AS t CROSS JOIN logs AS l CROSS JOIN undo_trims AS u WHERE t.name = $2 AND l.topic_id == t.id AND u.log_id == l.id`+waiting+first, limit, name))
	})
	return list, sqldb.Wrap(err, "list what can be brought back")
}

// Holds returns up to limit of the policies whose shorter retention.undo.ms does not hold yet, those that end last first.
func (s *Undo) Holds(ctx context.Context, limit int) (holds []meta.UndoHold, err error) {
	err = s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		var h meta.UndoHold
		tx.Queue(`
			SELECT coalesce(t.name, ''), h.prefix, h.ends_at FROM undo_holds AS h LEFT JOIN topics AS t ON t.id == h.topic_id
			WHERE h.ends_at > now_ms() AND (h.topic_id = 0 OR t.name IS NOT NULL) ORDER BY 3 DESC, 1, 2 LIMIT $1`, limit).
			Into(&h.Topic, &h.Prefix, &h.EndsAt).Each(func() { holds = append(holds, h) })
	})
	return holds, sqldb.Wrap(err, "list the shortened waits")
}
