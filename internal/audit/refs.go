package audit

import (
	"context"
	"fmt"
)

// refCounts is an object's references, counted with no snapshot across the scans.
//
// A committed object gains no reference. One can move, from a delayed record to an
// extent or a release, or go, and then the count in the object's row falls with it.
// So the count and the delayed records are each read twice, around the other scans:
//
//	count, delayed records, extents and releases, delayed records, count
//
// The extents, the releases and the later delayed records are distinct references that
// existed at the start, so they are at most the earlier count. Each reference that exists
// at the end was seen among the extents, the releases or the earlier delayed records, so
// those are at least the later count. Breaking either bound is damage whatever ran
// meanwhile, and for an object that did not change the two bounds are equal.
//
// A swap moves references in other ways, so an object that a rewrite has leased is not judged.
type refCounts struct {
	delayedBefore, extentsAndReleases, delayedAfter int32
	refsAfter                                       int32 // 0 if the row has gone
	rewritten                                       bool
}

// swapMargin is how long after its lease a swap may still commit, in ms.
const swapMargin = 60_000

func (o *object) tooLow() bool { return o.extentsAndReleases+o.delayedAfter > o.Refs }

func (o *object) tooHigh() bool { return o.extentsAndReleases+o.delayedBefore < o.refsAfter }

func (o *object) miscounted() bool { return !o.rewritten && (o.tooLow() || o.tooHigh()) }

func (o *object) describeCount() string {
	if o.tooLow() {
		return fmt.Sprintf("the object's count is %d and its references are %d, so it can be deleted too soon", o.Refs, o.extentsAndReleases+o.delayedAfter)
	}
	return fmt.Sprintf("the object's count is %d and its references are %d, so it will never be deleted", o.refsAfter, o.extentsAndReleases+o.delayedBefore)
}

// countRefs fills in the refCounts of a window that has just been loaded.
func (c *checker) countRefs(ctx context.Context, w *window) error {
	c.begin("counting references")
	for _, scan := range []struct {
		table refTable
		add   func(t *refCounts, refs int32)
	}{
		{delayedRefs, func(t *refCounts, refs int32) { t.delayedBefore += refs }},
		{extentRefs, func(t *refCounts, refs int32) { t.extentsAndReleases += refs }},
		{releaseRefs, func(t *refCounts, refs int32) { t.extentsAndReleases += refs }},
		{delayedRefs, func(t *refCounts, refs int32) { t.delayedAfter += refs }},
	} {
		err := each(c, c.Index.scanRefs(ctx, scan.table, c.page), func(row rowRefs) error {
			if o := w.find(row.Object); o != nil {
				scan.add(&o.refCounts, row.Refs)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}

	for page, err := range c.Index.scanObjects(ctx, w.after, c.page) {
		if err != nil {
			return err
		}
		for _, row := range page {
			if o := w.find(row.ID); o != nil {
				o.refsAfter, o.rewritten = row.Refs, row.LeasedUntil > w.loadedAt-swapMargin
			}
		}
		c.advance(len(page))
		if len(page) > 0 && page[len(page)-1].ID >= w.through {
			break
		}
	}
	for _, o := range w.objects {
		if o.refsAfter > 0 && (o.rewritten || o.refsAfter != o.Refs || o.delayedBefore != o.delayedAfter) {
			c.summary.Changing++
		}
	}
	return nil
}
