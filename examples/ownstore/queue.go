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
	for _, claimed := range claim.Objects {
		o := x.objects[claimed.Key]
		o.deleting, o.requeued = true, false
		x.deletes.set(claimed.Key, now.Add(lease))
	}
	return claim, nil
}

// Confirm removes deleted objects from the index, unless they need another delete.
func (x *index) Confirm(_ context.Context, keys []string) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, key := range keys {
		if x.isClaimed(key) {
			delete(x.objects, key)
			x.deletes.remove(key)
		}
	}
	return nil
}

// Release makes objects due now, which is behind all that were due before.
func (x *index) Release(_ context.Context, keys []string) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, key := range keys {
		if x.isClaimed(key) {
			x.deletes.set(key, time.Now())
		}
	}
	return nil
}

// isClaimed is false once another cleaner has confirmed the object, or its writer has
// queued it again. The caller holds mu.
func (x *index) isClaimed(key string) bool {
	o := x.objects[key]
	return o != nil && o.deleting && !o.requeued
}
