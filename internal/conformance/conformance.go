// Package conformance runs the suites that check a user's store against its contracts. A
// check reports through a [T] of its own and not through package testing, so that a test
// can see it fail on a store that was broken on purpose.
package conformance

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"time"
)

const (
	// waitTimeout is how long a store gets for what should happen soon.
	waitTimeout  = 30 * time.Second
	pollInterval = 10 * time.Millisecond
)

// Contract is one promise of a store, with the check of it on an empty fixture.
type Contract[F any] struct {
	Promise string
	Check   func(*T, F)
}

// Run checks each contract in a parallel subtest, on a fixture of its own.
func Run[F any](t *testing.T, contracts []Contract[F], open func(*testing.T) F) {
	for _, contract := range contracts {
		t.Run(contract.Promise, func(t *testing.T) {
			t.Parallel()
			if err := contract.Verify(t.Context(), open(t), waitTimeout); err != nil {
				t.Error(err)
			}
		})
	}
}

// Verify runs the check, with timeout for each of its waits. An error names the contract.
func (c Contract[F]) Verify(ctx context.Context, fixture F, timeout time.Duration) error {
	t := &T{timeout: timeout}
	t.Ctx, t.fail = context.WithCancelCause(ctx)
	defer t.fail(nil)
	t.wait(func() { c.Check(t, fixture) })
	if cause := context.Cause(t.Ctx); cause != nil {
		return fmt.Errorf("broken contract: %s\n%w", c.Promise, cause)
	}
	return nil
}

// T is one run of a check. It is safe for concurrent use.
type T struct {
	Ctx     context.Context // ends at the first failure, which is its cause
	fail    context.CancelCauseFunc
	timeout time.Duration
}

// Fatalf fails the check, and ends the calling goroutine.
func (t *T) Fatalf(format string, args ...any) {
	t.fail(fmt.Errorf(format, args...))
	runtime.Goexit()
}

// OK fails the check if the named call has failed.
func (t *T) OK(call string, err error) {
	if err != nil {
		t.Fatalf("%s: %w", call, err)
	}
}

// Eventually polls until done, and fails the check if that takes too long.
func (t *T) Eventually(what string, done func() bool) {
	for end := time.Now().Add(t.timeout); !done(); time.Sleep(pollInterval) {
		if t.Ctx.Err() != nil || time.Now().After(end) {
			t.Fatalf("waited %v for %s", t.timeout, what)
		}
	}
}

// Parallel runs each of work on a goroutine, and returns if none has failed.
func (t *T) Parallel(work ...func()) {
	t.wait(work...)
	if t.Ctx.Err() != nil {
		runtime.Goexit()
	}
}

func (t *T) wait(work ...func()) {
	var running sync.WaitGroup
	for _, do := range work {
		running.Go(func() {
			returned := false
			defer func() {
				if value := recover(); value != nil {
					t.fail(fmt.Errorf("panic: %v\n%s", value, debug.Stack()))
				} else if !returned { // after Fatalf this changes nothing
					t.fail(errors.New("the fixture has ended its goroutine, as with t.Fatal"))
				}
			}()
			do()
			returned = true
		})
	}
	running.Wait()
}

// Interrupt makes a series of calls whose contexts end after ever longer times, from at once
// to 20 ms, so that some are cut short at each of their steps.
func (t *T) Interrupt(call func(ctx context.Context)) {
	for after := time.Duration(0); after < 20*time.Millisecond; after += after/3 + 20*time.Microsecond {
		ctx, cancel := context.WithTimeout(t.Ctx, after)
		call(ctx)
		cancel()
	}
}
