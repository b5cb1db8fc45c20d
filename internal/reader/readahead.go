package reader

import (
	"cmp"
	"context"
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
	return int(min(int64(fetchBytes)*aheadFetches, r.cache.read.maxAhead()))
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
		rest, n, fetches := slices.Concat(span.Extents[counts[i]:], span.Ahead), 0, nextFetches
		if mostlyAdjoin(rest) {
			fetches = 1 // the later a GET starts, the more of them it takes
		}
		for room := max(req.Ranges[i].AheadBytes*fetches/aheadFetches, 1); n < len(rest) && room > 0; n++ {
			room -= int(rest[n].Size)
		}
		ahead.next, ahead.later = append(ahead.next, rest[:n]...), append(ahead.later, rest[n:]...)
	}
	return ahead
}

// mostlyAdjoin reports whether most extents lie in the object of the one before, as in a merged log.
func mostlyAdjoin(extents []meta.Extent) bool {
	adjoining := 0
	for i := 1; i < len(extents); i++ {
		if extents[i].Object == extents[i-1].Object {
			adjoining++
		}
	}
	return 2*adjoining > len(extents)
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
		ld.ahead, ld.early = true, true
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

// withoutLate returns the loads of each range, up to the first that is read-ahead and still in flight,
// once that leaves enough bytes to send. So one slow GET does not hold up the other partitions. A later
// fetch finds its bytes in the cache, or else reads them itself and waits.
func withoutLate(ctx context.Context, req Request, ranges [][]*load) [][]*load {
	for ctx.Err() == nil {
		var late *load
		prompt, bytes := make([][]*load, len(ranges)), 0
		for i, loads := range ranges {
			prompt[i] = loads
			if n := slices.IndexFunc(loads, (*load).isLate); n >= 0 {
				prompt[i], late = loads[:n], cmp.Or(late, loads[n])
			}
			for _, ld := range prompt[i] {
				bytes += bytesFrom(ld.extent, req.Ranges[i].Offset)
			}
		}
		if late == nil || bytes >= max(req.MinBytes, minBulkBytes) {
			return prompt
		}
		_, _ = late.wait(ctx) // serve reports the error
	}
	return ranges
}

func (l *load) isLate() bool {
	select {
	case <-l.done:
		return false
	default:
		return l.early
	}
}
