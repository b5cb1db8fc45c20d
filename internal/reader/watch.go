package reader

import (
	"context"
	"sync"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

const (
	pollInterval = 100 * time.Millisecond
	pollTimeout  = 5 * time.Second
)

// A waiter is a fetch that may have to wait.
type waiter struct {
	ranges []meta.Range
	woken  chan struct{} // holds a wake-up that comes while the fetch is not waiting
	seen   []meta.Span   // the result of its last lookup; guarded by the watcher's lock
}

func (w *waiter) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

// isBehind reports whether a poll found a change that the waiter has not seen. The poll may
// be older than the waiter's own lookup, so only higher bounds count.
func (w *waiter) isBehind(asked map[meta.LogID]bool, found map[meta.LogID]meta.Bounds) bool {
	for i, rng := range w.ranges {
		bounds, exists := found[rng.Log]
		if asked[rng.Log] && (!exists || bounds.End > w.seen[i].Bounds.End || bounds.Start > rng.Offset) {
			return true
		}
	}
	return false
}

// A watcher wakes fetches when their logs change. It is told of this broker's
// commits, and learns of everything else by one poll for all of them.
type watcher struct {
	store  Logs
	needed chan struct{} // starts the polling

	mu     sync.Mutex
	byLog  map[meta.LogID]map[*waiter]bool
	parked map[*waiter]bool // those that found too few bytes and are waiting
}

func newWatcher(store Logs) *watcher {
	return &watcher{
		store:  store,
		needed: make(chan struct{}, 1),
		byLog:  make(map[meta.LogID]map[*waiter]bool),
		parked: make(map[*waiter]bool),
	}
}

// watch returns a waiter that local commits wake, until it is forgotten.
func (wr *watcher) watch(ranges []meta.Range) *waiter {
	w := &waiter{ranges: ranges, woken: make(chan struct{}, 1)}
	wr.mu.Lock()
	defer wr.mu.Unlock()
	for _, rng := range ranges {
		if wr.byLog[rng.Log] == nil {
			wr.byLog[rng.Log] = make(map[*waiter]bool)
		}
		wr.byLog[rng.Log][w] = true
	}
	return w
}

// park has the poll wake w once its logs differ from what it has seen.
func (wr *watcher) park(w *waiter, seen []meta.Span) {
	wr.mu.Lock()
	defer wr.mu.Unlock()
	w.seen = seen
	wr.parked[w] = true
	select {
	case wr.needed <- struct{}{}:
	default:
	}
}

func (wr *watcher) forget(w *waiter) {
	wr.mu.Lock()
	defer wr.mu.Unlock()
	delete(wr.parked, w)
	for _, rng := range w.ranges {
		delete(wr.byLog[rng.Log], w)
		if len(wr.byLog[rng.Log]) == 0 {
			delete(wr.byLog, rng.Log)
		}
	}
}

func (wr *watcher) notify(extents []meta.Extent) {
	wr.mu.Lock()
	defer wr.mu.Unlock()
	for _, e := range extents {
		for w := range wr.byLog[e.Log] {
			w.wake()
		}
	}
}

// run polls while any fetch is parked, until ctx ends.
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

// poll reports whether any fetch was parked.
func (wr *watcher) poll(ctx context.Context) bool {
	logs, asked := wr.parkedLogs()
	if len(logs) == 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	found, err := wr.store.Bounds(ctx, logs)
	if err != nil {
		// The fetches wait until their timeout. If the fault lasts, the next ones report it.
		return true
	}
	wr.mu.Lock()
	defer wr.mu.Unlock()
	for w := range wr.parked {
		if w.isBehind(asked, found) {
			w.wake()
		}
	}
	return true
}

// parkedLogs returns the logs that parked fetches wait for, as a list and a set.
func (wr *watcher) parkedLogs() (logs []meta.LogID, set map[meta.LogID]bool) {
	wr.mu.Lock()
	defer wr.mu.Unlock()
	set = make(map[meta.LogID]bool)
	for w := range wr.parked {
		for _, rng := range w.ranges {
			if !set[rng.Log] {
				set[rng.Log] = true
				logs = append(logs, rng.Log)
			}
		}
	}
	return logs, set
}
