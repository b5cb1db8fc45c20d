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
	position, size, records int32
	topic                   int32 // index in its object's topics
	needed                  bool  // consumers can get all of it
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
			if r.Readable() && !o.matches(r) {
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
				o.batches = append(o.batches, intactBatch{position: int32(at), size: int32(b.Size()), records: b.Count(), topic: int32(len(o.topics) - 1)})
				at += b.Size()
			}
		}
	}
	return o, err
}

// storedRecords is how many records the batches of r must have.
func storedRecords(r reference) int64 {
	return r.LastOffset - r.FirstOffset + 1 + int64(r.Duplicates)
}

// matches reports whether r is exactly a run of the batches, with all their records.
func (o *objectContents) matches(r reference) bool {
	batches, i := o.batches, o.search(r.Position)
	at, end, records := r.Position, r.Position+r.Size, int64(0)
	for ; at < end && i < len(batches) && batches[i].position == at; i++ {
		at, records = at+batches[i].size, records+int64(batches[i].records)
	}
	return at == end && records == storedRecords(r)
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

	var records int64
	for at := 0; at < int(r.Size); {
		b, _, err := batch.Cut(data[at:])
		if err != nil {
			// What follows is lost too: its offsets depend on this batch's count.
			r.FirstOffset = min(r.FirstOffset+records, r.LastOffset)
			return c.report(c.findingFor(r, Corrupt, "at byte %d: %v", int(r.Position)+at, err))
		}
		at, records = at+b.Size(), records+int64(b.Count())
	}
	if records != storedRecords(r) {
		return c.report(c.findingFor(r, Corrupt, "the batches' record count is %d, and %d were committed", records, storedRecords(r)))
	}
	return nil
}
