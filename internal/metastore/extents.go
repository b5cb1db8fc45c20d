package metastore

import (
	"context"
	"fmt"
	"slices"

	"github.com/ebbstream/ebb/internal/batch"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// maxSpanExtents bounds what one range of a fetch can cost.
const maxSpanExtents = 128

func insertExtents(tx *sqldb.Tx, extents []meta.Extent) {
	const numbers = `log_id, last_offset, records, end_position, object_id, object_position, size, removed, appended_at, max_time`
	rows := sqldb.NewTable(numbers + ", log_append_time boolean, dropped bytea, merged boolean, control bytea")
	for _, e := range extents {
		rows.Add(e.Log, e.LastOffset, e.LastOffset-e.FirstOffset+1, e.EndPosition, e.Object.ID, e.Position, e.Size, e.Removed,
			e.AppendTime, e.MaxTime, e.LogAppendTime, e.Dropped, e.Merged, e.Control)
	}
	tx.Queue(`INSERT INTO extents (`+numbers+`, log_append_time, dropped, merged, control) SELECT * FROM $1 AS v`, rows)
}

// extentColumns are the columns of a [meta.Extent]. If its object has no row, the key is
// one that no object has, so that a read reports damage and does not skip records.
const extentColumns = `
	log_id, last_offset - records + 1, last_offset, end_position, object_id,
	coalesce((SELECT nonce FROM objects WHERE id = object_id), 0),
	object_position, size, removed, appended_at, max_time, log_append_time, dropped, merged, control`

// selectExtents reads the extents of log $1 from the one that holds offset $2.
const selectExtents = `SELECT ` + extentColumns + ` FROM extents WHERE log_id = $1 AND last_offset >= $2`

// scanExtents passes each row of extentColumns to yield, after it has stored any
// further columns in more.
func (s *Logs) scanExtents(statement *sqldb.Statement, yield func(meta.Extent), more ...any) {
	var (
		e                meta.Extent
		nonce            int64
		dropped, control []byte
	)
	statement.Into(append([]any{&e.Log, &e.FirstOffset, &e.LastOffset, &e.EndPosition, &e.Object.ID, &nonce,
		&e.Position, &e.Size, &e.Removed, &e.AppendTime, &e.MaxTime, &e.LogAppendTime, &dropped, &e.Merged, &control}, more...)...).Each(func() {
		e.Object, e.Dropped, e.Control = s.object(e.Object.ID, nonce), append(batch.Subset(nil), dropped...), append(batch.Control(nil), control...)
		yield(e)
	})
}

// Locate finds, in one snapshot, the extent that holds each range's offset and
// those that follow, until they pass its MaxBytes or number 128. Within that
// number it goes on for AheadBytes. It leaves out those that compaction has emptied. It takes two
// round trips, and a third for aborted ranges.
func (s *Logs) Locate(ctx context.Context, ranges []meta.Range) ([]meta.Span, error) {
	ids := make([]meta.LogID, len(ranges))
	for i, r := range ranges {
		ids[i] = r.Log
	}
	spans := make([]meta.Span, len(ranges))
	err := s.db.Do(ctx, sqldb.Read, func(tx *sqldb.Tx) error {
		logs := readLogs(tx, ids...)
		if err := tx.Send(); err != nil {
			return err
		}
		wants := sqldb.NewTable("slot, log, from_offset, bytes, log_end")
		for i, r := range ranges {
			log := logs[r.Log]
			if log == nil {
				spans[i].Err = meta.ErrUnknownLog
				continue
			}
			spans[i].Bounds, spans[i].Compacted = log.bounds(), r.Offset < log.compactedTo
			if r.Offset < log.start || r.Offset > log.end {
				spans[i].Err = fmt.Errorf("%w: got %d, and the partition runs from %d to %d", meta.ErrOffsetOutOfRange, r.Offset, log.start, log.end)
			} else if r.Offset < r.End(spans[i].Bounds) {
				positions := int64(max(r.MaxBytes+r.AheadBytes, 1))
				if spans[i].Compacted { // they include the bytes that it has removed
					positions += log.endPosition
				}
				wants.Add(i, r.Log, r.Offset, positions, log.end)
			}
		}
		s.fillSpans(queueSpans(tx, wants), spans, ranges)
		return fillAborted(tx, spans, ranges, logs)
	})
	if err != nil {
		return nil, sqldb.Wrap(err, "locate records")
	}
	return spans, nil
}

// queueSpans reads at least the extents that each of the wants needs. One statement
// serves them all, as PostgreSQL takes longer to plan it than to run it.
func queueSpans(tx *sqldb.Tx, wants *sqldb.Table) *sqldb.Statement {
	const (
		readable  = `last_offset >= v.from_offset AND (size > 0 OR NOT merged)`
		following = `FROM extents WHERE log_id = v.log AND ` + readable + ` ORDER BY last_offset`
	)
	return tx.Queue(`
		SELECT `+extentColumns+`, v.slot FROM $1 AS v CROSS JOIN extents
		WHERE log_id == v.log AND `+readable+` AND last_offset <= coalesce(
			(SELECT last_offset FROM (SELECT last_offset, end_position `+following+` LIMIT $2) AS near
			 WHERE end_position >= (SELECT end_position `+following+` LIMIT 1) + v.bytes ORDER BY last_offset LIMIT 1),
			(SELECT last_offset `+following+` LIMIT 1 OFFSET $2 - 1),
			v.log_end)
		ORDER BY v.slot, last_offset`, wants, maxSpanExtents)
}

func (s *Logs) fillSpans(statement *sqldb.Statement, spans []meta.Span, ranges []meta.Range) {
	var slot int
	bytes := make([]int, len(spans))
	s.scanExtents(statement, func(e meta.Extent) {
		span, r := &spans[slot], ranges[slot]
		switch {
		case e.FirstOffset >= r.End(span.Bounds):
		case len(span.Extents) == 0 || bytes[slot] < r.MaxBytes || span.Compacted && bytes[slot] == 0:
			span.Extents = append(span.Extents, e)
		case bytes[slot] < r.MaxBytes+r.AheadBytes:
			span.Ahead = append(span.Ahead, e)
		}
		// An unknown part of the first extent may lie below the offset.
		if e.FirstOffset >= r.Offset {
			bytes[slot] += e.ReadSize()
		}
	}, &slot)
}

func fillAborted(tx *sqldb.Tx, spans []meta.Span, ranges []meta.Range, logs map[meta.LogID]*logRow) error {
	if !slices.ContainsFunc(ranges, func(r meta.Range) bool { return r.Committed && logs[r.Log] != nil && r.Offset < logs[r.Log].abortedTo }) {
		return nil
	}
	err := tx.Send()
	var aborted abortedQuery
	for i, r := range ranges {
		if n := len(spans[i].Extents); n > 0 && r.Committed {
			aborted.add(r.Log, logs[r.Log].abortedTo, r.Offset, spans[i].Extents[n-1].LastOffset, &spans[i].Aborted)
		}
	}
	aborted.queue(tx)
	return err
}

// ExtentAtTime finds the first extent that ends at or after offset from and has
// a record stamped t or later. Record times have no order, so it scans the log.
func (s *Logs) ExtentAtTime(ctx context.Context, log meta.LogID, from, t int64) (meta.Extent, bool, error) {
	return s.findExtent(ctx, func(tx *sqldb.Tx) *sqldb.Statement {
		return tx.Queue(selectExtents+` AND max_time >= $3 ORDER BY last_offset LIMIT 1`, log, from, t)
	})
}

// NewestExtent finds, among the extents that end at or after offset from, the
// first with the greatest record time. It scans the log.
func (s *Logs) NewestExtent(ctx context.Context, log meta.LogID, from int64) (meta.Extent, bool, error) {
	return s.findExtent(ctx, func(tx *sqldb.Tx) *sqldb.Statement {
		return tx.Queue(selectExtents+`
			AND max_time = (SELECT max(max_time) FROM extents WHERE log_id = $1 AND last_offset >= $2)
			ORDER BY last_offset LIMIT 1`, log, from)
	})
}

func (s *Logs) findExtent(ctx context.Context, query func(*sqldb.Tx) *sqldb.Statement) (extent meta.Extent, found bool, err error) {
	err = s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		s.scanExtents(query(tx), func(e meta.Extent) { extent, found = e, true })
	})
	return extent, found, sqldb.Wrap(err, "search a log by time")
}
