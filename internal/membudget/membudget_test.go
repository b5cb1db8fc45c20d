package membudget

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestOneGrantMayOverdrawAndTheRestWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(10)
		first, second := b.NewGrant(), b.NewGrant()
		must(t, first.Grow(t.Context(), 5))
		must(t, second.Grow(t.Context(), 5))
		must(t, first.Grow(t.Context(), 100))
		equal(t, "contended while nobody waits", b.Contended(), false)

		grown := make(chan error, 1)
		go func() { grown <- second.Grow(t.Context(), 100) }()
		synctest.Wait()
		equal(t, "second overdrafts", len(grown), 0)
		equal(t, "contended", b.Contended(), true)
		first.Release()
		must(t, <-grown)
		second.Release()
		equal(t, "free at the end", b.Free(), 10)
	})
}

func TestAGrantThatGivesUpTakesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(10)
		equal(t, "the first overdraft", b.NewGrant().TryGrow(11), true)
		g := b.NewGrant()
		equal(t, "the second overdraft", g.TryGrow(11), false)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		equal(t, "timed out", errors.Is(g.Grow(ctx, 11), context.DeadlineExceeded), true)
		equal(t, "held", g.Bytes(), 0)
		equal(t, "free", b.Free(), 10)
		equal(t, "contended", b.Contended(), false)
	})
}

func TestReservationsShrinkAndLeaveRoomForLaterOnes(t *testing.T) {
	const size, least, most = 256 << 20, 2 << 20, 110 << 20
	b := New(size)
	var grants []*Grant
	last := most
	for range 30 {
		g := b.NewGrant()
		must(t, g.Reserve(t.Context(), least, most))
		if g.Bytes() < least || g.Bytes() > last || b.overdrawn != nil {
			t.Fatalf("grant %d gets %d bytes, after %d", len(grants), g.Bytes(), last)
		}
		grants, last = append(grants, g), g.Bytes()
	}
	equal(t, "the last reservation", last, least)
	grants[0].Resize(size)
	equal(t, "contended after a resize that does not fit", b.Contended(), true)
	for _, g := range grants {
		g.Release()
	}
	equal(t, "free at the end", b.Free(), size)
}
