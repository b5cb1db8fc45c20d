// Package membudget bounds the memory that many holders take in increments, as
// connections do for the requests that they read and the responses that they build.
//
// With a plain semaphore, holders that each have a part of what they need could use it
// all up and deadlock. So one holder at a time may exceed the budget, and finish.
package membudget

import (
	"context"
	"sync"
	"sync/atomic"
)

// Budget is a number of bytes that grants share. It is safe for concurrent use.
type Budget struct {
	size    int
	waiting atomic.Int32 // grants that are blocked in Grow

	mu        sync.Mutex
	free      int           // negative after a Resize that did not fit
	overdrawn *Grant        // the one that may exceed the budget; its bytes are not taken from free
	freed     chan struct{} // closed and replaced whenever bytes are returned
}

// New returns a budget of so many bytes.
func New(bytes int) *Budget {
	return &Budget{size: bytes, free: bytes, freed: make(chan struct{})}
}

// Free returns the bytes that are left. It leaves out the grant that is overdrawn.
func (b *Budget) Free() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.free
}

// Contended reports whether a grant is waiting for memory, or the next one would have to.
func (b *Budget) Contended() bool { return b.waiting.Load() > 0 || b.Free() < 0 }

// wake is for a caller that holds the lock.
func (b *Budget) wake() {
	close(b.freed)
	b.freed = make(chan struct{})
}

// Grant is one holder's share of a budget. Calls on it must not overlap.
type Grant struct {
	budget *Budget
	bytes  int
}

// NewGrant returns an empty grant.
func (b *Budget) NewGrant() *Grant { return &Grant{budget: b} }

// Budget returns the budget that g draws on.
func (g *Grant) Budget() *Budget { return g.budget }

// Bytes returns the size of the grant.
func (g *Grant) Bytes() int { return g.bytes }

// Grow adds to the grant, waiting until the budget allows it.
func (g *Grant) Grow(ctx context.Context, bytes int) error {
	freed := g.tryGrow(bytes)
	if freed == nil {
		return nil
	}
	g.budget.waiting.Add(1)
	defer g.budget.waiting.Add(-1)
	for ; freed != nil; freed = g.tryGrow(bytes) {
		select {
		case <-freed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// TryGrow adds to the grant if that takes no wait, and reports whether it did.
func (g *Grant) TryGrow(bytes int) bool { return g.tryGrow(bytes) == nil }

// tryGrow returns nil on success, and otherwise a channel that is closed when it is
// worth trying again.
func (g *Grant) tryGrow(bytes int) <-chan struct{} {
	b := g.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.overdrawn != g && b.free < bytes {
		if b.overdrawn != nil {
			return b.freed
		}
		// What the grant holds already is returned too, so that others can use it.
		b.overdrawn = g
		b.free += g.bytes
		b.wake()
	}
	if b.overdrawn != g {
		b.free -= bytes
	}
	g.bytes += bytes
	return nil
}

// Reserve replaces the grant with one of between least and most bytes. It waits only
// for least, and holds nothing while it does.
//
// Beyond least it leaves a quarter of the budget for others to grow into, and takes at
// most half of the rest. So grants get smaller as the budget fills.
func (g *Grant) Reserve(ctx context.Context, least, most int) error {
	g.Release()
	if err := g.Grow(ctx, least); err != nil {
		return err
	}
	b := g.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if extra := min(most-least, (b.free-b.size/4)/2); extra > 0 && b.overdrawn != g {
		b.free -= extra
		g.bytes += extra
	}
	return nil
}

// Resize sets the size of the grant whether it fits or not. It is for memory that is
// allocated already.
func (g *Grant) Resize(bytes int) {
	b := g.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.overdrawn != g {
		b.free += g.bytes - bytes
		b.wake()
	}
	g.bytes = bytes
}

// Release empties the grant, which can then be used again.
func (g *Grant) Release() {
	if g.bytes == 0 {
		return
	}
	b := g.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.overdrawn == g {
		b.overdrawn = nil
	} else {
		b.free += g.bytes
	}
	g.bytes = 0
	b.wake()
}
