package cleaner

import (
	"cmp"
	"errors"
	"fmt"
)

var errNoCause = errors.New("the deleter gives no cause")

// deleteCounts sums up a cycle's first attempts, or its retries.
type deleteCounts struct {
	deleted, failed    int // keys
	callDeletedNothing bool
}

// recordOutcome records a batch that has finished.
func (p *cycleState) recordOutcome(b *batch) {
	if b.panicked != "" {
		panic(b.panicked) // here the scheduler can recover it
	}
	switch {
	case b.cancelled:
		p.failCall(b.objects, fmt.Errorf("object store: %w", b.deleteErr))
	case b.deleteErr != nil:
		p.noteFailedDelete(b)
	default:
		p.noteDelete(b)
	}
}

func (p *cycleState) countsFor(b *batch) *deleteCounts {
	if b.isRetry {
		return &p.retried
	}
	return &p.fresh
}

func (p *cycleState) noteFailedDelete(b *batch) {
	keys, counts := len(b.objects), p.countsFor(b)
	counts.failed, counts.callDeletedNothing = counts.failed+keys, true
	p.failed.Add(float64(keys))
	for _, object := range b.objects {
		p.failedKeys.add(object.Key, (keys+1)/2)
	}
	if !b.isRetry {
		p.sizer.shrink(keys)
	}
	if keys == 1 {
		p.noteRefusal(b.objects[0].Key, b.deleteErr)
		return
	}
	p.failCall(b.objects, fmt.Errorf("object store: %w", b.deleteErr))
}

// noteDelete records a call that succeeded, though it may have left some keys.
func (p *cycleState) noteDelete(b *batch) {
	p.sizer.observe(len(b.objects), b.took)
	var (
		gone   []Object
		failed int // a key that is refused for a cause of its own says nothing of the store
	)
	for _, object := range b.objects {
		if cause, refused := b.refused[object.Key]; refused {
			if b.isRetry || isTemporary(cause) {
				failed++
			}
			p.failed.Inc()
			p.failedKeys.add(object.Key, maxBatch)
			p.noteRefusal(object.Key, cmp.Or(cause, errNoCause))
			continue
		}
		p.failedKeys.remove(object.Key)
		gone = append(gone, object)
	}
	counts := p.countsFor(b)
	counts.deleted += len(gone)
	counts.failed += failed
	counts.callDeletedNothing = counts.callDeletedNothing || failed == len(b.objects)

	if b.confirmErr != nil {
		p.failCall(gone, b.confirmErr)
		return
	}
	p.confirmed += len(gone)
	for _, object := range gone {
		if object.Orphan {
			p.orphans.Inc()
		} else {
			p.deleted.Inc()
		}
	}
}

func isTemporary(err error) bool {
	var cause interface{ Temporary() bool }
	return errors.As(err, &cause) && cause.Temporary()
}

func (p *cycleState) failCall(objects []Object, err error) {
	p.callErr = cmp.Or(p.callErr, err)
	p.toRelease, p.more = append(p.toRelease, keysOf(objects)...), true
}

func (p *cycleState) noteRefusal(key string, cause error) {
	p.toRelease = append(p.toRelease, key)
	p.refused++
	if p.refusalErr == nil {
		p.refusalErr = fmt.Errorf("%q: %w", key, cause)
	}
}

// adjustBackoffs runs after the cycle's last call. A few keys that fail among many
// slow down only their own retries.
func (p *cycleState) adjustBackoffs(err error) {
	switch attempted := p.fresh.deleted + p.fresh.failed; {
	case p.fresh.failed*10 > attempted:
		p.storeBackoff.fail(p.began, err, p.jitter)
	case attempted > 0:
		p.storeBackoff = backoff{}
	}
	switch {
	case p.retried.deleted > 0:
		p.retryBackoff = backoff{}
	case p.retried.failed > 0:
		p.retryBackoff.fail(p.began, err, p.jitter)
	}
}
