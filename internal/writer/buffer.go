package writer

import (
	"context"
	"fmt"

	"github.com/ebbstream/ebb/internal/batch"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/objectfile"
)

// A buffer is the requests that share an object. It is guarded by the writer's
// lock until it is sealed, and then belongs to one stage at a time.
type buffer struct {
	requests []*Pending // in order of arrival
	batches  int
	memory   int64 // bytes held of the writer's semaphore

	reservation
	data     []byte
	uploaded chan error // receives the result of the upload
}

// accept waits for memory and adds a request to the newest buffer.
func (w *Writer) accept(ctx context.Context, p *Pending, appends []Append) error {
	if p.followsFailure() {
		return meta.ErrEarlierRequestFailed
	}
	if p.bytes > maxRequestBytes {
		return fmt.Errorf("%w: the batches of one request may not exceed %d bytes", batch.ErrTooLarge, maxRequestBytes)
	}
	if p.conditionals > maxRequestConditionals {
		return fmt.Errorf("%w: one request may hold %d records with an id or a delay, and this has %d", batch.ErrTooLarge, maxRequestConditionals, p.conditionals)
	}
	// A request larger than BufferBytes takes all of it. Free memory is taken even if ctx has
	// ended, as the request has been read already.
	memory := min(p.bytes, w.config.BufferBytes)
	if !w.memory.TryAcquire(memory) {
		if err := w.memory.Acquire(ctx, memory); err != nil {
			return fmt.Errorf("wait for room in the write buffer: %w", err)
		}
	}
	err := p.prepare(appends)
	if err == nil {
		err = w.enqueue(p, memory)
	}
	if err != nil {
		w.memory.Release(memory)
	}
	return err
}

func (w *Writer) enqueue(p *Pending, memory int64) (err error) {
	w.update(func() {
		if w.closed {
			err = errClosed
			return
		}
		if n := len(w.unsealed); n == 0 || w.isFull(w.unsealed[n-1]) {
			w.unsealed = append(w.unsealed, &buffer{uploaded: make(chan error, 1)})
		}
		b := w.unsealed[len(w.unsealed)-1]
		b.requests = append(b.requests, p)
		b.batches += p.count
		b.memory += memory
		w.buffered.Add(float64(memory))
	})
	return err
}

// isFull caps a buffer at half of BufferBytes too, so that one can fill while another is
// uploaded.
func (w *Writer) isFull(b *buffer) bool {
	return b.memory >= min(fullBytes, w.config.BufferBytes/2) || b.batches >= fullBatches
}

// encode copies the batches into the object and notes where each one went.
func (b *buffer) encode() {
	entries := make([]objectfile.Entry, 0, b.batches)
	for _, p := range b.requests {
		entries = append(entries, p.entries...)
	}
	var positions []int32
	b.data, positions = objectfile.Encode(entries)
	for _, p := range b.requests {
		for i, position := range p.positions {
			*position = positions[i]
		}
		positions = positions[len(p.positions):]
		p.release()
		p.entries, p.release = nil, nil
	}
}
