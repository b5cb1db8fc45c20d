package retention

import (
	"context"
	"fmt"
	"time"
)

// purgeChunk is the rows of one transaction: enough to spread its fixed cost,
// and few enough that a commit which waits behind it does not notice.
const purgeChunk = 20_000

// purges is the purging half of one cycle.
type purges struct {
	stopwatch
	store Store

	more    bool
	stalled bool // the last call dropped nothing, so another now may do no better
	rows    int
	err     error
}

// pending reports whether this cycle has another call to make.
func (p *purges) pending() bool { return p.behind() && !p.stalled }

// behind reports whether work is left, for this cycle or the next.
func (p *purges) behind() bool { return p.more && p.err == nil }

func (p *purges) purge(ctx context.Context) {
	defer p.addSince(time.Now())
	purged, err := p.store.Purge(ctx, purgeChunk)
	if err == nil && purged.Rows < 0 {
		err = fmt.Errorf("the store reports %d rows", purged.Rows)
	}
	if err != nil {
		p.err = fmt.Errorf("purge index rows: %w", err)
		return
	}
	p.rows += purged.Rows
	p.more, p.stalled = purged.More, purged.Rows == 0
}
