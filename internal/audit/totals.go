package audit

import (
	"context"
	"fmt"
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
		name          string
		kept, counted int64
		skipped       bool
	}{
		{"objects", r.Kept.Objects, r.Counted.Objects, r.SkippedObjects},
		{"stored_bytes", r.Kept.StoredBytes, r.Counted.StoredBytes, r.SkippedObjects},
		{"dead_bytes", r.Kept.DeadBytes, r.Counted.DeadBytes, r.SkippedObjects},
		{"live_bytes", r.Kept.LiveBytes, r.Counted.LiveBytes, r.SkippedExtents || r.SkippedDelayed},
		{"delayed", r.Kept.Delayed, r.Counted.Delayed, r.SkippedDelayed},
	} {
		if sum.skipped {
			c.summary.Skipped = append(c.summary.Skipped, sum.name)
		} else if sum.kept != sum.counted {
			detail := fmt.Sprintf("the total %s is %d, and its rows add up to %d", sum.name, sum.kept, sum.counted)
			if err := c.report(Finding{Kind: Counter, Detail: detail}); err != nil {
				return 0, err
			}
		}
	}
	for _, log := range r.Logs {
		detail := fmt.Sprintf("the partition's count of delayed records is %d, and it has %d", log.Kept, log.Counted)
		if err := c.report(Finding{Kind: Counter, Topic: log.Topic, Partition: &log.Partition, Detail: detail}); err != nil {
			return 0, err
		}
	}
	return r.Kept.Objects, nil
}
