package main

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"github.com/ebbstream/ebb/jobs/retention"
)

// index is another broker's metadata store: which batches of which logs lie in
// which objects. It lives in memory, and mu stands for a transaction. A real one
// must also make each call durable before it returns.
type index struct {
	grace time.Duration // how long a dead object stays, for reads in flight

	mu      sync.Mutex
	lastLog retention.LogID
	logs    map[retention.LogID]*partition
	objects map[string]*object

	trims   dueQueue[retention.LogID] // every log that has a batch
	purges  [][]batch                 // runs of batches that have left their logs
	deletes dueQueue[string]          // every object that has no reference
}

type partition struct {
	maxAge     time.Duration
	start, end int64     // in bytes since the log was created
	batches    []batch   // from the log's start on, oldest first
	notBefore  time.Time // no scheduled trim comes sooner
}

type batch struct {
	key      string // of its object
	end      int64  // of the log, once this was appended
	appended time.Time
}

type object struct {
	refs      int // batches, in a log or waiting for a purge
	committed bool
	deleting  bool // it was claimed, so it can't be committed
	requeued  bool // its upload may have followed the delete of the last claim
}

func newIndex(grace time.Duration) *index {
	return &index{grace: grace, logs: map[retention.LogID]*partition{}, objects: map[string]*object{}}
}

func (x *index) createLog(maxAge time.Duration) retention.LogID {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.lastLog++
	x.logs[x.lastLog] = &partition{maxAge: maxAge}
	return x.lastLog
}

// setRetention takes the lock that a trim holds from reading the policy to moving
// the start. So once it has returned, no trim acts on the old value.
func (x *index) setRetention(id retention.LogID, maxAge time.Duration) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.logs[id].maxAge, x.logs[id].notBefore = maxAge, time.Time{}
	x.schedule(id)
}

// reserve comes before the upload of a new key. It queues the object for deletion
// after ttl, so a writer that crashes leaks nothing. The upload must end well
// within ttl.
func (x *index) reserve(key string, ttl time.Duration) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.objects[key] = new(object)
	x.deletes.set(key, time.Now().Add(ttl))
}

// commit appends a batch of an uploaded object to each of logs.
func (x *index) commit(key string, batchBytes int64, logs ...retention.LogID) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	o := x.objects[key]
	switch {
	case o == nil || o.deleting:
		x.requeue(key, time.Now())
		return fmt.Errorf("commit %s: its reservation has run out; write it again under a new key", key)
	case o.committed:
		return fmt.Errorf("commit %s: it is committed already", key)
	}
	o.committed = true
	for _, id := range logs {
		o.refs++
		x.deletes.remove(key)
		log := x.logs[id]
		log.end += batchBytes
		log.batches = append(log.batches, batch{key, log.end, time.Now()})
		x.schedule(id)
	}
	return nil
}

// abandon follows an upload or a commit that has failed. The upload may still arrive
// within the time after, and so after the cleaner's delete.
func (x *index) abandon(key string, after time.Duration) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if o := x.objects[key]; o == nil || !o.committed {
		x.requeue(key, time.Now().Add(after))
	}
}

// requeue makes sure of a delete that begins no sooner than at, even if the object was
// confirmed or a cleaner is about to confirm it. The caller holds mu.
func (x *index) requeue(key string, at time.Time) {
	o := cmp.Or(x.objects[key], new(object))
	x.objects[key], o.deleting, o.requeued = o, true, true
	if at.After(x.deletes.times[key]) { // a lease stays
		x.deletes.set(key, at)
	}
}

// schedule sets when a log is next due. The caller holds mu.
func (x *index) schedule(id retention.LogID) {
	switch log := x.logs[id]; {
	case len(log.batches) == 0:
		x.trims.remove(id)
	case log.notBefore.After(log.expiry(0)):
		x.trims.set(id, log.notBefore)
	default:
		x.trims.set(id, log.expiry(0))
	}
}

func (p *partition) expiry(batch int) time.Time { return p.batches[batch].appended.Add(p.maxAge) }
