package reader

import (
	"context"

	"github.com/ebbstream/ebb/internal/meta"
)

// A Ration waits until a fetch may hold at least least bytes of records, and returns
// how many it may hold, up to most. A second call replaces the first.
type Ration func(ctx context.Context, least, most int) (int, error)

// loadWithin plans a fetch within its ration and starts the loads. It lowers the
// request's limit to match. A fetch that gets no ration in time finds nothing.
func (r *Reader) loadWithin(ctx context.Context, req *Request, spans []meta.Span) (loads []*load, counts []int) {
	extents, counts := plan(*req, spans, 2*r.config.MaxResponseBytes)
	if req.Ration == nil || len(extents) == 0 {
		return r.loader.start(extents, foresee(*req, spans, extents, counts)), counts
	}
	wanted := sizeOf(extents)
	room, err := req.Ration(ctx, int(extents[0].Size), wanted)
	if err != nil {
		return nil, make([]int, len(spans))
	}
	if req.MaxBytes = min(req.MaxBytes, room); room < wanted {
		extents, counts = plan(*req, spans, room)
	}
	loads = r.loader.start(extents, foresee(*req, spans, extents, counts))

	// The first batch is sent whatever its size, so if it grows, it needs more.
	if extents[0].Dropped != nil {
		if first, _ := r.served(ctx, loads[0]); len(first) > room { // serve reports an error
			if _, err := req.Ration(ctx, len(first), len(first)); err != nil {
				return nil, make([]int, len(spans))
			}
		}
	}
	return loads, counts
}
