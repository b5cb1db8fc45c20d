package audit

import (
	"context"
	"fmt"

	"github.com/ebbstream/ebb/internal/adminapi"
)

// checkTotals compares the running sums with their tables, and returns the number
// of objects.
func (c *checker) checkTotals(ctx context.Context) (objects int64, err error) {
	c.begin("recounting totals")
	r, err := c.Index.recount(ctx, c.recount)
	if err != nil {
		return 0, err
	}
	for _, sum := range []struct {
		name            string
		stored, counted int64
		skipped         bool
	}{
		{"objects", r.Stored.Objects, r.Counted.Objects, r.SkippedObjects},
		{"stored_bytes", r.Stored.StoredBytes, r.Counted.StoredBytes, r.SkippedObjects},
		{"dead_bytes", r.Stored.DeadBytes, r.Counted.DeadBytes, r.SkippedObjects},
		{"live_bytes", r.Stored.LiveBytes, r.Counted.LiveBytes, r.SkippedExtents || r.SkippedDelayed},
		{"delayed", r.Stored.Delayed, r.Counted.Delayed, r.SkippedDelayed},
		{"undo_bytes", r.Stored.UndoBytes, r.Counted.UndoBytes, r.SkippedWaits},
	} {
		if sum.skipped {
			c.summary.Skipped = append(c.summary.Skipped, sum.name)
		} else if sum.stored != sum.counted {
			detail := fmt.Sprintf("the total %s is %d, and its rows add up to %d", sum.name, sum.stored, sum.counted)
			if err := c.report(adminapi.Finding{Kind: Counter, Detail: detail}); err != nil {
				return 0, err
			}
		}
	}
	for _, log := range r.Logs {
		detail := fmt.Sprintf("the partition's count of delayed records is %d, and it has %d", log.Stored, log.Counted)
		if err := c.report(adminapi.Finding{Kind: Counter, Topic: log.Topic, Partition: &log.Partition, Detail: detail}); err != nil {
			return 0, err
		}
	}
	return r.Stored.Objects, nil
}
