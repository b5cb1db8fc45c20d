package reader

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/ebbstream/ebb/internal/meta"
)

// TimedOffset is a record's offset and timestamp. Both are -1 if there is no such record.
type TimedOffset struct{ Offset, Time int64 }

func notFound() TimedOffset { return TimedOffset{Offset: -1, Time: -1} }

func (m TimedOffset) exists() bool { return m.Offset >= 0 }

// OffsetAt returns the first record whose timestamp is at least t.
func (r *Reader) OffsetAt(ctx context.Context, log meta.LogID, t int64) (TimedOffset, error) {
	return r.search(ctx, log, func(from int64) (TimedOffset, error) {
		for {
			e, ok, err := r.config.Logs.ExtentAtTime(ctx, log, from, t)
			if err != nil {
				return notFound(), fmt.Errorf("log %d: %w", log, err)
			}
			if !ok {
				return notFound(), nil
			}
			found, err := r.scanExtent(ctx, e, from, t, t)
			if err != nil || found.exists() {
				return found, err
			}
			from = e.LastOffset + 1 // what matched lies below the log's start
		}
	})
}

// Newest returns the first of the records with the greatest timestamp (KIP-734).
func (r *Reader) Newest(ctx context.Context, log meta.LogID) (TimedOffset, error) {
	return r.search(ctx, log, func(from int64) (TimedOffset, error) {
		newest := notFound()
		for {
			e, ok, err := r.config.Logs.NewestExtent(ctx, log, from)
			if err != nil {
				return notFound(), fmt.Errorf("newest record of log %d: %w", log, err)
			}
			if !ok {
				return newest, nil
			}
			found, err := r.scanExtent(ctx, e, from, math.MinInt64, e.MaxTime)
			if err != nil {
				return notFound(), err
			}
			if !newest.exists() || found.Time > newest.Time {
				newest = found
			}
			if e.FirstOffset >= from {
				return newest, nil
			}
			from = e.LastOffset + 1 // the extent's maximum may lie below the log's start
		}
	})
}

// search runs find from the log's start, and again if a read failed because the
// start or the records moved meanwhile.
func (r *Reader) search(ctx context.Context, log meta.LogID, find func(start int64) (TimedOffset, error)) (TimedOffset, error) {
	bounds, err := r.bounds(ctx, log)
	if err != nil {
		return notFound(), err
	}
	for lookups := 1; ; lookups++ {
		found, err := find(bounds.Start)
		if err == nil {
			return found, nil
		}
		bounds, err = r.classify(ctx, bounds.Start, err)
		if !errors.Is(err, meta.ErrOffsetOutOfRange) && (!errors.Is(err, errMoved) || lookups >= maxLookups) {
			return notFound(), err
		}
	}
}

// scanExtent goes through an extent's records from an offset on, and returns the first with
// the greatest timestamp, if that is at least floor. It stops early at one whose timestamp
// is at least goal.
func (r *Reader) scanExtent(ctx context.Context, e meta.Extent, from, floor, goal int64) (TimedOffset, error) {
	best := notFound()
	improves := func(t int64) bool { return t >= floor && (!best.exists() || t > best.Time) }
	if e.LogAppendTime {
		if improves(e.AppendTime) {
			best = TimedOffset{Offset: max(from, e.FirstOffset), Time: e.AppendTime}
		}
		return best, nil
	}
	for b, err := range r.batches(ctx, r.loader.start([]meta.Extent{e}, readAheadPlan{}), from) {
		if err != nil {
			return notFound(), err
		}
		if !improves(b.MaxTime()) {
			continue
		}
		for record, err := range b.Records() {
			if err != nil {
				return notFound(), &damageError{extent: e, offset: b.Stamp.BaseOffset, cause: err.Error()}
			}
			if offset := b.Stamp.BaseOffset + int64(record.OffsetDelta); offset >= from && improves(record.Time) {
				if best = (TimedOffset{Offset: offset, Time: record.Time}); best.Time >= goal {
					return best, nil
				}
			}
		}
	}
	return best, nil
}
