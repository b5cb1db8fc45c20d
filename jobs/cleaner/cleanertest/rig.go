package cleanertest

import (
	"slices"
	"time"

	"github.com/ebbstream/ebb/internal/conformance"
	"github.com/ebbstream/ebb/jobs/cleaner"
)

const (
	// A check waits for the end of what is short, and never sees that of what is long.
	short = time.Millisecond
	long  = time.Hour
	// shortLease is long enough for a Confirm, which a queue may refuse after the lease.
	shortLease = time.Second
	// tick is enough to tell two times apart in a queue that counts in seconds.
	tick = 1100 * time.Millisecond

	noLimit = 100 // for a claim: no check has as many objects
)

// rig calls a fixture, and fails the check at an error.
type rig struct {
	*conformance.T
	Fixture
}

func (r *rig) reserve(ttl time.Duration) string {
	key, err := r.Reserve(r.Ctx, ttl)
	r.OK("Reserve", err)
	return key
}

func (r *rig) orphans(n int) (keys []string) {
	for range n {
		keys = append(keys, r.reserve(short))
	}
	return keys
}

func (r *rig) committed() string {
	key := r.reserve(long)
	r.OK("Commit", r.Commit(r.Ctx, key))
	return key
}

func (r *rig) claim(limit int, lease time.Duration) cleaner.Claim {
	claim, err := r.Queue.Claim(r.Ctx, limit, lease)
	r.OK("Claim", err)
	return claim
}

// claimOnly claims until it has got all of want, and fails at any other object.
func (r *rig) claimOnly(lease time.Duration, want ...string) map[string]cleaner.Object {
	got := map[string]cleaner.Object{}
	r.Eventually("the objects that should be due to be claimed", func() bool {
		for _, object := range r.claim(noLimit, lease).Objects {
			if !slices.Contains(want, object.Key) {
				r.Fatalf("Claim returns %q, which should not be due", object.Key)
			}
			got[object.Key] = object
		}
		return len(got) == len(want)
	})
	return got
}

// wantNoneDue waits for a new orphan, by when anything older would be due too.
func (r *rig) wantNoneDue() { r.claimOnly(long, r.reserve(short)) }

func (r *rig) confirm(keys ...string) { r.OK("Confirm", r.Queue.Confirm(r.Ctx, keys)) }

func (r *rig) release(keys ...string) { r.OK("Release", r.Queue.Release(r.Ctx, keys)) }

func (r *rig) wantRefused(key, state string) {
	if r.Commit(r.Ctx, key) == nil {
		r.Fatalf("Commit accepts an object that was %s", state)
	}
}

func (r *rig) restart() {
	if r.Restart != nil {
		queue, err := r.Restart(r.Ctx)
		r.OK("Restart", err)
		r.Queue = queue
	}
}

func keysOf(claim cleaner.Claim) (keys []string) {
	for _, object := range claim.Objects {
		keys = append(keys, object.Key)
	}
	return keys
}
