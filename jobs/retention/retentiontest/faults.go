package retentiontest

import (
	"context"
	"sync/atomic"

	"github.com/ebbstream/ebb/jobs/retention"
)

// obeysNewPolicy changes the policy between Due and Trim, and then during a Trim.
func obeysNewPolicy(r *rig) {
	log := r.createLog(short)
	r.fill(1, log)
	r.awaitDue(log)
	r.OK("SetMaxAge", r.SetMaxAge(r.Ctx, log, long))
	r.trim(0, log)
	r.wantBytes(log, batchSize)

	for range 10 {
		log := r.createLog(short)
		r.fill(1, log)
		r.awaitDue(log)
		var acknowledged int64
		r.Parallel(func() { r.trim(0, log) }, func() {
			r.OK("SetMaxAge", r.SetMaxAge(r.Ctx, log, long))
			acknowledged = r.bytes(log)
		})
		r.wantBytes(log, acknowledged)
	}
}

func survivesCrashes(r *rig) {
	log, live := r.createLog(long), r.createLog(long)
	dead, shared := r.fill(5, log), r.fill(5, log, live)
	r.trim(0, log)
	r.OK("SetMaxAge", r.SetMaxAge(r.Ctx, log, short))
	r.restart()
	r.awaitDue(log)
	r.restart()
	r.trimUntilEmpty(log, 0)
	r.restart()
	r.wantBytes(log, 0)
	for range len(dead) + len(shared) {
		r.purge(1)
		r.restart()
	}
	r.wantFreed(dead, shared)
	r.wantBytes(live, 5*batchSize)
}

// survivesInterruptions would show half a trim as a leak, and half a purge as a leak or as
// a reference that was taken off twice.
func survivesInterruptions(r *rig) {
	log, live := r.createLog(short), r.createLog(long)
	var dead, shared []string
	r.Interrupt(func(ctx context.Context) {
		dead, shared = append(dead, r.fill(1, log)...), append(shared, r.fill(1, log, live)...)
		r.awaitDue(log)
		_, _ = r.Store.Trim(ctx, []retention.LogID{log}, 0)
	})
	r.trimUntilEmpty(log, 0)
	r.Interrupt(func(ctx context.Context) { _, _ = r.Store.Purge(ctx, 1) })
	r.restart()
	r.wantFreed(dead, shared)
}

// survivesRaces has three brokers trim and purge two logs while a writer appends to them.
func survivesRaces(r *rig) {
	const rounds = 15
	var (
		a, b, live   = r.createLog(short), r.createLog(short), r.createLog(long)
		dead, shared []string
		reported     atomic.Int64
		written      atomic.Bool
	)
	writer := func() {
		for range rounds {
			dead, shared = append(dead, r.fill(1, a, b)...), append(shared, r.fill(1, a, b, live)...)
		}
		written.Store(true)
	}
	broker := func() {
		r.Eventually("the logs' expired records to be trimmed", func() bool {
			last := written.Load()
			reported.Add(r.trim(0, r.due(noLimit, 0).Logs...))
			r.purge(2)
			return last && r.bytes(a)+r.bytes(b) == 0
		})
	}
	r.Parallel(writer, broker, broker, broker)
	if got, want := reported.Load(), int64(4*rounds*batchSize); got != want {
		r.Fatalf("the calls to Trim have reported %d bytes for %d", got, want)
	}
	r.wantFreed(dead, shared)
	r.wantBytes(live, rounds*batchSize)
}
