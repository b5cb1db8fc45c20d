package retentiontest

import (
	"slices"
	"time"

	"github.com/ebbstream/ebb/internal/conformance"
	"github.com/ebbstream/ebb/jobs/retention"
)

const (
	// The two policies: no check depends on how long a call takes.
	short = time.Millisecond
	long  = time.Hour

	batchSize = 100
	noLimit   = 100 // for a call: no check has as many logs or rows
)

// rig calls a fixture, and fails the check at an error.
type rig struct {
	*conformance.T
	Fixture
	dead map[string]bool // all that DeadObjects has returned
}

func (r *rig) createLog(maxAge time.Duration) retention.LogID {
	log, err := r.CreateLog(r.Ctx, maxAge)
	r.OK("CreateLog", err)
	return log
}

// fill appends n objects that each have a batch for every one of logs.
func (r *rig) fill(n int, logs ...retention.LogID) (keys []string) {
	for range n {
		key, err := r.Append(r.Ctx, batchSize, logs...)
		r.OK("Append", err)
		keys = append(keys, key)
	}
	return keys
}

func (r *rig) bytes(log retention.LogID) int64 {
	bytes, err := r.Bytes(r.Ctx, log)
	r.OK("Bytes", err)
	return bytes
}

func (r *rig) wantBytes(log retention.LogID, want int64) {
	if got := r.bytes(log); got != want {
		r.Fatalf("log %d holds %d bytes, want %d", log, got, want)
	}
}

// due marks and lists the due logs, as a cycle does.
func (r *rig) due(limit int, early time.Duration) retention.Backlog {
	r.Eventually("MarkDue to have no more", func() bool {
		more, err := r.Store.MarkDue(r.Ctx, noLimit)
		r.OK("MarkDue", err)
		return !more
	})
	backlog, err := r.Store.Due(r.Ctx, limit, early)
	r.OK("Due", err)
	return backlog
}

func (r *rig) isDue(log retention.LogID, early time.Duration) bool {
	return slices.Contains(r.due(noLimit, early).Logs, log)
}

func (r *rig) awaitDue(log retention.LogID) {
	time.Sleep(2 * short) // a store may list a log as soon as it has records
	r.Eventually("a log with expired records to be due", func() bool { return r.isDue(log, 0) })
}

// trim returns the bytes that the store reports.
func (r *rig) trim(minInterval time.Duration, logs ...retention.LogID) (bytes int64) {
	if len(logs) == 0 {
		return 0
	}
	results, err := r.Store.Trim(r.Ctx, logs, minInterval)
	r.OK("Trim", err)
	for _, t := range results {
		sum := t.ByTime + t.BySize + t.Consumed
		if !slices.Contains(logs, t.Log) || sum == 0 || min(t.ByTime, t.BySize, t.Consumed) < 0 {
			r.Fatalf("Trim of %v reports %+v, which is not a log of theirs whose start moved", logs, t)
		}
		bytes += sum
	}
	return bytes
}

// trimUntilEmpty trims what is due until log is empty, and returns the bytes reported.
func (r *rig) trimUntilEmpty(log retention.LogID, minInterval time.Duration) (bytes int64) {
	r.Eventually("a log's expired records to be trimmed", func() bool {
		bytes += r.trim(minInterval, r.due(noLimit, 0).Logs...)
		return r.bytes(log) == 0
	})
	return bytes
}

func (r *rig) purge(limit int) retention.Purged {
	purged, err := r.Store.Purge(r.Ctx, limit)
	r.OK("Purge", err)
	return purged
}

func (r *rig) purgeAll() {
	r.Eventually("Purge to have no more", func() bool { return !r.purge(noLimit).More })
}

func (r *rig) countDead(keys []string) (n int) {
	found, err := r.DeadObjects(r.Ctx)
	r.OK("DeadObjects", err)
	for _, key := range found {
		r.dead[key] = true
	}
	for _, key := range keys {
		if r.dead[key] {
			n++
		}
	}
	return n
}

// wantFreed purges until all of dead are queued for deletion. None of live may be by then.
func (r *rig) wantFreed(dead, live []string) {
	r.Eventually("the objects without a reference to be queued for deletion", func() bool {
		r.purgeAll()
		return r.countDead(dead) == len(dead)
	})
	if n := r.countDead(live); n > 0 {
		r.Fatalf("%d of %d objects that hold live records are queued for deletion", n, len(live))
	}
}

func (r *rig) restart() {
	if r.Restart != nil {
		store, err := r.Restart(r.Ctx)
		r.OK("Restart", err)
		r.Store = store
	}
}
