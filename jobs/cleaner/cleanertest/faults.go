package cleanertest

import (
	"context"
	"slices"
	"sync"
	"time"
)

func survivesInterruptions(r *rig) {
	r.committed()
	keys := r.orphans(30)
	time.Sleep(tick)
	r.Interrupt(func(ctx context.Context) { _, _ = r.Queue.Claim(ctx, 2, shortLease) })
	r.claimOnly(shortLease, keys...)
	r.Interrupt(func(ctx context.Context) { _ = r.Queue.Release(ctx, keys) })
	r.restart()
	r.claimOnly(long, keys...)
}

func claimsOnce(r *rig) {
	var (
		keys    = r.orphans(40)
		mu      sync.Mutex
		claimed = map[string]bool{}
	)
	broker := func() {
		r.Eventually("every object to be claimed", func() bool {
			got := keysOf(r.claim(3, long))
			mu.Lock()
			defer mu.Unlock()
			for _, key := range got {
				if claimed[key] {
					r.Fatalf("two claims have returned %q within its lease", key)
				}
				claimed[key] = true
			}
			return len(claimed) >= len(keys)
		})
	}
	r.Parallel(broker, broker, broker, broker)
}

func commitsOrClaims(r *rig) {
	var committed, claimed, refused []string
	for range 20 {
		key := r.reserve(short)
		time.Sleep(2 * short)
		r.Parallel(func() { claimed = append(claimed, keysOf(r.claim(noLimit, long))...) }, func() {
			if r.Commit(r.Ctx, key) == nil {
				committed = append(committed, key)
			} else {
				refused = append(refused, key)
			}
		})
	}
	r.Eventually("each object whose commit was refused to be claimed", func() bool {
		claimed = append(claimed, keysOf(r.claim(noLimit, long))...)
		return !slices.ContainsFunc(refused, func(key string) bool { return !slices.Contains(claimed, key) })
	})
	for _, key := range committed {
		if slices.Contains(claimed, key) {
			r.Fatalf("%q was both committed and claimed", key)
		}
	}
}
