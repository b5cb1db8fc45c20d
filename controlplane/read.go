package controlplane

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

// Bounds are the offsets from Start up to, but not including, End.
type Bounds struct {
	Start, End int64
	Bytes      int64 // of the extents that hold them
}

// Extent is one or more of a log's batches that lie end to end in an object. Their
// records have the offsets from FirstOffset to LastOffset, in order.
type Extent struct {
	Key                     string
	Position, Size          int64 // in the object, in bytes
	FirstOffset, LastOffset int64
	Committed               time.Time // by the database's clock; never decreases along a log
}

// Bounds returns the offsets that a log holds.
func (c *ControlPlane) Bounds(ctx context.Context, name string) (bounds Bounds, err error) {
	defer wrap(&err, "read the bounds of", name)
	err = c.use(ctx, name, func(topic *meta.Topic) error {
		found, err := c.store.Logs.Bounds(ctx, topic.Logs)
		if err == nil && len(found) == 0 {
			return ErrUnknownLog
		}
		b := found[topic.Logs[0]]
		bounds = Bounds{Start: b.Start, End: b.End, Bytes: b.Bytes}
		return err
	})
	if err != nil {
		return Bounds{}, err
	}
	return bounds, nil
}

// Extents returns the extent that holds an offset and those that follow it, until they
// hold maxBytes or number 128. The first can begin before the offset, and then does not
// count against maxBytes. There is none at the log's end, and an offset outside its bounds
// gives [ErrOffsetOutOfRange].
func (c *ControlPlane) Extents(ctx context.Context, name string, offset, maxBytes int64) (extents []Extent, err error) {
	defer wrap(&err, "read", name)
	var span meta.Span
	err = c.use(ctx, name, func(topic *meta.Topic) error {
		spans, err := c.store.Logs.Locate(ctx, []meta.Range{{Log: topic.Logs[0], Offset: offset, MaxBytes: int(min(max(maxBytes, 0), math.MaxInt32))}})
		if err != nil {
			return err
		}
		span = spans[0]
		return span.Err
	})
	switch {
	case errors.Is(err, meta.ErrOffsetOutOfRange):
		return nil, fmt.Errorf("%w: got %d, and the log runs from %d to %d", ErrOffsetOutOfRange, offset, span.Bounds.Start, span.Bounds.End)
	case err != nil:
		return nil, err
	}
	for _, e := range span.Extents {
		extents = append(extents, Extent{
			Key: e.Object.Key, Position: int64(e.Position), Size: int64(e.Size),
			FirstOffset: e.FirstOffset, LastOffset: e.LastOffset, Committed: time.UnixMilli(e.AppendTime),
		})
	}
	return extents, nil
}
