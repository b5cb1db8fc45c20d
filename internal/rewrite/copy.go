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
func (m *Merger) appendCopy(object []byte, f fetched, log *meta.RewriteLog) ([]byte, meta.Placed, error) {
	copied, grown, err := *f.Placed, object, f.err
	switch {
	case err != nil:
	case len(f.data) < int(f.Size):
		err = errors.New("the object is cut short")
	case m.config.Opaque: // with any records below the start
		grown = append(grown, f.data...)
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
	offset, dropped, logAppendTime := e.FirstOffset, e.Dropped, e.LogAppendTime
	e.FirstOffset, e.Dropped, e.LogAppendTime, e.MaxTime = max(offset, log.Start), nil, false, math.MinInt64
	e.Delivered = slices.DeleteFunc(slices.Clone(e.Delivered), func(d meta.Delivered) bool { return d.Offset < log.Start })
	for len(stored) > 0 {
		b, rest, err := batch.Cut(stored)
		if err != nil {
			return nil, fmt.Errorf("at offset %d: %w", offset, err)
		}
		stamp := batch.Stamp{BaseOffset: max(offset, log.Start), LeaderEpoch: log.Epochs.At(e.FirstOffset)}
		if logAppendTime {
			stamp.LogAppendTime, stamp.AppendTime = true, e.AppendTime
		} else if b.LogAppendTime() { // by an earlier rewrite
			stamp.LogAppendTime, stamp.AppendTime = true, b.MaxTime()
		}
		if dropped != nil {
			if b, err = b.Without(dropped); err != nil {
				return nil, err
			}
		}
		trimmed := stamp.BaseOffset - offset
		stored, offset = rest, offset+int64(b.Count())
		if offset <= log.Start {
			continue
		}
		if trimmed > 0 {
			if b, err = b.Without(batch.Prefix(int32(trimmed))); err != nil {
				return nil, err
			}
		}
		object = b.AppendStamped(object, stamp)
		if stamp.LogAppendTime {
			e.MaxTime = max(e.MaxTime, stamp.AppendTime)
		} else {
			e.MaxTime = max(e.MaxTime, b.MaxTime())
		}
	}
	if offset != e.LastOffset+1 {
		return nil, errOtherBatches
	}
	return object, nil
}
