package writer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

// A reservation is an object's row in the control plane, before its commit.
type reservation struct {
	object     meta.Object
	reservedAt time.Time // no later than the start of the row's TTL
}

// runSealer starts the upload of each buffer when it is due, and ends when the
// writer is closed and no buffer is left.
func (w *Writer) runSealer(ctx context.Context) {
	defer close(w.sealed)
	var lastUpload time.Time
	for w.awaitBuffer() {
		r, err := w.reserve(ctx)
		if err == nil {
			w.awaitDue(lastUpload)
			// An upload must end within half the TTL. Leave it a quarter at least.
			if time.Since(r.reservedAt) > w.config.UploadTTL/4 {
				r, err = w.reserve(ctx)
			}
		}
		b := w.seal()
		if err != nil {
			w.fail(ctx, b, err)
			w.release(b)
			continue
		}
		lastUpload = time.Now()
		b.reservation = r
		w.running.Go(func() { b.uploaded <- w.upload(ctx, b) })
		w.sealed <- b
	}
}

// awaitBuffer waits for a buffer to exist, and reports false if none ever will.
func (w *Writer) awaitBuffer() bool {
	for {
		w.mu.Lock()
		exists, closed := len(w.unsealed) > 0, w.closed
		w.mu.Unlock()
		if exists || closed {
			return exists
		}
		<-w.changed
	}
}

// awaitDue waits until the oldest buffer may be sealed.
func (w *Writer) awaitDue(lastUpload time.Time) {
	for {
		due, wait := w.isDue(lastUpload)
		if due {
			return
		}
		var intervalEnd <-chan time.Time
		if wait > 0 {
			intervalEnd = time.After(wait)
		}
		select {
		case <-w.changed:
		case <-intervalEnd:
		}
	}
}

// isDue also returns what is left of the flush interval.
func (w *Writer) isDue(lastUpload time.Time) (due bool, wait time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.isFull(w.unsealed[0]) {
		return w.inFlight < maxInFlight, 0
	}
	wait = time.Until(lastUpload.Add(w.interval))
	return w.inFlight < maxInFlightPartial && wait <= 0, wait
}

// seal takes the oldest buffer. It must be passed to [Writer.release] in the end.
func (w *Writer) seal() *buffer {
	w.mu.Lock()
	defer w.mu.Unlock()
	b := w.unsealed[0]
	w.unsealed = slices.Delete(w.unsealed, 0, 1)
	w.inFlight++
	return b
}

func (w *Writer) release(b *buffer) {
	w.buffered.Sub(float64(b.memory))
	w.memory.Release(b.memory)
	w.update(func() { w.inFlight-- })
}

func (w *Writer) reserve(ctx context.Context) (reservation, error) {
	ctx, cancel := context.WithTimeout(ctx, controlPlaneTimeout)
	defer cancel()
	reservedAt := time.Now()
	object, err := w.config.Objects.Reserve(ctx, w.config.UploadTTL)
	if err != nil {
		return reservation{}, err
	}
	return reservation{object: object, reservedAt: reservedAt}, nil
}

// upload gives up at half the TTL. The deadline also covers the store's own retries, so that
// no attempt can complete after the cleaner has deleted the key.
func (w *Writer) upload(ctx context.Context, b *buffer) error {
	b.encode()
	left := w.config.UploadTTL/2 - time.Since(b.reservedAt)
	if left <= 0 {
		return fmt.Errorf("upload object %s: half of the upload TTL of %v went by before it could start", b.object.Key, w.config.UploadTTL)
	}
	allowed := uploadTimeout + time.Duration(len(b.data)/uploadBytesPerSecond)*time.Second
	ctx, cancel := context.WithTimeout(ctx, min(left, allowed))
	defer cancel()
	if err := w.config.Store.Put(ctx, b.object.Key, b.data); err != nil {
		return fmt.Errorf("upload records: %w", err)
	}
	return nil
}
