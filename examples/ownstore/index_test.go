package main

import (
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbstream/ebb/jobs/cleaner"
	"github.com/ebbstream/ebb/jobs/retention"
)

const (
	grace       = 10 * time.Second
	minInterval = 30 * time.Second
	lease       = time.Minute
)

// rig calls an index as the jobs do, on a clock that only the test moves.
type rig struct {
	*index
	t *testing.T
}

func withRig(t *testing.T, test func(rig)) {
	synctest.Test(t, func(t *testing.T) { test(rig{newIndex(grace), t}) })
}

func (r rig) want(got any, err error, want any) {
	r.t.Helper()
	if err != nil || !reflect.DeepEqual(got, want) {
		r.t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
}

func (r rig) ok(err error) {
	r.t.Helper()
	r.want(nil, err, nil)
}

func (r rig) write(key string, logs ...retention.LogID) {
	r.t.Helper()
	r.reserve(key, time.Second)
	r.ok(r.commit(key, 10, logs...))
}

func (r rig) due(limit int, early time.Duration, want retention.Backlog) {
	r.t.Helper()
	got, err := r.Due(r.t.Context(), limit, early)
	r.want(got, err, want)
}

func (r rig) trim(log retention.LogID, minInterval time.Duration, wantBytes int64) {
	r.t.Helper()
	var want []retention.Trimmed
	if wantBytes > 0 {
		want = []retention.Trimmed{{Log: log, ByTime: wantBytes}}
	}
	got, err := r.Trim(r.t.Context(), []retention.LogID{log}, minInterval)
	r.want(got, err, want)
}

func (r rig) purge(limit int, want retention.Purged) {
	r.t.Helper()
	got, err := r.Purge(r.t.Context(), limit)
	r.want(got, err, want)
}

func (r rig) claim(limit int, want cleaner.Claim) {
	r.t.Helper()
	got, err := r.Claim(r.t.Context(), limit, lease)
	r.want(got, err, want)
}

func TestDueListsTheMostOverdueFirst(t *testing.T) {
	withRig(t, func(r rig) {
		late, later, almost := r.createLog(2*time.Second), r.createLog(time.Second), r.createLog(4*time.Second)
		r.write("a", late, later, almost)
		time.Sleep(3 * time.Second)
		r.due(1, 0, retention.Backlog{Logs: []retention.LogID{later}, Lag: 2 * time.Second, More: true})
		r.due(9, minInterval, retention.Backlog{Logs: []retention.LogID{later, late}, Lag: 2 * time.Second})
		r.ok(r.Postpone(t.Context(), later, minInterval))
		r.due(9, 0, retention.Backlog{Logs: []retention.LogID{late}, Lag: time.Second})
	})
}

func TestTrimmedLogIsNotTrimmedAgainWithinTheIntervalUnlessOnDemand(t *testing.T) {
	withRig(t, func(r rig) {
		log := r.createLog(2 * time.Second)
		r.write("a", log)
		r.write("b", log)
		time.Sleep(time.Second)
		r.write("c", log)
		time.Sleep(time.Second)
		r.trim(log, minInterval, 20)
		time.Sleep(time.Second)
		r.due(9, 0, retention.Backlog{})
		r.trim(log, minInterval, 0)
		r.due(9, minInterval, retention.Backlog{Logs: []retention.LogID{log}})
		r.trim(log, 0, 10)
		r.due(9, minInterval, retention.Backlog{})
	})
}

func TestTrimUsesTheCurrentPolicy(t *testing.T) {
	withRig(t, func(r rig) {
		log := r.createLog(0)
		r.write("a", log)
		r.due(9, 0, retention.Backlog{Logs: []retention.LogID{log}})
		r.setRetention(log, time.Hour)
		r.trim(log, minInterval, 0)
		r.trim(log+1, minInterval, 0)
	})
}

func TestObjectIsDueAGraceAfterItsLastReference(t *testing.T) {
	withRig(t, func(r rig) {
		one, two := r.createLog(0), r.createLog(0)
		r.write("a", one, two)
		r.trim(one, minInterval, 10)
		r.trim(two, minInterval, 10)
		r.purge(1, retention.Purged{Rows: 1, More: true})
		time.Sleep(time.Hour)
		r.claim(9, cleaner.Claim{})
		r.purge(9, retention.Purged{Rows: 1})
		r.claim(9, cleaner.Claim{})
		time.Sleep(grace)
		r.claim(9, cleaner.Claim{Objects: []cleaner.Object{{Key: "a"}}})
	})
}

func TestClaimIsALeaseAndMarksForDeletionForGood(t *testing.T) {
	withRig(t, func(r rig) {
		a, b := cleaner.Object{Key: "a", Orphan: true}, cleaner.Object{Key: "b", Orphan: true}
		log := r.createLog(time.Hour)
		r.reserve("a", 0)
		r.reserve("b", 0)
		r.claim(1, cleaner.Claim{Objects: []cleaner.Object{a}, More: true})
		r.ok(r.Release(t.Context(), []string{"a"}))
		r.want(r.commit("a", 10, log) != nil, nil, true)
		r.claim(9, cleaner.Claim{Objects: []cleaner.Object{b, a}})
		r.claim(9, cleaner.Claim{})

		r.ok(r.Confirm(t.Context(), []string{"a", "a"}))
		r.ok(r.Release(t.Context(), []string{"a"}))
		time.Sleep(lease + time.Second)
		r.claim(9, cleaner.Claim{Objects: []cleaner.Object{b}, Lag: time.Second})

		// A writer that comes back after the confirmation may have uploaded since.
		r.want(r.commit("a", 10, log) != nil, nil, true)
		r.claim(9, cleaner.Claim{Objects: []cleaner.Object{a}})
	})
}
