package logthrottle

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func outcome(suppressed int, ok bool) string {
	if !ok {
		return "suppressed"
	}
	return fmt.Sprint("allowed after ", suppressed)
}

func want(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("the line is %s, want %s", got, want)
	}
}

func TestOneLineAMinuteIsAllowedAndTheRestAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var throttle Throttle
		want(t, outcome(throttle.Allow()), "allowed after 0")
		want(t, outcome(throttle.Allow()), "suppressed")
		time.Sleep(time.Minute - time.Nanosecond)
		want(t, outcome(throttle.Allow()), "suppressed")
		time.Sleep(time.Nanosecond)
		want(t, outcome(throttle.Allow()), "allowed after 2")
		time.Sleep(time.Hour)
		want(t, outcome(throttle.Allow()), "allowed after 0")
		want(t, outcome(throttle.Allow()), "suppressed")
	})
}

func TestEachKeyHasItsOwnMinuteAndCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var keyed Keyed
		want(t, outcome(keyed.Allow("a")), "allowed after 0")
		time.Sleep(time.Minute / 2)
		want(t, outcome(keyed.Allow("a")), "suppressed")
		want(t, outcome(keyed.Allow("b")), "allowed after 0")
		time.Sleep(time.Minute / 2)
		want(t, outcome(keyed.Allow("c")), "allowed after 0")
		want(t, outcome(keyed.Allow("a")), "allowed after 1")
		want(t, outcome(keyed.Allow("b")), "suppressed")
	})
}

func TestMaxKeysBoundsTheLinesInAnyMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keyed := Keyed{MaxKeys: 2}
		want(t, outcome(keyed.Allow("a")), "allowed after 0")
		time.Sleep(time.Minute / 2)
		want(t, outcome(keyed.Allow("b")), "allowed after 0")
		want(t, outcome(keyed.Allow("c")), "suppressed")
		time.Sleep(time.Minute / 2)
		want(t, outcome(keyed.Allow("c")), "allowed after 0")
		want(t, outcome(keyed.Allow("a")), "suppressed")
		want(t, outcome(keyed.Allow("b")), "suppressed")
		if len(keyed.windows) != 2 {
			t.Errorf("%d keys are remembered", len(keyed.windows))
		}
	})
}

func TestOnlyOneOfManyConcurrentLinesIsAllowed(t *testing.T) {
	var keyed Keyed
	for _, allow := range []func() (int, bool){new(Throttle).Allow, func() (int, bool) { return keyed.Allow("a") }} {
		synctest.Test(t, func(t *testing.T) {
			var (
				callers sync.WaitGroup
				allowed atomic.Int32
			)
			for range 100 {
				callers.Go(func() {
					if _, ok := allow(); ok {
						allowed.Add(1)
					}
				})
			}
			callers.Wait()
			if allowed.Load() != 1 {
				t.Errorf("%d lines were allowed", allowed.Load())
			}
			time.Sleep(time.Minute)
			want(t, outcome(allow()), "allowed after 99")
		})
	}
}
