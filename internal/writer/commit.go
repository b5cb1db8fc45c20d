package writer

import (
	"context"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

// runCommitter commits or fails each buffer before it takes the next. So after a failure,
// the streams in it are failed before any of their later requests can commit, in whatever
// order the uploads finish.
func (w *Writer) runCommitter(ctx context.Context) {
	closing := make(chan struct{})
	defer close(closing)
	for b := range w.sealed {
		err := <-b.uploaded
		if err == nil {
			err = w.commit(ctx, b)
		}
		if err != nil {
			if object := b.object; time.Since(b.reservedAt) >= w.config.UploadTTL/2 {
				w.running.Go(func() { w.abandon(ctx, object, closing) })
			}
			w.fail(ctx, b, err)
		}
		w.release(b)
	}
}

// commit answers the buffer's requests, or returns an error and leaves in it
// those that it has not answered.
func (w *Writer) commit(ctx context.Context, b *buffer) error {
	batches := make([]meta.Batch, 0, b.batches)
	var withdrawn []meta.Batch
	admitted := b.requests[:0]
	for _, p := range b.requests {
		if p.followsFailure() {
			for _, failed := range p.batches {
				withdrawn = append(withdrawn, meta.Batch{Log: failed.Log, EraseMs: failed.EraseMs, ProducerID: -1, Withdrawn: true})
			}
			p.fail(meta.ErrEarlierRequestFailed)
			continue
		}
		admitted = append(admitted, p)
		batches = append(batches, p.batches...)
	}
	b.requests = admitted

	// With no batch left the call is still made: it queues the object for deletion.
	ctx, cancel := context.WithTimeout(ctx, controlPlaneTimeout)
	defer cancel()
	committed, err := w.config.Objects.Commit(ctx, b.object, len(b.data), append(batches, withdrawn...))
	if err != nil {
		// The commit may have succeeded all the same, but it is not retried: a second call would
		// find the object no longer reserved, and could not tell what became of the batches.
		return err
	}
	if w.config.OnCommit != nil && len(committed.Extents) > 0 {
		w.config.OnCommit(b.data, committed.Extents)
	}
	w.duplicates.Add(float64(committed.Duplicates))
	outcomes := committed.Outcomes
	for _, p := range b.requests {
		p.answer(outcomes[:p.count:p.count])
		outcomes = outcomes[p.count:]
	}
	return nil
}

// abandon postpones the deletion of an object whose write failed after half its TTL, as when
// the process was frozen. The upload may still complete for another half TTL, by which time
// the cleaner could have deleted the key. Only this broker knows that, so abandon retries
// until it succeeds, and once more after closing is closed.
func (w *Writer) abandon(ctx context.Context, object meta.Object, closing <-chan struct{}) {
	for last := false; ; {
		attempt, cancel := context.WithTimeout(ctx, controlPlaneTimeout)
		err := w.config.Objects.Abandon(attempt, object, w.config.UploadTTL/2)
		cancel()
		if err == nil {
			return
		}
		if last {
			w.config.Logger.Warn("an object may be left in the store; ebb check finds it", "key", object.Key, "error", err)
			return
		}
		select {
		case <-time.After(abandonRetry):
		case <-closing:
			last = true
		}
	}
}

// fail answers the buffer's requests with err. A cancellation is for Close to report.
func (w *Writer) fail(ctx context.Context, b *buffer, err error) {
	if ctx.Err() != nil {
		w.cancelled.Add(int64(len(b.requests)))
	} else if suppressed, ok := w.failureLog.Allow(); ok {
		w.config.Logger.Error("records could not be stored; their producers are told to retry", "error", err, "failures", suppressed+1)
	}
	for _, p := range b.requests {
		p.fail(err)
	}
}
