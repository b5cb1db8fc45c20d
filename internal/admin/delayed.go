package admin

import (
	"bytes"
	"context"
	"net/http"
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/reader"
)

const (
	// MaxDelayedPage is the most records that one request lists or changes.
	MaxDelayedPage = 1000
	// A page ends early once it has read so many bytes, or holds so many of keys.
	maxDelayedPageBytes, maxDelayedKeyBytes = 16 << 20, 4 << 20
)

// The routes without an id take a [DelayedQuery].
func delayedRoutes() []route {
	return []route{
		handle("GET /v1/delayed/{topic}", (*backend).listDelayed),
		handle("POST /v1/delayed/{topic}/cancel", (*backend).cancelDelayed),
		handle("POST /v1/delayed/{topic}/reschedule", (*backend).rescheduleDelayed),
		handle("GET /v1/delayed/{topic}/{id}", (*backend).showDelayed),
		handle("POST /v1/delayed/{topic}/{id}/cancel", (*backend).cancelDelayed),
		handle("POST /v1/delayed/{topic}/{id}/reschedule", (*backend).rescheduleDelayed),
	}
}

// DelayedEntry is a record that waits for its time. Times are Unix milliseconds,
// and bytes are in base64.
type DelayedEntry struct {
	ID         int64  `json:"id"`
	Partition  int32  `json:"partition"`
	DueAt      int64  `json:"due_at"`
	ProducedAt int64  `json:"produced_at"`
	Key        []byte `json:"key"`
	// Damage says why the record, and so its key, can't be read.
	Damage string `json:"damage,omitempty"`
}

// DelayedPage answers GET /v1/delayed/{topic}, in the order of delivery. It may be
// short or empty and still not be the last.
type DelayedPage struct {
	Pending int64          `json:"pending"` // in the topic, or in the partition if one was asked for
	Records []DelayedEntry `json:"records"`
	Next    string         `json:"next,omitempty"` // the next request's "after"; empty at the end
}

// DelayedRecord answers GET /v1/delayed/{topic}/{id}.
type DelayedRecord struct {
	DelayedEntry
	Timestamp int64           `json:"timestamp"` // the producer's
	Value     []byte          `json:"value"`
	Headers   []DelayedHeader `json:"headers"` // less the one that delayed it
}

// DelayedHeader is a header of a [DelayedRecord].
type DelayedHeader struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
}

func (b *backend) listDelayed(r *http.Request, _ none) (DelayedPage, error) {
	ctx := r.Context()
	s, err := b.selectDelayed(r)
	if err != nil {
		return DelayedPage{}, err
	}
	counts, err := b.ControlPlane.Delayed.Count(ctx, s.topic.ID)
	if err != nil {
		return DelayedPage{}, err
	}
	records, next, err := b.ControlPlane.Delayed.List(ctx, s.filter, s.walk.after, s.limit)
	if err != nil {
		return DelayedPage{}, err
	}
	entries, covered, err := b.readEntries(ctx, s, records)
	if err != nil {
		return DelayedPage{}, err
	}
	if covered < len(records) {
		next = new(records[covered-1].Cursor())
	}
	page := DelayedPage{Records: entries, Next: s.walk.resumeAt(next)}
	for log, count := range counts {
		if s.filter.Log == 0 || s.filter.Log == log {
			page.Pending += count
		}
	}
	return page, nil
}

// readEntries adds their keys to as many of the records as a page has room for,
// and at least to one. covered tells how many that were.
func (b *backend) readEntries(
	ctx context.Context, s delayedSelection, records []meta.DelayedRecord,
) (entries []DelayedEntry, covered int, err error) {
	stored := 0
	if full := slices.IndexFunc(records, func(r meta.DelayedRecord) bool {
		stored += int(r.Extent.Size)
		return stored >= maxDelayedPageBytes
	}); full >= 0 {
		records = records[:full+1]
	}
	batches, err := b.Reader.ReadDelayed(ctx, records)
	if err != nil {
		return nil, 0, err
	}
	entries = make([]DelayedEntry, 0, len(records))
	for keys := 0; covered < len(records) && keys < maxDelayedKeyBytes; covered++ {
		entry := s.open(records[covered], batches[covered]).DelayedEntry
		if entry.Damage != "" {
			if waits, err := b.stillWaits(ctx, s, entry.ID); err != nil {
				return nil, 0, err
			} else if !waits {
				continue
			}
		}
		entries, keys = append(entries, entry), keys+len(entry.Key)
	}
	return entries, covered, nil
}

// stillWaits tells damage from an object that was deleted along with its record.
func (b *backend) stillWaits(ctx context.Context, s delayedSelection, id int64) (bool, error) {
	found, _, err := b.ControlPlane.Delayed.List(ctx, meta.DelayedFilter{Topic: s.topic.ID, ID: id}, meta.DelayedCursor{}, 1)
	return len(found) > 0, err
}

func (b *backend) showDelayed(r *http.Request, _ none) (DelayedRecord, error) {
	ctx := r.Context()
	s, err := b.selectDelayed(r)
	if err != nil {
		return DelayedRecord{}, err
	}
	records, _, err := b.ControlPlane.Delayed.List(ctx, s.filter, s.walk.after, 1)
	if err != nil {
		return DelayedRecord{}, err
	}
	if len(records) == 0 {
		return DelayedRecord{}, s.notWaiting()
	}
	batches, err := b.Reader.ReadDelayed(ctx, records)
	if err != nil {
		return DelayedRecord{}, err
	}
	record := s.open(records[0], batches[0])
	if record.Damage == "" {
		return record, nil
	}
	switch waits, err := b.stillWaits(ctx, s, record.ID); {
	case err != nil:
		return DelayedRecord{}, err
	case !waits:
		return DelayedRecord{}, s.notWaiting()
	}
	return DelayedRecord{}, refuse(http.StatusInternalServerError, "record %d can't be read: %s", record.ID, record.Damage)
}

// open copies a record out of its batch.
func (s delayedSelection) open(row meta.DelayedRecord, stored reader.DelayedBatch) DelayedRecord {
	record := DelayedRecord{Headers: []DelayedHeader{}, DelayedEntry: DelayedEntry{
		ID: row.ID, Partition: int32(slices.Index(s.topic.Logs, row.Log)), DueAt: row.DueAt, ProducedAt: row.ProducedAt,
	}}
	if stored.Damage != nil {
		record.Damage = stored.Damage.Error()
		return record
	}
	for r, err := range stored.Records() {
		if err != nil {
			record.Damage = err.Error()
			break
		}
		record.Timestamp, record.Key, record.Value = r.Time, bytes.Clone(r.Key), bytes.Clone(r.Value)
		for key, value := range r.Headers() {
			record.Headers = append(record.Headers, DelayedHeader{bytes.Clone(key), bytes.Clone(value)})
		}
	}
	return record
}
