package audit

import (
	"context"
	"maps"
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
)

// These bound one transaction.
const (
	cursorsPerRead = 250
	rowsPerRead    = 10_000
)

// logUsage is what one log has in the sampled objects.
type logUsage struct {
	topic  string
	usage  map[meta.ObjectID]*sectionUsage
	newest meta.ObjectID // among the extents that were read
}

// findLive finds how much of each section its log still needs. A deleted log needs
// nothing. The others are read from their starts, for as long as the budget lasts.
func (m *measure) findLive(ctx context.Context) error {
	cursors, err := m.Index.openCursors(ctx, slices.Collect(maps.Keys(m.logsSeen)))
	if err != nil {
		return err
	}
	logs := make(map[meta.LogID]*logUsage, len(cursors))
	topics := map[meta.TopicID]*logCursor{}
	for p, cursor := range cursors {
		logs[cursor.Log], topics[cursor.Topic] = m.logsSeen[p], new(*cursor)
	}

	addLive := func(r liveRange) {
		if log := logs[r.Log]; log != nil && log.usage[r.Object] != nil {
			log.usage[r.Object].live += int64(r.Size)
		}
	}
	// Delayed records go first, so that one that is delivered meanwhile is not missed.
	if err := m.readCursors(ctx, slices.Collect(maps.Values(topics)), m.Index.nextDelayed, addLive); err != nil {
		return err
	}
	err = m.readCursors(ctx, slices.Collect(maps.Values(cursors)), m.Index.nextExtents, func(r liveRange) {
		addLive(r)
		logs[r.Log].newest = max(logs[r.Log].newest, r.Object)
	})
	if err != nil {
		return err
	}

	for _, cursor := range cursors {
		if !cursor.Done || !topics[cursor.Topic].Done {
			m.result.PartialLogs++
		}
		// Object ids mostly rise along a log, and retention removes only its beginning.
		// So what is newer than the part that was read is most likely in the rest.
		for id, s := range logs[cursor.Log].usage {
			if !cursor.Done && id > s.log.newest {
				s.live = s.size
			}
		}
	}
	return nil
}

// readCursors divides the budget of rows among the cursors.
func (m *measure) readCursors(
	ctx context.Context, open []*logCursor,
	next func(context.Context, []*logCursor, int) ([]liveRange, error), visit func(liveRange),
) error {
	for budget := m.rows; budget > 0 && len(open) > 0; {
		limit := min(max(budget/len(open), 1), rowsPerRead)
		for cursors := range slices.Chunk(open, min(rowsPerRead/limit, cursorsPerRead)) {
			ranges, err := next(ctx, cursors, limit)
			if err != nil {
				return err
			}
			for _, r := range ranges {
				visit(r)
			}
			budget -= len(ranges)
		}
		open = slices.DeleteFunc(open, func(cursor *logCursor) bool { return cursor.Done })
	}
	return nil
}
