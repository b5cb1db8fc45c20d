package cleanertest

import (
	"slices"
	"time"
)

func claimsOrphans(r *rig) {
	r.reserve(long)
	key := r.reserve(short)
	r.restart()
	if !r.claimOnly(long, key)[key].Orphan {
		r.Fatalf("an object that was never committed is not an Orphan")
	}
}

func claimsOnlyDead(r *rig) {
	dead, abandoned := r.committed(), r.committed()
	r.OK("Abandon", r.Abandon(r.Ctx, abandoned)) // as after a commit whose reply was lost
	live := r.reserve(shortLease)
	if err := r.Commit(r.Ctx, live); err != nil { // a slow machine took longer than the TTL
		r.claimOnly(long, live)
	}
	time.Sleep(tick)
	r.wantNoneDue()
	r.OK("Expire", r.Expire(r.Ctx, dead))
	if r.claimOnly(long, dead)[dead].Orphan {
		r.Fatalf("an object that was committed is an Orphan")
	}
}

func claimsInOrder(r *rig) {
	oldest := r.orphans(1)
	time.Sleep(tick)
	r.orphans(2)
	time.Sleep(tick)
	if got := r.claim(1, long); !slices.Equal(keysOf(got), oldest) || !got.More || got.Lag <= 0 {
		r.Fatalf("Claim of 1 in 3 gives %+v, want %q with a lag and More", got, oldest)
	}
	if got := r.claim(2, long); len(got.Objects) != 2 || got.More {
		r.Fatalf("Claim of the last 2 gives %+v, want them without More", got)
	}
}

func leases(r *rig) {
	r.claimOnly(long, r.reserve(short))
	brief := r.reserve(short)
	r.claimOnly(shortLease, brief)
	r.restart()
	r.claimOnly(long, brief)
	r.wantNoneDue()
}

func refusesLateCommits(r *rig) {
	keys := r.orphans(3)
	r.claimOnly(shortLease, keys...)
	r.wantRefused(keys[0], "claimed")
	r.release(keys[1])
	r.wantRefused(keys[1], "claimed and released")
	time.Sleep(tick)
	r.restart()
	r.wantRefused(keys[2], "claimed, with a lease that has passed")
}

func confirms(r *rig) {
	keys := r.orphans(2)
	gone, left := keys[0], keys[1]
	r.claimOnly(shortLease, keys...)
	r.confirm(gone)
	r.confirm(gone, gone)
	r.release(gone)
	r.restart()
	r.claimOnly(long, left)
	r.wantNoneDue()
}

func releases(r *rig) {
	released := r.reserve(short)
	r.claimOnly(long, released)
	waiting := r.reserve(short)
	time.Sleep(tick)
	r.release(released)
	if got := slices.Concat(keysOf(r.claim(1, long)), keysOf(r.claim(1, long))); !slices.Equal(got, []string{waiting, released}) {
		r.Fatalf("two claims give %q, want %q and then the released %q", got, waiting, released)
	}
}

func requeuesAfterConfirm(r *rig) {
	keys := r.orphans(2)
	r.claimOnly(long, keys...)
	r.confirm(keys...)
	r.wantRefused(keys[0], "deleted and confirmed")
	r.OK("Abandon", r.Abandon(r.Ctx, keys[1]))
	r.restart()
	r.claimOnly(long, keys...)
	r.wantRefused(keys[1], "deleted, confirmed and queued again")
}

// requeuesBeforeConfirm has the upload land between the cleaner's delete and its Confirm.
func requeuesBeforeConfirm(r *rig) {
	keys := r.orphans(2)
	r.claimOnly(shortLease, keys...)
	r.wantRefused(keys[0], "claimed")
	r.OK("Abandon", r.Abandon(r.Ctx, keys[1]))
	r.confirm(keys...)
	r.claimOnly(shortLease, keys...)

	r.confirm(keys...) // this one follows the second delete
	time.Sleep(tick)
	r.wantNoneDue()
}
