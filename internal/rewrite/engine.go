package rewrite

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/objectfile"
)

// engine reads, copies and uploads for a [Merger] and a [Compactor], which differ in what they
// plan and which records they keep.
type engine struct {
	config  Config
	buffers [objectsPerStep]buffers
	shrink  int // how often the steps are halved
}

// objectBytes gives a third of the memory to the buffers, of which each object has two. The
// garbage collector needs as much again.
func (e *engine) objectBytes() int64 {
	return min(e.config.Memory/3/2/objectsPerStep, maxObjectBytes) >> e.shrink
}

// adaptStepSize follows a step.
func (e *engine) adaptStepSize(ctx context.Context, wrote bool) {
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		e.shrink = min(e.shrink+1, maxShrink)
	case wrote:
		e.shrink = max(e.shrink-1, 0)
	}
}

func (e *engine) freeBuffers() { clear(e.buffers[:]) }

// store takes an object through its reservation, its upload and its swap.
func (e *engine) store(ctx context.Context, data []byte, r meta.Rewritten, swap func(meta.Rewritten) error) (err error) {
	// As for any upload, none may run past half the TTL, and one that fails later is deleted again.
	uploadBy := time.Now().Add(e.config.UploadTTL / 2)
	if r.Object, err = e.config.Objects.Reserve(ctx, e.config.UploadTTL); err != nil {
		return err
	}
	defer func() {
		if err != nil && !time.Now().Before(uploadBy) {
			ctx, cancel := cleanUpContext(ctx)
			defer cancel()
			err = errors.Join(err, e.config.Objects.Abandon(ctx, r.Object, e.config.UploadTTL/2))
		}
	}()
	upload, cancel := context.WithDeadline(ctx, uploadBy)
	defer cancel()
	if err := e.config.Store.Put(upload, r.Object.Key, data); err != nil {
		return fmt.Errorf("upload a merged object: %w", err)
	}
	for i := range r.Moves {
		r.Moves[i].To.Object = r.Object
	}
	return swap(r)
}

func footerOf(moves []meta.Move, logs map[meta.LogID]*meta.RewriteLog) (sections []objectfile.Section) {
	for i := range moves {
		to := &moves[i].To
		log := logs[to.Log]
		if i == 0 || to.Log != moves[i-1].To.Log {
			sections = append(sections, sectionOf(log, moves[i:]))
		}
		e := objectfile.Extent{Place: objectfile.Place{Position: int(to.Position), Size: int(to.Size)}}
		if to.DelayedID != 0 {
			e.FirstOffset, e.LastOffset, e.Delayed = -1, -1, []objectfile.DelayedRecord{{Offset: -1, ID: to.DelayedID}}
		} else {
			e.FirstOffset, e.LastOffset, e.EndPosition, e.MaxTime = to.FirstOffset, to.LastOffset, to.EndPosition, to.MaxTime
			e.FirstAppendTime, e.LastAppendTime, e.LeaderEpoch = to.FirstAppendTime, to.AppendTime, log.Epochs.At(to.FirstOffset)
		}
		for _, d := range to.Delivered {
			e.Delayed = append(e.Delayed, objectfile.DelayedRecord{Offset: d.Offset, ID: d.DelayedID})
		}
		section := &sections[len(sections)-1]
		section.Extents = append(section.Extents, e)
	}
	return sections
}

// sectionOf takes the moves from the log's first on.
func sectionOf(log *meta.RewriteLog, moves []meta.Move) objectfile.Section {
	state, last := objectfile.LogState{LeaderEpoch: log.Epochs.Current(), Version: log.Version}, int64(-1)
	for i := 0; i < len(moves) && moves[i].To.Log == log.ID && moves[i].To.DelayedID == 0; i++ {
		last = moves[i].To.LastOffset
	}
	for _, r := range log.Aborted.Overlapping(moves[0].To.FirstOffset, last) {
		state.Aborted = append(state.Aborted, objectfile.AbortedRange(r))
	}
	if log.Version > 0 {
		state.Start, state.CompactedTo, state.ControlsTo = log.Start, log.CompactedTo, log.ControlsTo
		for _, start := range log.Epochs {
			state.Epochs = append(state.Epochs, objectfile.EpochStart(start))
		}
	}
	return objectfile.Section{Partition: objectfile.Partition{Topic: log.Topic, TopicID: log.TopicUUID, Index: log.Partition}, Log: state}
}
