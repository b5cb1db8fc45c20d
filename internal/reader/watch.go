package reader

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

const (
	pollInterval = 100 * time.Millisecond
	pollTimeout  = 5 * time.Second
	// watchTimeout is how long a subscription stays watched without a fetch, so that nothing
	// is polled for a consumer that has gone.
	watchTimeout = 5 * time.Second
)

// A watcher makes cursors due when their logs change. It is told of this broker's
// commits, and learns of everything else by one poll for all of them.
type watcher struct {
	store  Logs
	needed chan struct{} // starts the polling
	// sums are of the bounds that the cursors were last compared with. Only the poll uses them.
	sums map[meta.LogBlock]meta.BoundsSum

	mu         sync.Mutex
	watched    map[*Subscription]bool
	byLog      map[meta.LogID][]*cursor // of the watched subscriptions
	uncompared map[meta.LogBlock]bool   // those with a cursor that no poll has compared
}

func newWatcher(store Logs) *watcher {
	return &watcher{
		store:      store,
		needed:     make(chan struct{}, 1),
		watched:    make(map[*Subscription]bool),
		byLog:      make(map[meta.LogID][]*cursor),
		uncompared: make(map[meta.LogBlock]bool),
	}
}

// watch, unwatch and unlink need the lock.
func (wr *watcher) watch(s *Subscription) {
	if !wr.watched[s] {
		wr.watched[s] = true
		for log, c := range s.cursors {
			wr.byLog[log] = append(wr.byLog[log], c)
		}
	}
}

func (wr *watcher) unwatch(s *Subscription) {
	if wr.watched[s] {
		delete(wr.watched, s)
		for _, c := range s.cursors {
			wr.unlink(c)
		}
	}
}

func (wr *watcher) unlink(c *cursor) {
	log := c.rng.Log
	if wr.byLog[log] = slices.DeleteFunc(wr.byLog[log], func(other *cursor) bool { return other == c }); len(wr.byLog[log]) == 0 {
		delete(wr.byLog, log)
	}
}

// located notes what a lookup has found, for the poll to compare with.
func (wr *watcher) located(cursors []*cursor, spans []meta.Span) {
	wr.mu.Lock()
	defer wr.mu.Unlock()
	for i, c := range cursors {
		if !c.known {
			wr.uncompared[meta.BlockOf(c.rng.Log)] = true
		}
		c.seen, c.known = spans[i].Bounds, spans[i].Err == nil
	}
}

// notify takes the logs of one change together, so that a fetch that it wakes finds them all.
func (wr *watcher) notify(logs ...meta.LogID) {
	wr.mu.Lock()
	defer wr.mu.Unlock()
	for _, log := range logs {
		for _, c := range wr.byLog[log] {
			c.markDue()
		}
	}
}

func (wr *watcher) startPolling() {
	select {
	case wr.needed <- struct{}{}:
	default:
	}
}

// run polls while any log is watched, until ctx ends.
func (wr *watcher) run(ctx context.Context) {
	for {
		select {
		case <-wr.needed:
		case <-ctx.Done():
			return
		}
		for more := true; more; more = wr.poll(ctx) {
			select {
			case <-time.After(pollInterval):
			case <-ctx.Done():
				return
			}
		}
	}
}

// poll reports whether any log was watched.
func (wr *watcher) poll(ctx context.Context) bool {
	logs := wr.logsToPoll()
	if len(logs) == 0 {
		wr.sums = nil
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	if err := wr.findChanges(ctx, logs); err != nil {
		// The fetches wait until their timeout. If the fault lasts, the next ones report it.
		wr.sums = nil
		wr.mu.Lock()
		defer wr.mu.Unlock()
		for s := range wr.watched {
			s.outdated = true
		}
	}
	return true
}

// logsToPoll drops the subscriptions that are no longer fetched, and the sums that don't
// speak for all of their cursors.
func (wr *watcher) logsToPoll() []meta.LogID {
	wr.mu.Lock()
	defer wr.mu.Unlock()
	for s := range wr.watched {
		if !s.idleSince.IsZero() && time.Since(s.idleSince) >= watchTimeout {
			wr.unwatch(s)
		}
	}
	for block := range wr.uncompared {
		delete(wr.sums, block)
	}
	clear(wr.uncompared)
	return slices.AppendSeq(make([]meta.LogID, 0, len(wr.byLog)), maps.Keys(wr.byLog))
}

// findChanges reads the bounds of the logs in the blocks whose sums have changed.
func (wr *watcher) findChanges(ctx context.Context, logs []meta.LogID) (err error) {
	sums := make(map[meta.LogBlock]meta.BoundsSum)
	if len(wr.sums) > 0 && len(logs) > meta.LogsPerBlock { // for fewer, the sums would save nothing
		if sums, err = wr.store.BoundsSums(ctx, logs); err != nil {
			return err
		}
		maps.DeleteFunc(sums, func(block meta.LogBlock, sum meta.BoundsSum) bool { return sum != wr.sums[block] })
		logs = slices.DeleteFunc(logs, func(log meta.LogID) bool { return sums[meta.BlockOf(log)].Logs > 0 })
	}
	if wr.sums = sums; len(logs) == 0 {
		return nil
	}
	found, err := wr.store.Bounds(ctx, logs)
	if err != nil {
		return err
	}
	for log, bounds := range found {
		sums[meta.BlockOf(log)] = sums[meta.BlockOf(log)].Plus(bounds)
	}
	wr.compare(logs, found)
	return nil
}

// compare makes due the cursors that have not seen what the poll found. The poll may be older
// than a cursor's own lookup, so only higher bounds count.
func (wr *watcher) compare(asked []meta.LogID, found map[meta.LogID]meta.Bounds) {
	wr.mu.Lock()
	defer wr.mu.Unlock()
	for _, log := range asked {
		bounds, exists := found[log]
		for _, c := range wr.byLog[log] {
			if c.known && (!exists || bounds.End > c.seen.End || bounds.Start > c.seen.Start) {
				c.markDue()
			}
		}
	}
}
