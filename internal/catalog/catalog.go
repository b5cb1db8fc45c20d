// Package catalog keeps a bounded view of topics and cluster settings in memory,
// so that a produce or a fetch seldom asks the control plane about them.
//
// The view is dropped whole when the control plane's catalog version changes.
// Callers do the checking as they pass: the package starts no goroutine.
package catalog

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

const (
	// maxAge is how long a change made through another broker can go unseen.
	maxAge = 250 * time.Millisecond
	// checkTimeout bounds a version check, on which every other caller waits.
	checkTimeout = 3 * time.Second
	// queryTimeout bounds the loading of what the view lacks.
	queryTimeout = 10 * time.Second
)

// Source is what a [Catalog] needs of [metastore.Topics].
type Source interface {
	CatalogVersion(ctx context.Context) (int64, error)
	ClusterLayers(ctx context.Context) (settings.Layers, error)
	List(ctx context.Context) ([]meta.Topic, error)
	Find(ctx context.Context, names []string, ids []meta.UUID) ([]meta.Topic, error)
}

// Catalog is safe for concurrent use. What it returns is shared and must not be
// modified. While the control plane is unavailable it serves what it last knew.
type Catalog struct {
	source   Source
	capacity int           // of a view, in the unit of weight
	checking chan struct{} // holds a token during a version check

	mu         sync.Mutex // guards the rest
	view       *view
	version    int64
	trustUntil time.Time
	started    uint64 // checks so far
	finished   uint64 // the number of the last check that came to a result
	checkErr   error  // its result
}

// New returns an empty catalog.
func New(source Source) *Catalog {
	return &Catalog{
		source:   source,
		capacity: viewCapacity,
		checking: make(chan struct{}, 1),
		view:     newView(viewCapacity),
	}
}

// Ref names a topic: by ID unless that is zero, otherwise by Name.
type Ref struct {
	Name string
	ID   meta.UUID
	// Partitions is how many the caller expects at least. A topic that is known
	// with fewer is read again, since it may have grown.
	Partitions int
}

// Find returns the topic of each ref, or nil where the control plane says that
// there is none. After an error, nil means only that the topic is not in memory.
func (c *Catalog) Find(ctx context.Context, refs []Ref) ([]*meta.Topic, error) {
	known := c.current(ctx)
	topics := make([]*meta.Topic, len(refs))
	var (
		missed []int
		names  []string
		ids    []meta.UUID
	)
	for i, ref := range refs {
		switch topic := known.find(ref); {
		case topic != nil && len(topic.Logs) >= ref.Partitions:
			topics[i] = topic
		case ref.ID != meta.UUID{}:
			missed, ids = append(missed, i), append(ids, ref.ID)
		case meta.CheckTopicName(ref.Name) == nil:
			missed, names = append(missed, i), append(names, ref.Name)
		}
	}
	if len(missed) == 0 {
		return topics, nil
	}

	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	loaded, err := c.source.Find(ctx, names, ids)
	if err != nil {
		return topics, fmt.Errorf("look up topics: %w", err)
	}
	// The answer comes from its own index, since the view may evict part of it.
	answer := newIndex()
	for _, topic := range loaded {
		answer.add(&topic)
		known.add(&topic)
	}
	for _, i := range missed {
		topics[i] = answer.find(refs[i])
	}
	return topics, nil
}

// All returns every topic, by name.
func (c *Catalog) All(ctx context.Context) ([]*meta.Topic, error) {
	known := c.current(ctx)
	if topics, ok := known.listing(); ok {
		return topics, nil
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	loaded, err := c.source.List(ctx)
	if err != nil {
		return nil, fmt.Errorf("list topics: %w", err)
	}
	topics := make([]*meta.Topic, len(loaded))
	for i, topic := range loaded {
		topics[i] = &topic
	}
	known.setListing(topics)
	return topics, nil
}

// Cluster returns the cluster's settings.
func (c *Catalog) Cluster(ctx context.Context) (settings.Layers, error) {
	known := c.current(ctx)
	if layers := known.cluster.Load(); layers != nil {
		return *layers, nil
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	layers, err := c.source.ClusterLayers(ctx)
	if err != nil {
		return settings.Layers{}, fmt.Errorf("read the cluster settings: %w", err)
	}
	known.cluster.Store(&layers)
	return layers, nil
}

// Invalidate drops the view. Call it after changing a topic or a policy, and
// before acknowledging the change.
func (c *Catalog) Invalidate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.view = newView(c.capacity)
}

// Refresh makes later calls see every change that was acknowledged, by any
// broker, before it was called.
func (c *Catalog) Refresh(ctx context.Context) error {
	c.mu.Lock()
	next := c.started + 1 // a check in flight may have read the version already
	c.mu.Unlock()
	return c.check(ctx, next)
}

// current returns the view, after a version check if one is due. A caller adds
// what it loads to the view that it got before loading, so that a slow load never
// puts an old topic into a newer view.
func (c *Catalog) current(ctx context.Context) *view {
	c.mu.Lock()
	known, due, next := c.view, !time.Now().Before(c.trustUntil), c.finished+1
	c.mu.Unlock()
	if !due {
		return known
	}
	_ = c.check(ctx, next) // on failure the old view is the best that there is
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.view
}

// check returns the result of a version check numbered atLeast or later, and runs
// one only if no other caller has done so by its turn.
func (c *Catalog) check(ctx context.Context, atLeast uint64) error {
	select {
	case c.checking <- struct{}{}:
		defer func() { <-c.checking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	c.mu.Lock()
	if c.finished >= atLeast {
		defer c.mu.Unlock()
		return c.checkErr
	}
	c.started++
	c.mu.Unlock()

	began := time.Now()
	bounded, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	version, err := c.source.CatalogVersion(bounded)
	if err != nil && ctx.Err() != nil {
		return ctx.Err() // this caller gave up, which tells the others nothing
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.finished = c.started
	if err != nil {
		c.checkErr, c.trustUntil = fmt.Errorf("check the catalog version: %w", err), time.Now().Add(maxAge)
		return c.checkErr
	}
	c.checkErr, c.trustUntil = nil, began.Add(maxAge)
	if version != c.version {
		c.version, c.view = version, newView(c.capacity)
	}
	return nil
}
