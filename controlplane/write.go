package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

// maxBatches keeps a commit, which locks each of its logs, to a fraction of a second.
const maxBatches = 10_000

var (
	// ErrAlreadyCommitted means that a commit did nothing, because an earlier commit of its
	// object has succeeded.
	ErrAlreadyCommitted = meta.ErrAlreadyCommitted

	// ErrNotReserved means that a commit did nothing, because the cleaner has claimed its
	// object uncommitted, or the object is unknown. One that was committed becomes unknown
	// once its records are gone and the cleaner has deleted it.
	ErrNotReserved = meta.ErrReservationLost
)

// Reservation is the right to upload and commit one object.
type Reservation struct {
	Key string
	// Deadline is half of the upload TTL from now. Give up the upload by then, with its
	// retries, or the object could arrive after the cleaner has deleted its key.
	Deadline time.Time
}

// Batch is a range of an object that holds records of one log.
type Batch struct {
	Log            string
	Position, Size int64 // in bytes
	Records        int64 // how many offsets it takes
}

// Appended tells what became of a [Batch].
type Appended struct {
	Offset int64 // of its first record; -1 with an error
	Err    error // such as [ErrUnknownLog]; the batch was then not appended
}

// Reserve records that an object is about to be uploaded, and gives it a key.
func (c *ControlPlane) Reserve(ctx context.Context) (Reservation, error) {
	if err := c.fence.Writable(); err != nil {
		return Reservation{}, fmt.Errorf("reserve an object: %w", err)
	}
	deadline := time.Now().Add(c.config.UploadTTL / 2)
	object, err := c.store.Objects.Reserve(ctx, c.config.UploadTTL)
	if err != nil {
		return Reservation{}, err
	}
	return Reservation{Key: object.Key, Deadline: deadline}, nil
}

// Commit appends the batches of an uploaded object to their logs, in the order given and in
// one durable transaction, and returns a result for each. A batch that is refused keeps no
// other from being appended. An object has up to 10,000 batches, which must not overlap, and
// its size is below 2 GiB.
//
// After an error other than [ErrNotReserved], the commit may have happened all the same. To
// find out, repeat it: it then gives [ErrAlreadyCommitted].
func (c *ControlPlane) Commit(ctx context.Context, key string, size int64, batches ...Batch) ([]Appended, error) {
	if err := errors.Join(checkBatches(size, batches), c.fence.Writable()); err != nil {
		return nil, fmt.Errorf("commit object %.200q: %w", key, err)
	}
	refs := make([]catalog.Ref, len(batches))
	for i, b := range batches {
		refs[i].Name = b.Log
	}
	topics, epoch, err := c.find(ctx, refs)
	if err != nil {
		return nil, fmt.Errorf("commit object %.200q: %w", key, err)
	}

	stored := make([]meta.Batch, len(batches))
	for i, b := range batches {
		stored[i] = meta.Batch{
			LeaderEpoch: epoch, Position: int32(b.Position), Size: int32(b.Size), Records: int32(b.Records), ProducerID: -1,
			EraseMs: settings.DefaultEraseMs,
		}
		if topics[i] != nil { // no log has the id 0
			stored[i].Log = topics[i].Logs[0]
		}
	}
	committed, err := c.store.Objects.Commit(ctx, meta.Object{Key: key}, int(size), stored)
	if errors.Is(err, ErrAlreadyCommitted) { // err matches ErrNotReserved too
		return nil, fmt.Errorf("commit object %s: %w", key, ErrAlreadyCommitted)
	}
	if err != nil {
		return nil, err
	}
	results := make([]Appended, len(batches))
	for i, outcome := range committed.Outcomes {
		results[i] = Appended{Offset: outcome.Offset, Err: outcome.Err}
		wrap(&results[i].Err, "append to", batches[i].Log)
	}
	return results, nil
}

func checkBatches(size int64, batches []Batch) error {
	switch {
	case size < 1 || size > math.MaxInt32:
		return fmt.Errorf("its size is %d, and must be from 1 to %d", size, math.MaxInt32)
	case len(batches) > maxBatches:
		return fmt.Errorf("it has %d batches, and the limit is %d", len(batches), maxBatches)
	}
	var records int64
	for i, b := range batches {
		switch {
		case b.Position < 0 || b.Size < 1 || b.Size > size-b.Position:
			return fmt.Errorf("batch %d, of %d bytes at position %d, is not a range of its %d bytes", i, b.Size, b.Position, size)
		case b.Records < 1 || b.Records > math.MaxInt32-records:
			return fmt.Errorf("batch %d has %d records; want at least 1, and at most %d in an object", i, b.Records, math.MaxInt32)
		}
		records += b.Records
	}
	var end int64
	for _, b := range slices.SortedFunc(slices.Values(batches), func(a, b Batch) int { return cmp.Compare(a.Position, b.Position) }) {
		if b.Position < end {
			return fmt.Errorf("two batches overlap at position %d", b.Position)
		}
		end = b.Position + b.Size
	}
	return nil
}

// Abandon gives up an object whose upload or commit has failed. It makes sure of a delete
// no sooner than half the upload TTL from now, which covers an upload that is still on its way,
// even if the cleaner has deleted the key before. It does nothing to an object that was
// committed or whose id was never given out, and may be repeated.
//
// It does not end the reservation: until the cleaner claims the object, a [ControlPlane.Commit]
// can still succeed, and the object is then kept.
func (c *ControlPlane) Abandon(ctx context.Context, key string) error {
	return c.store.Objects.Abandon(ctx, meta.Object{Key: key}, c.config.UploadTTL/2)
}
