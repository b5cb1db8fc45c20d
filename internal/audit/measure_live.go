package audit

import (
	"context"
	"maps"
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
)

// These bound one transaction.
const (
	headsPerRead = 250
	rowsPerRead  = 10_000
)

// logUse is what one log has in the sampled objects.
type logUse struct {
	topic  string
	shares map[meta.ObjectID]*share
	newest meta.ObjectID // among the extents that were read
}

// findLive finds how much of each share its log still needs. A deleted log needs
// nothing. The others are read from their starts, for as long as the budget lasts.
func (m *measure) findLive(ctx context.Context) error {
	heads, err := m.Index.findHeads(ctx, slices.Collect(maps.Keys(m.logsSeen)))
	if err != nil {
		return err
	}
	logs := make(map[meta.LogID]*logUse, len(heads))
	topics := map[meta.TopicID]*logHead{}
	for p, head := range heads {
		logs[head.Log], topics[head.Topic] = m.logsSeen[p], new(*head)
	}

	credit := func(r liveRange) {
		if log := logs[r.Log]; log != nil && log.shares[r.Object] != nil {
			log.shares[r.Object].live += int64(r.Size)
		}
	}
	// Delayed records go first, so that one that is delivered meanwhile is not missed.
	if err := m.readHeads(ctx, slices.Collect(maps.Values(topics)), m.Index.nextDelayed, credit); err != nil {
		return err
	}
	err = m.readHeads(ctx, slices.Collect(maps.Values(heads)), m.Index.nextExtents, func(r liveRange) {
		credit(r)
		logs[r.Log].newest = max(logs[r.Log].newest, r.Object)
	})
	if err != nil {
		return err
	}

	for _, head := range heads {
		if !head.Done || !topics[head.Topic].Done {
			m.result.PartialLogs++
		}
		// Object ids rise along a log, nearly, and retention takes only its beginning.
		// So what is newer than the part that was read is most likely in the rest.
		for id, s := range logs[head.Log].shares {
			if !head.Done && id > s.log.newest {
				s.live = s.size
			}
		}
	}
	return nil
}

// readHeads shares the budget of rows out among the heads.
func (m *measure) readHeads(
	ctx context.Context, open []*logHead,
	next func(context.Context, []*logHead, int) ([]liveRange, error), visit func(liveRange),
) error {
	for budget := m.rows; budget > 0 && len(open) > 0; {
		limit := min(max(budget/len(open), 1), rowsPerRead)
		for heads := range slices.Chunk(open, min(rowsPerRead/limit, headsPerRead)) {
			ranges, err := next(ctx, heads, limit)
			if err != nil {
				return err
			}
			for _, r := range ranges {
				visit(r)
			}
			budget -= len(ranges)
		}
		open = slices.DeleteFunc(open, func(head *logHead) bool { return head.Done })
	}
	return nil
}
