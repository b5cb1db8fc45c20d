package reader

import (
	"slices"
	"sync"

	"github.com/ebbstream/ebb/internal/meta"
)

// A watcher makes cursors due when their logs change. It is told of this broker's
// commits, and learns of everything else by one poll for all of them.
type watcher struct {
	store  Logs
	needed chan struct{} // starts the polling
	// checksums were read just before the last comparison of each block. Only the poll uses them.
	checksums map[logBlock]int64

	mu         sync.Mutex
	watched    map[*Subscription]bool
	byLog      map[meta.LogID][]*cursor // of the watched subscriptions
	blocks     map[logBlock]blockMask   // the keys of byLog
	uncompared map[logBlock]bool        // the blocks with a cursor that no poll has compared
}

func newWatcher(store Logs) *watcher {
	return &watcher{
		store:      store,
		needed:     make(chan struct{}, 1),
		watched:    make(map[*Subscription]bool),
		byLog:      make(map[meta.LogID][]*cursor),
		blocks:     make(map[logBlock]blockMask),
		uncompared: make(map[logBlock]bool),
	}
}

// watch, unwatch, link and unlink need the lock.
func (wr *watcher) watch(s *Subscription) {
	if !wr.watched[s] {
		wr.watched[s] = true
		for _, c := range s.cursors {
			wr.link(c)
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

func (wr *watcher) link(c *cursor) {
	b, bit := blockOf(c.rng.Log)
	wr.byLog[c.rng.Log] = append(wr.byLog[c.rng.Log], c)
	wr.blocks[b] |= bit
}

func (wr *watcher) unlink(c *cursor) {
	log := c.rng.Log
	wr.byLog[log] = slices.DeleteFunc(wr.byLog[log], func(other *cursor) bool { return other == c })
	if len(wr.byLog[log]) > 0 {
		return
	}
	delete(wr.byLog, log)
	b, bit := blockOf(log)
	wr.blocks[b] &^= bit
	if wr.blocks[b] == 0 {
		delete(wr.blocks, b)
	}
}

// located notes what a lookup has found, for the poll to compare with.
func (wr *watcher) located(cursors []*cursor, spans []meta.Span) {
	wr.mu.Lock()
	defer wr.mu.Unlock()
	for i, c := range cursors {
		if !c.known {
			b, _ := blockOf(c.rng.Log)
			wr.uncompared[b] = true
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
