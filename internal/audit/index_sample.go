package audit

import (
	"context"
	"math"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// objectSample is a sample of the committed objects in a run of ids.
type objectSample struct {
	Objects []objectRow
	Of      int64         // committed objects in the run
	Next    meta.ObjectID // where the next run begins, or 0 after the last
}

// sampleObjects takes about one in oneIn of the committed objects among the next
// limit rows from an id on. It picks by the random part of their keys.
func (s *Index) sampleObjects(ctx context.Context, from meta.ObjectID, limit int, oneIn int64) (objectSample, error) {
	var sample objectSample
	err := s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		const run = ` FROM (` + selectObjects + ` WHERE id >= $1 ORDER BY id LIMIT $2) AS run`
		var o objectRow
		o.from(tx.Queue(`SELECT *`+run+` WHERE size > 0 AND nonce % $3 = 0`, from, limit, oneIn)).
			Each(func() { sample.Objects = append(sample.Objects, o) })
		tx.Queue(`SELECT count(nullif(size, 0)), CASE WHEN count(*) = $2 THEN max(id) + 1 ELSE 0 END`+run, from, int64(limit)).
			Into(&sample.Of, &sample.Next)
	})
	return sample, sqldb.Wrap(err, "sample objects")
}

// topicPartition names a log as an object's footer does.
type topicPartition struct {
	Topic meta.UUID
	Index int32
}

// logCursor is a reader's position among a log's readable extents, or among a topic's
// delayed records.
type logCursor struct {
	Log   meta.LogID
	Topic meta.TopicID
	Done  bool // the reader has seen them all

	offset  int64
	delayed meta.DelayedCursor
}

// openCursors returns a cursor at the start of each of the logs that still exists.
func (s *Index) openCursors(ctx context.Context, partitions []topicPartition) (map[topicPartition]*logCursor, error) {
	rows := sqldb.NewTable("uuid bytea, partition_index")
	for _, p := range partitions {
		rows.Add(p.Topic[:], p.Index)
	}
	cursors := make(map[topicPartition]*logCursor, len(partitions))
	err := s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		var (
			uuid   []byte
			index  int32
			cursor logCursor
		)
		tx.Queue(`
			SELECT v.uuid, l.partition_index, l.id, l.topic_id, least(l.undo_from, l.start_offset) FROM $1 AS v CROSS JOIN logs AS l
			WHERE l.id = (
				SELECT id FROM logs WHERE partition_index = v.partition_index
				AND topic_id = coalesce((SELECT id FROM topics WHERE uuid = v.uuid), (SELECT id FROM undo_topics WHERE uuid = v.uuid)))`, rows).
			Into(&uuid, &index, &cursor.Log, &cursor.Topic, &cursor.offset).
			Each(func() { cursors[topicPartition{meta.UUID(uuid), index}] = new(cursor) })
	})
	return cursors, sqldb.Wrap(err, "look partitions up")
}

// topicIDs finds the topic with a name, and the deleted ones that can come back.
func (s *Index) topicIDs(ctx context.Context, name string) (map[meta.UUID]bool, error) {
	var uuid []byte
	ids := map[meta.UUID]bool{}
	err := s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		tx.Queue(`SELECT uuid FROM topics WHERE name = $1 UNION ALL SELECT uuid FROM undo_topics WHERE name = $1`, name).
			Into(&uuid).Each(func() { ids[meta.UUID(uuid)] = true })
	})
	return ids, sqldb.Wrap(err, "look the topic up")
}

// liveRange is bytes of an object that a log needs.
type liveRange struct {
	Log            meta.LogID
	Object         meta.ObjectID
	Position, Size int32
}

// nextExtents moves each cursor past up to limit extents, and returns those.
func (s *Index) nextExtents(ctx context.Context, cursors []*logCursor, limit int) ([]liveRange, error) {
	return s.advanceCursors(ctx, cursors, limit, func(tx *sqldb.Tx, c *logCursor, r *liveRange) *sqldb.Statement {
		return tx.Queue(`
			SELECT last_offset + 1, log_id, object_id, object_position, size FROM extents
			WHERE log_id = $1 AND last_offset >= $2 AND length(control) = 0 ORDER BY last_offset LIMIT $3`, c.Log, c.offset, limit).
			Into(&c.offset, &r.Log, &r.Object, &r.Position, &r.Size)
	})
}

// nextDelayed is nextExtents for the delayed records of each cursor's topic.
func (s *Index) nextDelayed(ctx context.Context, cursors []*logCursor, limit int) ([]liveRange, error) {
	return s.advanceCursors(ctx, cursors, limit, func(tx *sqldb.Tx, c *logCursor, r *liveRange) *sqldb.Statement {
		return tx.Queue(`
			SELECT due_at, id, log_id, object_id, object_position, size FROM delayed
			WHERE (topic_id, due_at, id) > ($1, $2, $3) AND (topic_id, due_at) <= ($1, $4)
			ORDER BY topic_id, due_at, id LIMIT $5`, c.Topic, c.delayed.DueAt, c.delayed.ID, int64(math.MaxInt64), limit).
			Into(&c.delayed.DueAt, &c.delayed.ID, &r.Log, &r.Object, &r.Position, &r.Size)
	})
}

func (s *Index) advanceCursors(
	ctx context.Context, cursors []*logCursor, limit int, query func(*sqldb.Tx, *logCursor, *liveRange) *sqldb.Statement,
) ([]liveRange, error) {
	var (
		ranges []liveRange
		r      liveRange
	)
	reads := make([]*sqldb.Statement, len(cursors))
	err := s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		for i, cursor := range cursors {
			reads[i] = query(tx, cursor, &r).Each(func() { ranges = append(ranges, r) })
		}
	})
	if err != nil {
		return nil, sqldb.Wrap(err, "read what logs refer to")
	}
	for i, cursor := range cursors {
		cursor.Done = reads[i].Rows() < limit
	}
	return ranges, nil
}
