package reader

import (
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
)

const (
	// A fetch looks so many fetches ahead, but at no more than maxAheadBytes in all.
	aheadFetches  = 4
	maxAheadBytes = 64 << 20
	// minBulkBytes is the least that a fetch loads if its consumer is catching up.
	minBulkBytes = 256 << 10
	// maxAheadObjects, on the whole broker, leaves turns at the store to the fetches that wait.
	maxAheadObjects = maxGets / 2
)

// A forecast is what the later fetches of a consumer that is behind will want.
// Reading it early keeps the store busy while the consumer is.
type forecast struct {
	next  []meta.Extent // for the fetch after this one
	later []meta.Extent // worth reading only along with others in their objects
}

// foresee takes what a plan left of the spans, in the ranges that it serves.
func foresee(req Request, spans []meta.Span, planned []meta.Extent, counts []int) (f forecast) {
	if sizeOf(planned) < minBulkBytes {
		return f
	}
	for i, span := range spans {
		if counts[i] == 0 {
			continue
		}
		rest, n := slices.Concat(span.Extents[counts[i]:], span.Ahead), 0
		for room := req.Ranges[i].MaxBytes; n < len(rest) && room > 0; n++ {
			room -= int(rest[n].Size)
		}
		f.next, f.later = append(f.next, rest[:n]...), append(f.later, rest[n:]...)
	}
	return f
}

func sizeOf(extents []meta.Extent) (size int) {
	for _, e := range extents {
		size += int(e.Size)
	}
	return size
}

// readAhead returns new loads for as much of a forecast as there is room for. It
// opens an object only for this fetch or the next, and then takes all that is foreseen
// of it, so that neighbours share a GET. The caller holds the lock.
func (l *loader) readAhead(f forecast, missed []*load) (early []*load) {
	if len(f.next) == 0 || l.ctx.Err() != nil {
		return nil
	}
	opened := make(map[meta.ObjectID]bool)
	for _, ld := range missed {
		opened[ld.extent.Object.ID] = true
	}
	room := l.cache.read.roomForEarly()
	for i, e := range slices.Concat(f.next, f.later) {
		mayOpen := i < len(f.next) && l.runs+len(opened) < maxAheadObjects
		p := placeOf(e)
		if (!mayOpen && !opened[e.Object.ID]) || l.earlyBytes+int64(e.Size) > room || l.loads[p] != nil || l.cache.has(p) {
			continue
		}
		opened[e.Object.ID] = true
		ld := l.newLoad(e)
		ld.early = true
		l.earlyBytes += int64(e.Size)
		early = append(early, ld)
	}
	return early
}

// settle ends a load's time as an early one. The caller holds the lock.
func (l *loader) settle(ld *load) {
	if ld.early {
		ld.early = false
		l.earlyBytes -= int64(ld.extent.Size)
	}
}
