// Package audit compares the control plane with the object store. [Check] looks
// for damage, and [Measure] tells where a topic's dead bytes are.
//
// Both need the two stores and no broker, lock nothing, and are correct while
// brokers write and delete. Their memory does not depend on the cluster's size.
package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/objectstore"
)

const (
	// MinUnknownAge is how old an unknown object must be before it is deleted. It is far
	// beyond the time that an upload takes, and the error of the store's clock.
	MinUnknownAge = 24 * time.Hour

	getTimeout = time.Minute
	smallGets  = 16 // at once
)

// Store is what an audit needs of an object store: it can't change one.
type Store interface {
	Get(ctx context.Context, key string, offset, length int64) ([]byte, error)
	List(ctx context.Context, prefix string) iter.Seq2[objectstore.Info, error]
}

// Config describes a check. The first three fields are required.
type Config struct {
	Index *Index
	Store Store
	// Report gets each finding once it is certain. An error ends the check.
	Report func(adminapi.Finding) error
	// Progress is called often. Like Report, it runs on the caller's goroutine.
	Progress func(adminapi.CheckProgress)

	// Deep also reads every object. With Deadlines it checks those of the unreadable bytes.
	Deep      bool
	Deadlines Deadlines
	// DeleteUnknown queues unknown objects that are over a day old for the cleaner.
	DeleteUnknown bool

	bounds
}

// bounds limit a check's memory and its transactions. Only tests set them.
type bounds struct {
	page    int // rows of a transaction
	window  int // objects in memory, at 56 bytes each
	batches int // batches in memory, at 20 bytes each
	recount int // rows of a table that can be summed in one snapshot
}

// Check audits a cluster. After an error the findings so far still hold.
//
// Extents have no index by object. So it takes a window of objects into memory,
// goes through the store's listing and all references for those, and then takes
// the next window.
func Check(ctx context.Context, config Config) (adminapi.CheckSummary, error) {
	config.bounds = bounds{
		page: cmp.Or(config.page, 5000), window: cmp.Or(config.window, 2_000_000),
		batches: cmp.Or(config.batches, 4_000_000), recount: cmp.Or(config.recount, 500_000),
	}
	c := &checker{Config: config, summary: adminapi.CheckSummary{
		Deep: config.Deep, Findings: map[adminapi.FindingKind]int64{}, UnreadableTopics: map[string]int64{},
	}}
	err := c.run(ctx)
	return c.summary, err
}

// checker is the state of one call to Check.
type checker struct {
	Config
	summary  adminapi.CheckSummary
	progress adminapi.CheckProgress

	// deleteBefore is zero unless unknown objects are to be deleted.
	deleteBefore time.Time
	// hasDangling says that records refer to objects without a row, which look unknown.
	hasDangling bool
}

func (c *checker) run(ctx context.Context) error {
	if c.DeleteUnknown {
		now, err := c.Index.trustedTime(ctx)
		if err != nil {
			return err
		}
		c.deleteBefore = now.Add(-MinUnknownAge)
	}
	objects, err := c.checkTotals(ctx)
	if err != nil {
		return err
	}
	if err := c.checkLogs(ctx); err != nil {
		return err
	}
	for w := (&window{}); !w.last(); {
		c.progress.Round++
		c.progress.Rounds = max(c.progress.Round, int(objects/int64(c.window))+1)
		if err := c.load(ctx, w); err != nil {
			return err
		}
		for _, step := range []func(context.Context, *window) error{c.countRefs, c.compareListing, c.reportFaults, c.checkContents} {
			if err := step(ctx, w); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *checker) begin(stage string) {
	c.progress.Stage, c.progress.Done = stage, 0
	c.advance(0)
}

func (c *checker) advance(items int) {
	c.progress.Done += int64(items)
	if c.Progress != nil {
		c.Progress(c.progress)
	}
}

func (c *checker) report(f adminapi.Finding) error {
	c.summary.Findings[f.Kind]++
	return c.Report(f)
}

// each visits the rows of a scan.
func each[Row any](c *checker, scan iter.Seq2[[]Row, error], visit func(Row) error) error {
	for page, err := range scan {
		if err != nil {
			return err
		}
		for _, row := range page {
			if err := visit(row); err != nil {
				return err
			}
		}
		c.advance(len(page))
	}
	return nil
}

// eachLog visits every log and extent, and counts the extents as progress.
func (c *checker) eachLog(ctx context.Context, visit func(*logPart) error) error {
	return each(c, c.Index.scanLogs(ctx, c.page), func(part *logPart) error {
		c.progress.Done += int64(len(part.Extents)) - 1
		return visit(part)
	})
}

// eachReference visits the delayed records and extents. One that is delivered meanwhile may
// be visited as both, but is never missed.
func (c *checker) eachReference(ctx context.Context, visit func(reference) error) error {
	if err := each(c, c.Index.scanDelayed(ctx, c.page), visit); err != nil {
		return err
	}
	return c.eachLog(ctx, func(part *logPart) error {
		for _, extent := range part.Extents {
			if err := visit(extent); err != nil {
				return err
			}
		}
		return nil
	})
}

// get reads a range, and returns an absent object as not found, with no error.
func get(ctx context.Context, store Store, key string, offset, length int64) (data []byte, found bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, getTimeout)
	defer cancel()
	data, err = store.Get(ctx, key, offset, length)
	switch {
	case errors.Is(err, objectstore.ErrNotFound):
		return nil, false, nil
	case err != nil:
		return nil, false, fmt.Errorf("read the object store: %w", err)
	}
	return data, true, nil
}
