package audit

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/clustermarker"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/units"
	"github.com/ebbstream/ebb/objectstore"
)

const (
	objectsPerLookup = 256
	maxForeignKeys   = 10
)

// unmatchedObject is a listed object of this cluster that is not in the window.
type unmatchedObject struct {
	objectstore.Info
	name meta.ObjectName
}

// compareListing matches the window with the store. A listing is not a snapshot, so each
// difference is checked again before it is reported.
func (c *checker) compareListing(ctx context.Context, w *window) error {
	c.begin("listing the store")
	var unmatched []unmatchedObject
	for info, err := range c.Store.List(ctx, "") {
		if err != nil {
			return err
		}
		c.advance(1)
		name, ours := c.Index.cluster.NameOf(info.Key)
		switch o := w.find(name.ID); {
		case !ours && w.after == 0 && info.Key != clustermarker.Key:
			c.summary.Foreign++
			if c.summary.Foreign <= maxForeignKeys {
				c.summary.ForeignKeys = append(c.summary.ForeignKeys, info.Key)
			}
		case !ours || name.ID <= w.after || name.ID > w.through:
		case o != nil && o.ObjectName == name:
			o.listedSize = int32(min(info.Size, math.MaxInt32))
		default:
			unmatched = append(unmatched, unmatchedObject{info, name})
		}
		if len(unmatched) == objectsPerLookup {
			if err := c.confirmUnknown(ctx, unmatched); err != nil {
				return err
			}
			unmatched = nil
		}
	}
	if err := c.confirmUnknown(ctx, unmatched); err != nil {
		return err
	}

	c.begin("confirming differences")
	var mismatched []*object
	for i := range w.objects {
		if o := &w.objects[i]; o.refsAfter > 0 && o.listedSize != o.Size {
			mismatched = append(mismatched, o)
		}
	}
	for some := range slices.Chunk(mismatched, objectsPerLookup) {
		if err := c.confirmMissing(ctx, some); err != nil {
			return err
		}
		c.advance(len(some))
	}
	return nil
}

// confirmMissing asks the store first and the control plane second. An object that
// has references both before and after a read must have been there for it.
func (c *checker) confirmMissing(ctx context.Context, mismatched []*object) error {
	ids := make([]meta.ObjectID, len(mismatched))
	err := inParallel(ctx, smallGets, mismatched, func(ctx context.Context, i int, o *object) error {
		ids[i] = o.ID
		end, found, err := get(ctx, c.Store, c.Index.cluster.KeyOf(o.ObjectName), max(int64(o.Size)-1, 0), 2)
		o.missing, o.wrongSize = !found, found && len(end) != 1 && o.listedSize != notListed
		return err
	})
	if err != nil {
		return err
	}
	rows, err := c.Index.findObjects(ctx, ids)
	for _, o := range mismatched {
		if rows[o.ObjectName].Refs == 0 {
			o.missing, o.wrongSize = false, false
		}
	}
	return err
}

// confirmUnknown asks the control plane first and the store second. A row is made
// before its upload and dropped after its delete, so an object that is there both
// before and after the lookup of its row must have had one.
func (c *checker) confirmUnknown(ctx context.Context, unmatched []unmatchedObject) error {
	ids := make([]meta.ObjectID, len(unmatched))
	for i, s := range unmatched {
		ids[i] = s.name.ID
	}
	rows, err := c.Index.findObjects(ctx, ids)
	if err != nil {
		return err
	}
	unmatched = slices.DeleteFunc(unmatched, func(s unmatchedObject) bool { return rows[s.name].ID != 0 })
	present := make([]bool, len(unmatched))
	err = inParallel(ctx, smallGets, unmatched, func(ctx context.Context, i int, s unmatchedObject) (err error) {
		_, present[i], err = get(ctx, c.Store, s.Key, 0, 1)
		return err
	})
	if err != nil {
		return err
	}
	var unknown []unmatchedObject
	for i, s := range unmatched {
		if present[i] {
			unknown = append(unknown, s)
		}
	}
	return c.reportUnknown(ctx, unknown)
}

func (c *checker) reportUnknown(ctx context.Context, unknown []unmatchedObject) (err error) {
	old := func(s unmatchedObject) bool { return !s.Modified.IsZero() && s.Modified.Before(c.deleteBefore) }
	var (
		toDelete []meta.ObjectName
		queued   map[meta.ObjectName]bool
	)
	for _, s := range unknown {
		if old(s) && !c.hasDangling {
			toDelete = append(toDelete, s.name)
		}
	}
	if len(toDelete) > 0 {
		queued, err = c.Index.queueUnknown(ctx, toDelete)
		if err != nil {
			return err
		}
		c.summary.Queued += int64(len(queued))
	}

	for _, s := range unknown {
		detail := fmt.Sprintf("the object has no row; %s, written %s", units.FormatSize(s.Size), s.Modified.UTC().Format(time.RFC3339))
		switch {
		case !c.DeleteUnknown:
		case queued[s.name]:
			detail += "; queued for deletion"
		case c.hasDangling:
			detail += "; kept, since dangling records may need it"
		case !old(s):
			detail += "; kept, since it is younger than " + units.FormatDuration(MinUnknownAge)
		default:
			detail += "; kept, since the number that ends its key is in use or not yet given out"
		}
		finding := adminapi.Finding{Kind: Unknown, Object: s.Key, Queued: queued[s.name], Detail: detail, Bytes: s.Size, WrittenAt: s.Modified.UTC()}
		if err := c.report(finding); err != nil {
			return err
		}
	}
	return nil
}

// inParallel calls do for each item, up to limit at once, until the first error.
func inParallel[T any](ctx context.Context, limit int, items []T, do func(ctx context.Context, i int, item T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i, item := range items {
		group.Go(func() error { return do(ctx, i, item) })
	}
	return group.Wait()
}
