// Package coalesce lets concurrent callers share a query. Unlike with singleflight, a caller never
// joins a query that has begun, so its answer has every change that was made before it asked.
package coalesce

import (
	"context"
	"sync"
)

// Query runs a function for one batch of callers at a time, on the goroutine of one of them.
// It is safe for concurrent use.
type Query[Arg, Result any] struct {
	run     func(context.Context, []Arg) (Result, error)
	running chan struct{} // a lock, held during run

	mu   sync.Mutex
	next *batch[Arg, Result] // nil until somebody joins it
}

type batch[Arg, Result any] struct {
	args []Arg

	done      chan struct{} // closed once the rest is set
	result    Result
	err       error
	cancelled bool // err is owed to the context of the caller who ran it
}

// New returns a query that gives run the arguments of all callers in a batch.
func New[Arg, Result any](run func(context.Context, []Arg) (Result, error)) *Query[Arg, Result] {
	return &Query[Arg, Result]{run: run, running: make(chan struct{}, 1)}
}

// Do returns the result of a run that begins after the call. Other callers get the same value.
func (q *Query[Arg, Result]) Do(ctx context.Context, args ...Arg) (Result, error) {
	for {
		b := q.join(args)
		select {
		case <-b.done:
		case q.running <- struct{}{}:
			if q.runIfNext(ctx, b) {
				return b.result, b.err
			}
		case <-ctx.Done():
			return *new(Result), ctx.Err()
		}
		if !b.cancelled {
			return b.result, b.err
		}
	}
}

func (q *Query[Arg, Result]) join(args []Arg) *batch[Arg, Result] {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.next == nil {
		q.next = &batch[Arg, Result]{done: make(chan struct{})}
	}
	q.next.args = append(q.next.args, args...)
	return q.next
}

// runIfNext releases the lock in running. It reports false if b is done already.
func (q *Query[Arg, Result]) runIfNext(ctx context.Context, b *batch[Arg, Result]) bool {
	defer func() { <-q.running }()
	q.mu.Lock()
	isNext := q.next == b
	if isNext {
		q.next = nil
	}
	q.mu.Unlock()
	if !isNext {
		return false
	}
	defer close(b.done)
	b.cancelled = true // so that the others try again if run panics
	b.result, b.err = q.run(ctx, b.args)
	b.cancelled = b.err != nil && ctx.Err() != nil
	return true
}
