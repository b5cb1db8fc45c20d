package main

import (
	"context"
	"time"

	"github.com/ebbstream/ebb/jobs/cleaner"
)

var _ cleaner.Queue = (*index)(nil)

// Claim leases objects by moving them to a later place in the queue. If the
// cleaner dies, they come due again by themselves.
func (x *index) Claim(_ context.Context, limit int, lease time.Duration) (cleaner.Claim, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	now := time.Now()
	due := x.deletes.until(now)
	claim := cleaner.Claim{More: len(due) > limit}
	for _, entry := range due[:min(len(due), limit)] {
		claim.Objects = append(claim.Objects, cleaner.Object{Key: entry.key, Orphan: !x.objects[entry.key].committed})
		claim.Lag = max(claim.Lag, now.Sub(entry.at))
	}
	for _, o := range claim.Objects {
		x.objects[o.Key].deleting = true // commit refuses it from now on
		x.deletes.set(o.Key, now.Add(lease))
	}
	return claim, nil
}

// Confirm removes deleted objects from the index.
func (x *index) Confirm(_ context.Context, keys []string) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, key := range keys {
		delete(x.objects, key)
		x.deletes.remove(key)
	}
	return nil
}

// Release makes objects due now, which is behind all that were due before.
func (x *index) Release(_ context.Context, keys []string) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, key := range keys {
		if x.objects[key] != nil { // another cleaner may have confirmed it
			x.deletes.set(key, time.Now())
		}
	}
	return nil
}
