package reader

import (
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
)

const (
	// Read-ahead looks this many fetches ahead, if the cache has room. It starts on the objects of the
	// first nextFetches, or of as large a share of less, so that the rest can join their GETs.
	aheadFetches = 16
	nextFetches  = 4
	// A fetch of so many bytes or extents is taken to come from a consumer that is catching up.
	// Smaller ones trigger no read-ahead.
	minBulkBytes   = 256 << 10
	minBulkExtents = 64
	// maxAheadObjects stops read-ahead once the broker has so many GETs in flight or waiting.
	maxAheadObjects = 2 * maxObjects
)

// aheadBytes is how far to look past a fetch of some size.
func (r *Reader) aheadBytes(fetchBytes int) int {
	return int(min(int64(fetchBytes)*aheadFetches, r.cache.read.size/2))
}

// A readAheadPlan lists the extents that the next fetches of a lagging consumer will need.
// They are loaded while the consumer processes this fetch.
type readAheadPlan struct {
	next  []meta.Extent // for the next few fetches
	later []meta.Extent // worth reading only along with others in their objects
}

// planReadAhead takes the extents that follow the planned ones, in each range that the fetch
// serves.
func planReadAhead(req Request, spans []meta.Span, planned []meta.Extent, counts []int) (ahead readAheadPlan) {
	if sizeOf(planned) < minBulkBytes && len(planned) < minBulkExtents {
		return ahead
	}
	for i, span := range spans {
		if counts[i] == 0 {
			continue
		}
		rest, n := slices.Concat(span.Extents[counts[i]:], span.Ahead), 0
		for room := max(req.Ranges[i].AheadBytes*nextFetches/aheadFetches, 1); n < len(rest) && room > 0; n++ {
			room -= int(rest[n].Size)
		}
		ahead.next, ahead.later = append(ahead.next, rest[:n]...), append(ahead.later, rest[n:]...)
	}
	return ahead
}

func sizeOf(extents []meta.Extent) (size int) {
	for _, e := range extents {
		size += e.ReadSize()
	}
	return size
}

// readAhead returns new loads for as much of the plan as the cache has room for. It starts
// on an object only if this fetch or the next few need it, and then takes all of its planned
// extents, so that they share a GET. The caller holds the lock.
func (l *loader) readAhead(ahead readAheadPlan, missed []*load) (loads []*load) {
	if len(ahead.next) == 0 || l.ctx.Err() != nil {
		return nil
	}
	opened := make(map[meta.ObjectID]bool)
	for _, ld := range missed {
		opened[ld.extent.Object.ID] = true
	}
	room := l.cache.read.roomForReadAhead()
	for i, e := range slices.Concat(ahead.next, ahead.later) {
		mayOpen := i < len(ahead.next) && l.runs+len(opened) < maxAheadObjects
		p := cacheKeyOf(e)
		if e.Control != nil || (!mayOpen && !opened[e.Object.ID]) || l.aheadBytes+int64(e.Size) > room || l.loads[p] != nil || l.cache.has(p) {
			continue
		}
		opened[e.Object.ID] = true
		ld := l.newLoad(e)
		ld.ahead = true
		l.aheadBytes += int64(e.Size)
		loads = append(loads, ld)
	}
	return loads
}

// clearAhead stops counting a load as read-ahead. The caller holds the lock.
func (l *loader) clearAhead(ld *load) {
	if ld.ahead {
		ld.ahead = false
		l.aheadBytes -= int64(ld.extent.Size)
	}
}
