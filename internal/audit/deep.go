package audit

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/batch"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/objectfile"
)

const (
	wholeGets      = 4 // at once
	objectsPerStep = 32
	// objectOverhead is the memory of an object's list of batches, in batches.
	objectOverhead = 8
)

// intactBatch is a batch whose CRC is correct.
type intactBatch struct {
	offset               int64 // only if a rewrite has stamped it
	position, size, span int32
	topic                int32 // index in its object's topics
	needed               bool  // consumers can get all of it, now or after an undo
}

// objectContents is what the store has in an object.
type objectContents struct {
	batches       []intactBatch // by position
	topics        []string
	mayAwaitPurge bool // a row of its unreadable records was seen
}

// search returns the index of the first batch at or after a position.
func (o *objectContents) search(position int32) int {
	i, _ := slices.BinarySearchFunc(o.batches, position, func(b intactBatch, at int32) int { return cmp.Compare(b.position, at) })
	return i
}

// checkContents reads each object of the window once, however many extents it
// has. It remembers the batches of as many as fit, and then goes through the
// references to those.
func (c *checker) checkContents(ctx context.Context, w *window) error {
	if !c.Deep {
		return nil
	}
	for done := 0; done < len(w.objects); {
		c.begin("reading objects")
		c.advance(done)
		contents := map[meta.ObjectID]*objectContents{}
		for held := 0; held < c.batches && done < len(w.objects); {
			step := w.objects[done:min(done+objectsPerStep, len(w.objects))]
			batches, err := c.readObjects(ctx, step, contents)
			if err != nil {
				return err
			}
			held, done = held+batches, done+len(step)
			c.advance(len(step))
		}

		c.begin("matching records")
		err := c.eachReference(ctx, func(r reference) error {
			o := contents[r.Object.ID]
			if o == nil || !insideObject(r) {
				return nil
			}
			o.markReferenced(r)
			if r.stored() && !o.matches(r) {
				return c.confirmCorrupt(ctx, r)
			}
			return nil
		})
		if err == nil {
			err = c.checkErasure(ctx, contents)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readObjects adds the objects to contents, and returns their memory, in batches.
func (c *checker) readObjects(ctx context.Context, objects []object, contents map[meta.ObjectID]*objectContents) (held int, err error) {
	wanted := slices.DeleteFunc(slices.Clone(objects), func(o object) bool { return o.Size == 0 || o.missing || o.wrongSize })
	read, damage := make([]objectContents, len(wanted)), make([]error, len(wanted))
	err = inParallel(ctx, wholeGets, wanted, func(ctx context.Context, i int, o object) error {
		for range 2 { // the first read may have been damaged in transit
			data, found, err := get(ctx, c.Store, c.Index.cluster.KeyOf(o.ObjectName), 0, int64(o.Size))
			damage[i] = nil
			if !found {
				return err
			}
			read[i], damage[i] = findIntact(data)
			if damage[i] == nil {
				break
			}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	for i, o := range wanted {
		contents[o.ID] = &read[i]
		held += cap(read[i].batches) + objectOverhead
		if damage[i] != nil && o.refsAfter > 0 {
			detail := fmt.Sprintf("outside its records: %v", damage[i])
			if err := c.report(adminapi.Finding{Kind: Corrupt, Object: c.Index.cluster.KeyOf(o.ObjectName), Detail: detail}); err != nil {
				return 0, err
			}
		}
	}
	return held, nil
}

// findIntact lists an object's good batches by position.
func findIntact(data []byte) (o objectContents, err error) {
	sections, err := objectfile.Decode(data)
	for _, section := range sections {
		if len(o.topics) == 0 || o.topics[len(o.topics)-1] != section.Partition.Topic {
			o.topics = append(o.topics, section.Partition.Topic)
		}
		for _, p := range section.Places() {
			for at := p.Position; at < p.Position+p.Size; {
				b, _, damage := batch.Cut(data[at : p.Position+p.Size])
				if damage != nil {
					break
				}
				o.batches = append(o.batches, intactBatch{
					offset: b.BaseOffset(), position: int32(at), size: int32(b.Size()), span: int32(b.Span()), topic: int32(len(o.topics) - 1),
				})
				at += b.Size()
			}
		}
	}
	return o, err
}

// offsetOf is [meta.Extent.OffsetOf] for a batch that has that offset in its header.
func (r *reference) offsetOf(stamped, next int64) int64 {
	if r.Merged {
		return max(stamped, next)
	}
	return next
}

// canEndAt is [meta.Extent.CanEndAt], where duplicates have taken offsets too.
func (r *reference) canEndAt(next int64) bool {
	return (&meta.Extent{LastOffset: r.LastOffset, Merged: r.Merged}).CanEndAt(next - int64(r.Duplicates))
}

// matches reports whether r is exactly a run of the batches, with all their records.
func (o *objectContents) matches(r reference) bool {
	batches, i := o.batches, o.search(r.Position)
	at, end, next := r.Position, r.Position+r.Size, r.FirstOffset
	for ; at < end && i < len(batches) && batches[i].position == at; i++ {
		at, next = at+batches[i].size, r.offsetOf(batches[i].offset, next)+int64(batches[i].span)
	}
	return at == end && r.canEndAt(next)
}

// confirmCorrupt reads r as a fetch would, which needs no footer.
func (c *checker) confirmCorrupt(ctx context.Context, r reference) error {
	data, found, err := get(ctx, c.Store, c.Index.cluster.KeyOf(r.Object), int64(r.Position), int64(r.Size))
	if err != nil {
		return err
	}
	if !found {
		rows, err := c.Index.findObjects(ctx, []meta.ObjectID{r.Object.ID})
		if err != nil || rows[r.Object].Refs == 0 {
			return err
		}
		return c.report(c.findingFor(r, Missing, "the store does not have the object"))
	}

	next := r.FirstOffset
	for at := 0; at < int(r.Size); {
		b, _, err := batch.Cut(data[at:])
		if err != nil {
			// What follows is lost too: its offsets depend on this batch's count.
			r.FirstOffset = min(next, r.LastOffset)
			return c.report(c.findingFor(r, Corrupt, "at byte %d: %v", int(r.Position)+at, err))
		}
		at, next = at+b.Size(), r.offsetOf(b.BaseOffset(), next)+b.Span()
	}
	if !r.canEndAt(next) {
		return c.report(c.findingFor(r, Corrupt, "the batches' record count is %d, and %d were committed",
			next-r.FirstOffset, r.LastOffset+1-r.FirstOffset+int64(r.Duplicates)))
	}
	return nil
}
