package reader

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/ebbstream/ebb/internal/batch"
	"github.com/ebbstream/ebb/internal/meta"
)

// ErrCorrupt is wrapped by the error of a read that needs a missing or damaged object.
var ErrCorrupt = errors.New("stored records are missing or damaged")

// errMoved says that a rewrite has moved the records since they were looked up.
var errMoved = errors.New("the records have moved to another object")

// maxLookups bounds how often one read follows records that move.
const maxLookups = 4

// maxCorruptionLines bounds how many damaged objects are logged in a minute.
const maxCorruptionLines = 10

// A damageError says that the store does not hold what an extent describes. That
// is corruption only if the extent is still live: see [Reader.classify].
type damageError struct {
	extent meta.Extent
	offset int64 // the first that can't be read
	cause  string
}

func (d *damageError) Error() string {
	return fmt.Sprintf("offsets %d-%d in object %s: %s", d.offset, d.extent.LastOffset, d.extent.Object.Key, d.cause)
}

// verify checks bytes from the store against their extent, and returns the
// batches that can be trusted. Those after a damaged one can't be: their offsets
// depend on its record count.
func verify(e meta.Extent, data []byte) ([]byte, error) {
	if e.Dropped != nil { // one batch, whose records are counted when it is rebuilt
		if _, _, err := batch.Cut(data); err != nil {
			return nil, &damageError{extent: e, offset: e.FirstOffset, cause: err.Error()}
		}
		return data, nil
	}
	offset, intact := e.FirstOffset, 0
	for intact < int(e.Size) && offset <= e.LastOffset {
		b, _, err := batch.Cut(data[intact:])
		if err != nil {
			return data[:intact], &damageError{extent: e, offset: offset, cause: err.Error()}
		}
		if e.OffsetOf(b, offset) < offset {
			break
		}
		offset = e.OffsetOf(b, offset) + b.Span()
		intact += b.Size()
	}
	if intact != int(e.Size) || !e.CanEndAt(offset) {
		return nil, &damageError{extent: e, offset: e.FirstOffset, cause: "it holds other batches than those committed"}
	}
	return data, nil
}

// classify turns the error of a read from offset into the one for the client. An object may
// have been deleted because its log was trimmed, deleted or rewritten since the lookup, so it
// looks the extent up again before it reports corruption. It returns the log's bounds with
// [meta.ErrOffsetOutOfRange].
func (r *Reader) classify(ctx context.Context, offset int64, err error) (meta.Bounds, error) {
	damage, ok := errors.AsType[*damageError](err)
	if !ok {
		return meta.Bounds{}, err
	}
	e := damage.extent
	bounds, err := r.bounds(ctx, e.Log)
	if err != nil {
		return bounds, err
	}
	if offset < bounds.Start {
		return bounds, fmt.Errorf("%w: the log's start moved past %d to %d", meta.ErrOffsetOutOfRange, offset, bounds.Start)
	}
	spans, err := r.lookups.locate(ctx, meta.Lookup{Ranges: []meta.Range{{Log: e.Log, Offset: max(offset, e.FirstOffset)}}, MaxExtents: 1})
	if err != nil {
		return bounds, fmt.Errorf("log %d: %w", e.Log, err)
	}
	if now := spans[0].Extents; len(now) == 0 || now[0].Object != e.Object {
		return bounds, errMoved
	}
	r.corruptReads.Inc()
	if _, ok := r.corruptionLog.Allow(e.Object.Key); ok {
		r.config.Logger.Error("a live object is missing or damaged",
			slog.String("object", e.Object.Key), slog.Int64("log", int64(e.Log)),
			slog.Int64("first_offset", damage.offset), slog.Int64("last_offset", e.LastOffset), slog.String("cause", damage.cause))
	}
	return bounds, fmt.Errorf("%w: %w", ErrCorrupt, damage)
}

func (r *Reader) bounds(ctx context.Context, log meta.LogID) (meta.Bounds, error) {
	all, err := r.config.Logs.Bounds(ctx, []meta.LogID{log})
	if err != nil {
		return meta.Bounds{}, fmt.Errorf("log %d: %w", log, err)
	}
	bounds, ok := all[log]
	if !ok {
		return meta.Bounds{}, fmt.Errorf("%w: its topic was deleted", meta.ErrUnknownLog)
	}
	return bounds, nil
}
