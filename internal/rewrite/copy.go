package rewrite

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ebbstream/ebb/internal/batch"
	"github.com/ebbstream/ebb/internal/meta"
)

var errOtherBatches = errors.New("it holds other batches than those committed")

// appendCopy appends an item to an object, and describes the copy but for its object. After
// an error, which means damage, it has appended nothing.
func (e *engine) appendCopy(object []byte, f fetched, log *meta.RewriteLog) ([]byte, meta.Placed, error) {
	copied, grown, err := *f.Placed, object, f.err
	switch {
	case err != nil:
	case len(f.data) < int(f.Size):
		err = errors.New("the object is cut short")
	case e.config.Opaque: // with any records below the start
		grown = append(grown, f.data...)
	case f.Control != nil:
		grown, err = appendExtent(object, f.ControlBatch(), &copied, log)
	case f.DelayedID != 0:
		grown, err = appendWaiting(object, f.data)
	default:
		grown, err = appendExtent(object, f.data, &copied, log)
	}
	if err != nil {
		return object, meta.Placed{}, err
	}
	copied.Position, copied.Size = int32(len(object)), int32(len(grown)-len(object))
	copied.Removed += f.Size - copied.Size
	return grown, copied, nil
}

func appendWaiting(object, stored []byte) ([]byte, error) {
	b, rest, err := batch.Cut(stored)
	if err == nil && (len(rest) > 0 || b.Count() != 1) {
		err = errOtherBatches
	}
	return append(object, stored...), err
}

// appendExtent appends the batches as a consumer gets them: with their offsets and log append
// times, and without duplicates. It leaves out the records below the log's start.
func appendExtent(object, stored []byte, e *meta.Placed, log *meta.RewriteLog) ([]byte, error) {
	from := e.Extent
	e.FirstOffset, e.Dropped, e.LogAppendTime, e.Merged, e.MaxTime = max(from.FirstOffset, log.Start), nil, false, true, math.MinInt64
	e.Control, e.Delivered = nil, slices.DeleteFunc(slices.Clone(e.Delivered), func(d meta.Delivered) bool { return d.Offset < log.Start })
	next := from.FirstOffset
	for len(stored) > 0 {
		b, rest, err := batch.Cut(stored)
		if err != nil {
			return nil, fmt.Errorf("at offset %d: %w", next, err)
		}
		stamp := batch.Stamp{BaseOffset: from.OffsetOf(b, next), LeaderEpoch: log.Epochs.At(e.FirstOffset)}
		stamp.LogAppendTime, stamp.AppendTime = from.LogAppendTime, from.AppendTime
		if from.Dropped != nil {
			if b, err = b.Without(from.Dropped); err != nil {
				return nil, err
			}
		}
		if stamp.BaseOffset < next {
			return nil, errOtherBatches
		}
		stored, next = rest, stamp.BaseOffset+b.Span()
		if next <= log.Start {
			continue
		}
		position := len(object)
		object = b.AppendStamped(object, stamp)
		b = batch.First(object[position:])
		if stamp.BaseOffset < log.Start {
			if b, err = b.From(log.Start); err != nil {
				return nil, err
			}
			object = b.AppendTo(object[:position])
		}
		e.MaxTime = max(e.MaxTime, b.MaxTime())
	}
	if !from.CanEndAt(next) {
		return nil, errOtherBatches
	}
	return object, nil
}
