package metastore

import (
	"cmp"
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
)

// The model is the control plane's rules over plain slices, with no due times,
// queues or reference counts. Its clock counts minutes.
type model struct {
	now    int64
	topics []*modelTopic
}

type modelTopic struct {
	meta.Topic
	logs []*modelLog

	minutes, bytes int64 // negative for no limit
	consumed       bool
	keepBytes      int64

	ids     map[meta.DedupeID]int64         // when each expires
	offsets map[string]map[meta.LogID]int64 // by group
}

type modelLog struct {
	id         meta.LogID
	topic      *modelTopic
	start, end int64
	extents    []modelExtent
	delayed    []modelDelay // in order of arrival

	producer int64
	sent     []modelSent // all that the producer has had accepted
}

type modelExtent struct {
	key            string
	position, size int32
	first, last    int64
	duplicates     bool
	appendedAt     int64
}

type modelDelay struct {
	key      string
	position int32
	due      int64
}

type modelSent struct {
	sequence, records int32
	offset            int64
}

func (l *modelLog) nextSequence() int32 {
	if len(l.sent) == 0 {
		return 0
	}
	last := l.sent[len(l.sent)-1]
	return last.sequence + last.records
}

func (m *model) logs() (logs []*modelLog) {
	for _, topic := range m.topics {
		logs = append(logs, topic.logs...)
	}
	return logs
}

// holds reports whether an object has a byte that somebody may still read.
func (m *model) holds(key string) bool {
	return slices.ContainsFunc(m.logs(), func(l *modelLog) bool {
		return slices.ContainsFunc(l.extents, func(e modelExtent) bool { return e.key == key }) ||
			slices.ContainsFunc(l.delayed, func(d modelDelay) bool { return d.key == key })
	})
}

// append adds an extent, or joins it to a neighbour that came at or after the offset since.
func (l *modelLog) append(e modelExtent, records int32, since int64) {
	e.first, e.last = l.end, l.end+int64(records)-1
	l.end += int64(records)
	if n := len(l.extents); n > 0 {
		tail := &l.extents[n-1]
		if tail.first >= since && tail.key == e.key && tail.position+tail.size == e.position && !tail.duplicates && !e.duplicates {
			tail.last, tail.size = e.last, tail.size+e.size
			return
		}
	}
	l.extents = append(l.extents, e)
}

// commit returns the offset that a batch is told, or its error.
func (m *model) commit(l *modelLog, key string, b meta.Batch) (int64, error) {
	if b.ProducerID >= 0 {
		for _, sent := range l.sent[max(len(l.sent)-5, 0):] {
			if sent.sequence == b.BaseSequence && sent.records == b.Records {
				return sent.offset, nil
			}
		}
		if b.BaseSequence != l.nextSequence() {
			return -1, meta.ErrOutOfOrderSequence
		}
	}

	e, records := modelExtent{key: key, position: b.Position, size: b.Size, appendedAt: m.now}, b.Records
	for _, record := range b.Conditionals {
		if record.HasID && l.topic.ids[record.ID] > m.now {
			records--
			e.duplicates = e.duplicates || record.Delay == nil
			continue
		}
		if record.HasID {
			l.topic.ids[record.ID] = m.now + b.DedupeMs/60_000
		}
		if record.Delay != nil {
			records--
			l.delayed = append(l.delayed, modelDelay{key, record.Delay.Position, m.now + record.Delay.Due.AfterMs/60_000})
		}
	}
	offset := int64(-1)
	if records == b.Records {
		offset = l.end
	}
	if records > 0 {
		l.append(e, records, 0)
	}
	if b.ProducerID >= 0 {
		l.sent = append(l.sent, modelSent{b.BaseSequence, b.Records, offset})
	}
	return offset, nil
}

func (m *model) deliver(l *modelLog) {
	slices.SortStableFunc(l.delayed, func(a, b modelDelay) int { return cmp.Compare(a.due, b.due) })
	for since := l.end; len(l.delayed) > 0 && l.delayed[0].due <= m.now; l.delayed = l.delayed[1:] {
		l.append(modelExtent{key: l.delayed[0].key, position: l.delayed[0].position, size: delayedSize, appendedAt: m.now}, 1, since)
	}
}

func (l *modelLog) moveStart(offset int64) {
	l.start = max(l.start, offset)
	l.extents = slices.DeleteFunc(l.extents, func(e modelExtent) bool { return e.last < l.start })
}

// read is how far every group that counts has read.
func (l *modelLog) read() int64 {
	var offsets []int64
	for _, own := range l.topic.offsets {
		if own[l.id] > l.end {
			return 0
		}
		if len(own) > 0 {
			offsets = append(offsets, own[l.id])
		}
	}
	if !l.topic.consumed || len(offsets) == 0 {
		return 0
	}
	return slices.Min(offsets)
}

func (m *model) trim(l *modelLog) {
	t, read := l.topic, l.read()
	for len(l.extents) > 0 {
		var remaining, remainingRead int64
		for _, e := range l.extents[1:] {
			remaining += int64(e.size)
			if e.last < read {
				remainingRead += int64(e.size)
			}
		}
		oldest := l.extents[0]
		expired := t.minutes >= 0 && oldest.appendedAt+t.minutes <= m.now
		outgrown := t.bytes >= 0 && remaining >= t.bytes
		consumed := oldest.last < read && remainingRead >= t.keepBytes
		if !expired && !outgrown && !consumed {
			break
		}
		l.moveStart(oldest.last + 1)
	}
	if t.keepBytes == 0 {
		l.moveStart(read)
	}
}
