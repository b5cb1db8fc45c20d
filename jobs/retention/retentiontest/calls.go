package retentiontest

import (
	"slices"
	"time"

	"github.com/ebbstream/ebb/jobs/retention"
)

func trimsExpired(r *rig) {
	log := r.createLog(short)
	r.fill(3, log)
	if got := r.trimUntilEmpty(log, 0); got != 3*batchSize {
		r.Fatalf("Trim has reported %d bytes for %d", got, 3*batchSize)
	}
	if r.trim(0, log) != 0 || r.isDue(log, 0) {
		r.Fatalf("an empty log is still due, or was trimmed again")
	}
}

func keepsLive(r *rig) {
	expired, live := r.createLog(short), r.createLog(long)
	r.fill(2, expired, live)
	r.awaitDue(expired)
	r.trim(0, expired, live)
	r.wantBytes(live, 2*batchSize)
	if r.isDue(live, 0) {
		r.Fatalf("a log with nothing to trim is still due after a Trim")
	}
}

func ignoresUnknownLog(r *rig) {
	log := r.createLog(short)
	r.fill(1, log)
	gone := log + 1000
	r.Eventually("a log to be trimmed beside one that is gone", func() bool { return r.trim(0, gone, log) > 0 })
	r.OK("Postpone", r.Store.Postpone(r.Ctx, gone, long))
}

func marksDue(r *rig) {
	log := r.createLog(long)
	r.fill(1, log)
	r.trim(0, log) // after which it is not due for an hour
	r.OK("SetMaxAge", r.SetMaxAge(r.Ctx, log, short))
	r.trimUntilEmpty(log, 0)
}

func listsBacklog(r *rig) {
	later, first := r.createLog(short), r.createLog(short)
	r.fill(1, first)
	time.Sleep(1100 * time.Millisecond) // a store may count in seconds
	r.fill(1, later)
	r.awaitDue(later)
	for _, want := range []retention.Backlog{{Logs: []retention.LogID{first}, More: true}, {Logs: []retention.LogID{first, later}}} {
		got := r.due(len(want.Logs), 0)
		if !slices.Equal(got.Logs, want.Logs) || got.More != want.More || got.Lag <= 0 {
			r.Fatalf("Due with a limit of %d gives %+v, want %v with a lag and More=%v", len(want.Logs), got, want.Logs, want.More)
		}
	}
}

func keepsMinInterval(r *rig) {
	log, witness := r.createLog(short), r.createLog(short)
	r.fill(1, log)
	r.trimUntilEmpty(log, long)
	r.fill(1, log, witness)
	r.awaitDue(witness)
	if r.isDue(log, 0) {
		r.Fatalf("a log is due within the minimum interval")
	}
	r.Eventually("Due to add the log whose interval ends within early", func() bool { return r.isDue(log, 2*long) })
	r.Eventually("a Trim with no interval to override the last", func() bool { return r.trim(0, log) > 0 })
}

func postpones(r *rig) {
	soon, late := r.createLog(short), r.createLog(short)
	r.fill(1, soon, late)
	r.awaitDue(soon)
	r.awaitDue(late)
	r.OK("Postpone", r.Store.Postpone(r.Ctx, late, long))
	r.OK("Postpone", r.Store.Postpone(r.Ctx, soon, 50*time.Millisecond))
	r.awaitDue(soon)
	if r.isDue(late, 0) {
		r.Fatalf("a log that was postponed by an hour is due")
	}
}

func freesAtLastReference(r *rig) {
	first, second := r.createLog(short), r.createLog(long)
	shared, own := r.fill(2, first, second), r.fill(1, first)
	r.trimUntilEmpty(first, 0)
	r.wantFreed(own, shared)
	r.OK("SetMaxAge", r.SetMaxAge(r.Ctx, second, short))
	r.trimUntilEmpty(second, 0)
	r.wantFreed(shared, nil)
}

func purgesInChunks(r *rig) {
	const rows, limit = 40, 4
	log := r.createLog(long) // until it is full, so that one trim takes it all
	keys := r.fill(rows, log)
	r.OK("SetMaxAge", r.SetMaxAge(r.Ctx, log, short))
	r.trimUntilEmpty(log, 0)
	r.Eventually("Purge to have no more", func() bool {
		purged := r.purge(limit)
		if purged.Rows < 0 || purged.Rows > 4*limit {
			r.Fatalf("Purge with a limit of %d gives %+v", limit, purged)
		}
		return !purged.More
	})
	if purged := r.purge(limit); purged != (retention.Purged{}) {
		r.Fatalf("Purge said that no row was left, and the next gives %+v", purged)
	}
	r.wantFreed(keys, nil)
}
