package reader

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

// located is the latest span of each cursor that one fetch has looked up.
type located map[*cursor]meta.Span

// inOrder lists the cursors by rank, and their spans.
func (l located) inOrder() ([]*cursor, []meta.Span) {
	cursors := slices.AppendSeq(make([]*cursor, 0, len(l)), maps.Keys(l))
	slices.SortFunc(cursors, byRank)
	spans := make([]meta.Span, len(cursors))
	for i, c := range cursors {
		spans[i] = l[c]
	}
	return cursors, spans
}

func byRank(a, b *cursor) int { return cmp.Compare(a.rank, b.rank) }

// await looks up the cursors that are due, and again whenever more are, until the fetch should
// be answered.
func (s *Subscription) await(ctx context.Context, req Request, found located) {
	timeout := time.NewTimer(req.MaxWait)
	defer timeout.Stop()
	for deadline := time.Now().Add(req.MaxWait); ; {
		s.locate(ctx, req, s.takeDue(), found)
		if found.isReady(req) || !time.Now().Before(deadline) {
			return
		}
		s.reader.watcher.startPolling()
		select {
		case <-s.woken:
		case <-timeout.C:
			return
		case <-s.reader.drained:
			return
		case <-ctx.Done():
			return
		}
	}
}

// locate adds the cursors to found. If the lookup fails, that is the error of each.
func (s *Subscription) locate(ctx context.Context, req Request, cursors []*cursor, found located) {
	if len(cursors) == 0 {
		return
	}
	slices.SortFunc(cursors, byRank)
	lookup := meta.Lookup{Ranges: s.reader.rangesOf(req, cursors), MaxBytes: req.MaxBytes, MaxExtents: 2 * maxObjects}
	spans, err := s.reader.lookups.locate(ctx, lookup)
	if err != nil {
		spans = slices.Repeat([]meta.Span{{Err: err}}, len(cursors))
	}
	s.reader.watcher.located(cursors, spans)
	for i, c := range cursors {
		found[c] = spans[i]
	}
}

// isReady reports whether a fetch has nothing to gain by waiting.
func (l located) isReady(req Request) bool {
	available := 0
	for c, span := range l {
		if span.Err != nil || span.Skipped {
			return true
		}
		if n := len(span.Extents); n > 0 && span.Extents[n-1].LastOffset+1 < (meta.Range{Committed: req.Committed}).End(span.Bounds) {
			return true // the log already holds more than one response can
		}
		for _, e := range span.Extents {
			available += bytesFrom(e, c.rng.Offset)
		}
	}
	return available >= req.MinBytes
}
