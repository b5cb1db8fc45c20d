package cleaner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ebbstream/ebb/scheduler"
)

// parallelDeletes is the batches in flight. Four full ones a second are about
// what S3 allows on one prefix.
const parallelDeletes = 4

// retryWindow is how late in a cycle its retries may begin and still end in time.
const retryWindow = (cycleTimeout - deleteTimeout) / 2

// cycleState is the state of one cycle. It belongs to the goroutine of Run; a batch belongs
// to a goroutine of its own until that sends it on finished.
type cycleState struct {
	*Cleaner
	began    time.Time
	deletes  sync.WaitGroup
	finished chan *batch
	inFlight int

	more      bool // due objects may be left
	confirmed int

	// toRetry are the claimed objects whose last delete failed. They come after all others.
	toRetry        []Object
	fresh, retried deleteCounts

	// toRelease are claimed keys that will not be confirmed. They keep their lease to the
	// end of the cycle, or it would claim them again in a loop.
	toRelease []string

	refused    int   // keys that failed alone, or inside calls that succeeded
	refusalErr error // of the first of them
	callErr    error // of the first call that failed as a whole
	backoffErr error // why toRetry was not tried
	releaseErr error
}

// claimAndDelete claims batches and starts their deletes, each as soon as there is room.
func (p *cycleState) claimAndDelete(ctx context.Context, cycle *scheduler.Cycle) {
	for remaining := p.maxObjects; remaining > 0 && p.more; {
		p.awaitAtMost(parallelDeletes - 1)
		if p.callErr != nil || p.fresh.callDeletedNothing || ctx.Err() != nil || cycle.ShouldYield() {
			return
		}
		leaseEnd := time.Now().Add(lease)
		claim, err := p.queue.Claim(ctx, min(remaining, p.sizer.size), lease)
		if err != nil {
			p.callErr = fmt.Errorf("claim objects: %w", err)
			p.more = remaining < p.maxObjects // known only if an earlier claim said so
			return
		}
		p.more = claim.More
		if len(claim.Objects) == 0 {
			return
		}
		p.lag.Behind(claim.Lag)
		if cycle.Stopping() {
			p.toRelease, p.more = append(p.toRelease, keysOf(claim.Objects)...), true
			return
		}
		remaining -= len(claim.Objects)
		fresh, failed := p.failedKeys.split(claim.Objects)
		p.toRetry = append(p.toRetry, failed...)
		if len(fresh) > 0 {
			p.start(ctx, &batch{objects: fresh, leaseEnd: leaseEnd})
		}
	}
}

// retry starts the deletes of toRetry. The first few calls are made whatever their outcome
// and the budget, so that both halves of a failed call are tried in one cycle. One half is
// expected to fail, so it stops early only if far more keys fail than are deleted.
func (p *cycleState) retry(ctx context.Context, cycle *scheduler.Cycle) {
	if len(p.toRetry) > 0 && !cycle.OnDemand() {
		p.backoffErr = p.retryBackoff.check()
	}
	if p.backoffErr != nil {
		p.toRelease = append(p.toRelease, keysOf(p.toRetry)...)
		return
	}
	calls := p.failedKeys.calls(p.toRetry)
	for i, objects := range calls {
		p.awaitAtMost(parallelDeletes - 1)
		done := i >= parallelDeletes && (p.retried.failed > 3*p.retried.deleted || cycle.ShouldYield())
		if done || ctx.Err() != nil || cycle.Stopping() || time.Since(p.began) > retryWindow {
			p.toRelease, p.more = append(p.toRelease, keysOf(slices.Concat(calls[i:]...))...), true
			return
		}
		p.start(ctx, &batch{objects: objects, leaseEnd: p.began.Add(lease), isRetry: true})
	}
}

func (p *cycleState) start(ctx context.Context, b *batch) {
	p.inFlight++
	p.deletes.Go(func() {
		defer func() { p.finished <- b }()
		b.run(ctx, p.queue, p.deleter)
	})
}

// awaitAtMost records the batches that have finished, and waits for more until
// at most n are in flight.
func (p *cycleState) awaitAtMost(n int) {
	for p.inFlight > n || len(p.finished) > 0 {
		p.inFlight--
		p.recordOutcome(<-p.finished)
	}
}

// release ends the lease on toRelease. If that fails, the lease runs out by itself.
func (p *cycleState) release(ctx context.Context) {
	for keys := range slices.Chunk(p.toRelease, maxBatch) {
		if err := p.queue.Release(ctx, keys); err != nil {
			p.releaseErr = fmt.Errorf("release claimed objects: %w", err)
			return
		}
	}
}

func (p *cycleState) err() error {
	var refusals error
	if p.refused > 0 {
		refusals = fmt.Errorf("the store did not delete %d of the objects; the first: %w", p.refused, p.refusalErr)
	}
	return errors.Join(p.callErr, refusals, p.releaseErr)
}
