package rewrite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/objectfile"
	"github.com/ebbstream/ebb/jobs/merger"
)

// footerBytesPerItem is room for the footer. It is more than enough where extents are joined.
const footerBytesPerItem = 16

// damage is an item whose stored bytes are not what was committed.
type damage struct {
	*meta.Placed
	cause error
}

// outcome is what came of one output.
type outcome struct {
	read, written int64
	unread        map[meta.ObjectID]error // the sources that the store did not give
	settled       []*meta.Placed          // the items that have moved, or are damaged
	damage        []error
	err           error
}

// writeNext writes the plan's next objects and swaps the index to them.
func (m *Merger) writeNext(ctx context.Context, step *merger.Step) (err error) {
	plan := m.plan
	outcomes := make([]outcome, min(len(plan.outputs), objectsPerStep))
	var writing sync.WaitGroup
	for i, out := range plan.outputs[:len(outcomes)] {
		writing.Go(func() { outcomes[i].err = m.write(ctx, out, &plan.buffers[i], &outcomes[i]) })
	}
	writing.Wait()
	plan.outputs = plan.outputs[len(outcomes):]

	var unread error
	for _, o := range outcomes {
		step.Read, step.Written, step.Damage = step.Read+o.read, step.Written+o.written, append(step.Damage, o.damage...)
		if o.written > 0 {
			step.Objects++
		}
		for _, item := range o.settled {
			plan.settle(item)
		}
		for object, cause := range o.unread {
			plan.postpone(object)
			unread = cause
		}
		if err = cmp.Or(err, o.err); o.err == nil {
			step.Items++
		}
	}
	return cmp.Or(err, unread)
}

// write goes on past the sources that it can't read. It does not change the plan.
func (m *Merger) write(ctx context.Context, out output, buffers *buffers, o *outcome) (err error) {
	d := m.download(ctx, out.items, buffers)
	if o.read, o.unread = d.bytes, d.failed; d.err != nil {
		return fmt.Errorf("read the objects to merge: %w", d.err)
	}
	data, moves, damaged := m.build(slices.DeleteFunc(d.items, func(f fetched) bool { return d.failed[f.Object.ID] != nil }), buffers)
	for _, d := range damaged {
		o.settled = append(o.settled, d.Placed)
	}
	if o.damage, err = m.confirmDamage(ctx, damaged); err != nil || len(moves) == 0 {
		return err
	}
	return m.store(ctx, data, meta.Rewritten{Size: len(data), Moves: moves, Tier: out.tier, MergeAt: out.mergeAt}, o)
}

// build makes an object in the write buffer. A batch that is rebuilt can grow, so it leaves
// the rest of the items due if the object gets too large.
func (m *Merger) build(items []fetched, buffers *buffers) (data []byte, moves []meta.Move, damaged []damage) {
	plan := m.plan
	planned := len(buffers.read)
	data = objectfile.BeginMerged(slices.Grow(buffers.write[:0], planned+footerBytesPerItem*len(items)))
	for _, f := range items {
		if len(data) > planned+int(m.objectBytes())/2 {
			break
		}
		log := plan.logs[f.Log]
		grown, copied, err := m.appendCopy(data, f, log)
		if err != nil {
			damaged = append(damaged, damage{f.Placed, err})
			continue
		}
		data, moves = grown, appendMove(moves, f.Placed, copied, log, m.config.Delay.Milliseconds())
	}
	data = objectfile.FinishMerged(data, plan.footer(moves))
	buffers.write = data
	return data, moves, damaged
}

func (p *plan) footer(moves []meta.Move) (sections []objectfile.Section) {
	for i := range moves {
		to := &moves[i].To
		log := p.logs[to.Log]
		if i == 0 || to.Log != moves[i-1].To.Log {
			sections = append(sections, objectfile.Section{Partition: objectfile.Partition{Topic: log.Topic, TopicID: log.TopicUUID, Index: log.Partition}})
		}
		e := objectfile.Extent{Place: objectfile.Place{Position: int(to.Position), Size: int(to.Size)}}
		if to.DelayedID != 0 {
			e.FirstOffset, e.LastOffset, e.Delayed = -1, -1, []objectfile.DelayedRecord{{Offset: -1, ID: to.DelayedID}}
		} else {
			e.FirstOffset, e.LastOffset, e.EndPosition = to.FirstOffset, to.LastOffset, to.EndPosition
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

// confirmDamage keeps the items that are still live. The object of any other may rightly be gone.
func (m *Merger) confirmDamage(ctx context.Context, damaged []damage) (confirmed []error, err error) {
	if len(damaged) == 0 {
		return nil, nil
	}
	type place struct {
		object   meta.Object
		position int32
	}
	objects, live := map[meta.Object]bool{}, map[place]bool{}
	for _, d := range damaged {
		objects[d.Object] = true
	}
	contents, _, err := m.config.Index.Contents(ctx, slices.Collect(maps.Keys(objects)))
	for i := range contents {
		live[place{contents[i].Object, contents[i].Position}] = true
	}
	for _, d := range damaged {
		if !live[place{d.Object, d.Position}] {
			continue
		}
		log, what := m.plan.logs[d.Log], fmt.Sprintf("offsets %d-%d", d.FirstOffset, d.LastOffset)
		if d.DelayedID != 0 {
			what = fmt.Sprintf("delayed record %d", d.DelayedID)
		}
		confirmed = append(confirmed, fmt.Errorf("topic %s, partition %d, %s, in object %s: %w", log.Topic, log.Partition, what, d.Object.Key, d.cause))
	}
	return confirmed, err
}

// store takes an object through its reservation, its upload and its swap.
func (m *Merger) store(ctx context.Context, data []byte, r meta.Rewritten, o *outcome) (err error) {
	// As for any upload, none may run past half the TTL, and one that fails later is deleted again.
	uploadBy := time.Now().Add(m.config.UploadTTL / 2)
	if r.Object, err = m.config.Objects.Reserve(ctx, m.config.UploadTTL); err != nil {
		return err
	}
	defer func() {
		if err != nil && !time.Now().Before(uploadBy) {
			ctx, cancel := cleanUpContext(ctx)
			defer cancel()
			err = errors.Join(err, m.config.Objects.Abandon(ctx, r.Object, m.config.UploadTTL/2))
		}
	}()
	upload, cancel := context.WithDeadline(ctx, uploadBy)
	defer cancel()
	if err := m.config.Store.Put(upload, r.Object.Key, data); err != nil {
		return fmt.Errorf("upload a merged object: %w", err)
	}
	o.written = int64(len(data))

	for i := range r.Moves {
		r.Moves[i].To.Object = r.Object
	}
	made, err := m.config.Index.Swap(ctx, m.plan.lease, r)
	for _, move := range made {
		o.settled = append(o.settled, move.From...)
	}
	return err
}
