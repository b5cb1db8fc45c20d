package metastore

import (
	"github.com/ebbstream/ebb/internal/batch"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// appender gives offsets in some locked logs, in memory, and then writes the
// difference.
type appender struct {
	now  int64
	logs map[meta.LogID]*logRow

	extents []meta.Extent
	tails   map[meta.LogID]int // index in extents of each log's last
	changed map[meta.LogID]bool
}

// storedBatch is a batch in an uploaded object that has no offsets yet.
type storedBatch struct {
	object         meta.Object
	position, size int32
	records        int32 // that get an offset
	dropped        batch.Subset
	maxTime        int64
	logAppendTime  bool
}

// extend gives a storedBatch the next offsets of its log.
func (a *appender) extend(log *logRow, p storedBatch) {
	wasEmpty := log.empty()
	log.appendedAt = max(log.appendedAt, a.now)
	if p.logAppendTime {
		p.maxTime = log.appendedAt
	}

	tail, ok := a.tails[log.id]
	if !ok || !p.canJoin(&a.extents[tail]) {
		if a.tails == nil {
			a.tails = make(map[meta.LogID]int, len(a.logs))
		}
		tail = len(a.extents)
		a.tails[log.id] = tail
		a.extents = append(a.extents, meta.Extent{
			Log: log.id, Object: p.object, Position: p.position, FirstOffset: log.end, Dropped: p.dropped,
			AppendTime: log.appendedAt, MaxTime: p.maxTime, LogAppendTime: p.logAppendTime,
		})
	}

	log.end += int64(p.records)
	log.endPosition += int64(p.size)
	extent := &a.extents[tail]
	extent.Size += p.size
	extent.LastOffset, extent.EndPosition = log.end-1, log.endPosition
	extent.MaxTime = max(extent.MaxTime, p.maxTime)

	if wasEmpty || log.endPosition >= log.duePosition {
		log.markDue(a.now)
	}
	a.touch(log)
}

// canJoin reports whether p can join the extent's run. A batch with duplicates
// is an extent by itself.
func (p storedBatch) canJoin(e *meta.Extent) bool {
	return e.Object.ID == p.object.ID && e.Position+e.Size == p.position && e.Size+p.size <= meta.MaxExtentBytes &&
		e.LogAppendTime == p.logAppendTime && e.Dropped == nil && p.dropped == nil
}

// touch marks the log's row as changed, so that write stores it.
func (a *appender) touch(log *logRow) {
	if a.changed == nil {
		a.changed = make(map[meta.LogID]bool, len(a.logs))
	}
	a.changed[log.id] = true
}

// write queues the new extents and the changes to their logs.
func (a *appender) write(tx *sqldb.Tx) {
	logs := sqldb.NewTable("id, end_offset, end_position, appended_at, due_at, delayed, unreadable_at")
	for id := range a.changed {
		log := a.logs[id]
		logs.Add(id, log.end, log.endPosition, log.appendedAt, log.dueAt, log.delayed, log.unreadableAt)
	}
	tx.Queue(`
		UPDATE logs SET end_offset = v.end_offset, end_position = v.end_position, appended_at = v.appended_at,
			due_at = v.due_at, delayed = v.delayed, unreadable_at = v.unreadable_at
		FROM $1 AS v WHERE logs.id == v.id`, logs)
	insertExtents(tx, a.extents)
}
