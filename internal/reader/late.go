package reader

import (
	"context"
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
)

// isLate reports whether a load began as read-ahead, and is still in flight.
func (l *load) isLate() bool {
	select {
	case <-l.done:
		return false
	default:
		return l.early
	}
}

// withoutLate waits until the loads of each range, up to its first late one, are enough to send,
// and returns those. So one slow GET does not hold up the other partitions. A later fetch finds its
// bytes in the cache, or else reads them itself and waits.
func (l *loader) withoutLate(ctx context.Context, req Request, spans []meta.Span, ranges [][]*load) [][]*load {
	for prompt := slices.Clone(ranges); ; {
		finished, anyLate, bytes := l.nextFinish(), false, 0
		for i, loads := range ranges {
			if n := slices.IndexFunc(loads, (*load).isLate); n >= 0 {
				loads, anyLate = loads[:n], true
			}
			prompt[i] = loads
			for _, ld := range loads {
				if offset := req.Ranges[i].Offset; !mayBeExhausted(spans[i], ld.extent, offset) {
					bytes += bytesFrom(ld.extent, offset)
				}
			}
		}
		if !anyLate || bytes >= max(req.MinBytes, minBulkBytes) {
			return prompt
		}
		select {
		case <-finished:
		case <-ctx.Done():
			return ranges // whose waits report that
		}
	}
}

// nextFinish returns a channel that is closed when a GET next ends.
func (l *loader) nextFinish() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.finished
}
