package admin

import (
	"bytes"
	"context"
	"net/http"
	"slices"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/reader"
)

// A page ends early once it has read this many bytes of records, or of keys.
const maxDelayedPageBytes, maxDelayedKeyBytes = 16 << 20, 4 << 20

// The routes without an id take a [adminapi.DelayedQuery].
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

func (b *backend) listDelayed(r *http.Request, _ adminapi.Empty) (adminapi.DelayedPage, error) {
	ctx := r.Context()
	s, err := b.selectDelayed(r)
	if err != nil {
		return adminapi.DelayedPage{}, err
	}
	counts, err := b.ControlPlane.Delayed.Count(ctx, s.topic.ID)
	if err != nil {
		return adminapi.DelayedPage{}, err
	}
	records, next, err := b.ControlPlane.Delayed.List(ctx, s.filter, s.token.after, s.limit)
	if err != nil {
		return adminapi.DelayedPage{}, err
	}
	entries, covered, err := b.readEntries(ctx, s, records)
	if err != nil {
		return adminapi.DelayedPage{}, err
	}
	if covered < len(records) {
		next = new(records[covered-1].Cursor())
	}
	page := adminapi.DelayedPage{Records: entries, Next: s.token.encode(next)}
	for log, count := range counts {
		if s.filter.Log == 0 || s.filter.Log == log {
			page.Pending += count
		}
	}
	return page, nil
}

// readEntries reads the keys of as many records as fit in a page, and of at least one.
// covered is how many of records it has dealt with.
func (b *backend) readEntries(
	ctx context.Context, s delayedSelection, records []meta.DelayedRecord,
) (entries []adminapi.DelayedEntry, covered int, err error) {
	stored := 0
	if full := slices.IndexFunc(records, func(r meta.DelayedRecord) bool {
		stored += int(r.Extent.Size)
		return stored >= maxDelayedPageBytes
	}); full >= 0 {
		records = records[:full+1]
	}
	batches, err := b.readDelayed(ctx, s, records)
	if err != nil {
		return nil, 0, err
	}
	entries = make([]adminapi.DelayedEntry, 0, len(records))
	for keys := 0; covered < len(records) && keys < maxDelayedKeyBytes; covered++ {
		entry := s.decode(records[covered], batches[covered]).DelayedEntry
		if entry.Damage != "" {
			if pending, err := b.isPending(ctx, s, entry.ID); err != nil {
				return nil, 0, err
			} else if !pending {
				continue
			}
		}
		entries, keys = append(entries, entry), keys+len(entry.Key)
	}
	return entries, covered, nil
}

// readDelayed reads the records, and follows those that a rewrite has moved since the listing.
func (b *backend) readDelayed(ctx context.Context, s delayedSelection, records []meta.DelayedRecord) ([]reader.DelayedBatch, error) {
	batches, err := b.Reader.ReadDelayed(ctx, records)
	for i := 0; i < len(batches) && err == nil; i++ {
		if batches[i].Damage == nil {
			continue
		}
		var now []meta.DelayedRecord
		now, _, err = b.ControlPlane.Delayed.List(ctx, meta.DelayedFilter{Topic: s.topic.ID, ID: records[i].ID}, meta.DelayedCursor{}, 1)
		if len(now) > 0 && now[0].Extent.Object != records[i].Extent.Object {
			var moved []reader.DelayedBatch
			moved, err = b.Reader.ReadDelayed(ctx, now)
			copy(batches[i:], moved)
		}
	}
	return batches, err
}

// isPending reports whether a record is still delayed. If not, its object may have been
// deleted since the listing, which is not damage.
func (b *backend) isPending(ctx context.Context, s delayedSelection, id int64) (bool, error) {
	found, _, err := b.ControlPlane.Delayed.List(ctx, meta.DelayedFilter{Topic: s.topic.ID, ID: id}, meta.DelayedCursor{}, 1)
	return len(found) > 0, err
}

func (b *backend) showDelayed(r *http.Request, _ adminapi.Empty) (adminapi.DelayedRecord, error) {
	ctx := r.Context()
	s, err := b.selectDelayed(r)
	if err != nil {
		return adminapi.DelayedRecord{}, err
	}
	records, _, err := b.ControlPlane.Delayed.List(ctx, s.filter, s.token.after, 1)
	if err != nil {
		return adminapi.DelayedRecord{}, err
	}
	if len(records) == 0 {
		return adminapi.DelayedRecord{}, s.notPendingError()
	}
	batches, err := b.readDelayed(ctx, s, records)
	if err != nil {
		return adminapi.DelayedRecord{}, err
	}
	record := s.decode(records[0], batches[0])
	if record.Damage == "" {
		return record, nil
	}
	switch pending, err := b.isPending(ctx, s, record.ID); {
	case err != nil:
		return adminapi.DelayedRecord{}, err
	case !pending:
		return adminapi.DelayedRecord{}, s.notPendingError()
	}
	return adminapi.DelayedRecord{}, statusErrorf(http.StatusInternalServerError, "record %d can't be read: %s", record.ID, record.Damage)
}

// decode copies a record out of its batch.
func (s delayedSelection) decode(row meta.DelayedRecord, stored reader.DelayedBatch) adminapi.DelayedRecord {
	record := adminapi.DelayedRecord{Headers: []adminapi.DelayedHeader{}, DelayedEntry: adminapi.DelayedEntry{
		ID: row.ID, Partition: int32(slices.Index(s.topic.Logs, row.Log)), DueAt: row.DueAt, ProducedAt: row.ProducedAt, Bytes: row.Extent.Size,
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
			record.Headers = append(record.Headers, adminapi.DelayedHeader{Key: bytes.Clone(key), Value: bytes.Clone(value)})
		}
	}
	return record
}
