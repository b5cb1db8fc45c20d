package reader

import (
	"context"
	"errors"
	"fmt"

	"github.com/ebbstream/ebb/internal/batch"
	"github.com/ebbstream/ebb/internal/meta"
)

// deduplicated waits for a load, and returns its batches without their duplicates.
//
// A recompressed batch can be far larger than the stored one, which [plan] can't predict. So
// it is rebuilt only when it is about to be sent.
func (r *Reader) deduplicated(ctx context.Context, l *load) ([]byte, error) {
	stored, err := l.wait(ctx)
	if err != nil || l.extent.Dropped == nil {
		return stored, err
	}
	p := cacheKeyOf(l.extent)
	p.rebuilt = true
	data, err, _ := r.rebuilds.Do(fmt.Sprint(p), func() (any, error) {
		if data, ok := r.cache.read.get(p); ok {
			return data, nil
		}
		data, err := rebuild(l.extent, stored)
		if err == nil {
			r.cache.read.add(data, part{cacheKey: p, data: data})
		}
		return data, err
	})
	return data.([]byte), err
}

// rebuild takes the duplicates out of an extent's batch.
func rebuild(e meta.Extent, data []byte) ([]byte, error) {
	b, _, err := batch.Cut(data)
	if err == nil {
		b, err = b.Without(e.Dropped)
	}
	if err == nil && int64(b.Count()) != e.LastOffset+1-e.FirstOffset {
		err = errors.New("it holds another batch than the one committed")
	}
	if err != nil {
		return nil, &damageError{extent: e, offset: e.FirstOffset, cause: err.Error()}
	}
	return b.AppendTo(nil), nil
}
