package metastore

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/jobs/cleaner"
)

func TestAnUncommittedObjectIsAnOrphanAfterItsTTL(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		object := r.reserve()
		r.advance(testTTL - time.Minute)
		if len(r.claim()) > 0 {
			t.Fatal("claimed within the TTL")
		}
		r.advance(2 * time.Minute)
		claim, err := r.Objects.Claim(t.Context(), 10, testLease)
		if err != nil || !slices.Equal(claim.Objects, []cleaner.Object{{Key: object.Key, Orphan: true}}) || claim.Lag < time.Minute || claim.More {
			t.Errorf("Claim = %+v, %v", claim, err)
		}
	})
}

func TestACommitAfterTheClaimFailsAndHasTheKeyDeletedAgain(t *testing.T) {
	for name, confirmedFirst := range map[string]bool{"the row is gone": true, "the cleaner still holds it": false} {
		t.Run(name, func(t *testing.T) {
			onBothEngines(t, func(t *testing.T, r *rig) {
				log, object := r.topic("t", 1).Logs[0], r.reserve()
				r.advance(testTTL)
				claimed := r.claim()
				if confirmedFirst {
					r.ok(r.Objects.Confirm(t.Context(), claimed))
				}
				if _, err := r.Objects.Commit(t.Context(), object, 1000, []meta.Batch{plain(log, 1)}); !errors.Is(err, meta.ErrReservationLost) {
					t.Errorf("Commit: %v", err)
				}
				r.ok(r.Objects.Confirm(t.Context(), claimed))

				r.expectBounds(log, 0, 0)
				if again := r.collect(); !slices.Equal(again, []string{object.Key}) || r.count("objects") > 0 {
					t.Errorf("deleted again: %v, want %s", again, object.Key)
				}
			})
		})
	}
}

func TestAnAbandonedObjectIsDeletedOnlyOnceItsUploadCanNoLongerLand(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		const uploading = 10 * testLease
		gone, claimed := r.reserve(), r.reserve()
		r.advance(testTTL)
		r.claim()
		r.ok(r.Objects.Confirm(t.Context(), []string{gone.Key}))
		reserved, err := r.Objects.Reserve(t.Context(), time.Second)
		r.ok(err)
		live := r.write(plain(r.topic("t", 1).Logs[0], 1)).Extents[0].Object
		for _, object := range []meta.Object{gone, claimed, reserved, live} {
			r.ok(r.Objects.Abandon(t.Context(), object, uploading))
		}
		r.ok(r.Objects.Confirm(t.Context(), []string{claimed.Key}))

		r.advance(uploading - time.Minute)
		if early := r.claim(); len(early) > 0 {
			t.Errorf("claimed %v while their uploads may finish", early)
		}
		r.advance(time.Minute)
		got, want := r.claim(), []string{gone.Key, claimed.Key, reserved.Key}
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Errorf("claimed %v, want %v", got, want)
		}
	})
}

func TestAClaimIsALease(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		var keys []string
		for range 3 {
			keys = append(keys, r.reserve().Key)
			r.advance(time.Second)
		}
		r.advance(testTTL)
		first, err := r.Objects.Claim(t.Context(), 2, testLease)
		if err != nil || len(first.Objects) != 2 || first.Objects[0].Key != keys[0] || !first.More {
			t.Fatalf("Claim = %+v, %v", first, err)
		}

		r.ok(r.Objects.Release(t.Context(), keys[:1]))
		if got := r.peer().claim(); !slices.Equal(got, []string{keys[2], keys[0]}) {
			t.Errorf("a peer claimed %v, want the unclaimed key and then the released one", got)
		}
		// Nobody confirms, as if both had been killed.
		if got := r.collect(); len(got) != 3 || r.count("objects") > 0 {
			t.Errorf("after the leases: claimed %v", got)
		}
		r.ok(r.Objects.Confirm(t.Context(), keys))
	})
}

func TestOnlyClaimedKeysCanBeConfirmedOrReleased(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		live := r.write(plain(r.topic("t", 1).Logs[0], 1)).Extents[0].Object.Key
		keys := []string{live, r.reserve().Key}
		r.ok(r.Objects.Confirm(t.Context(), keys))
		r.ok(r.Objects.Release(t.Context(), keys))
		if claimed := r.claim(); len(claimed) > 0 || r.count("objects") != 2 {
			t.Errorf("claimed %v, with %d rows left", claimed, r.count("objects"))
		}
		if err := r.Objects.Confirm(t.Context(), []string{"other" + live}); err == nil {
			t.Error("another cluster's key was confirmed")
		}
	})
}
