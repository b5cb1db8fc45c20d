package metastore

import (
	"slices"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
	"github.com/ebbstream/ebb/internal/testenv"
)

// queue makes a topic with consumed retention, and gives each of its logs four
// extents of 30 records and 1,000 bytes.
func (r *rig) queue(name string, partitions int, pairs ...string) meta.Topic {
	topic := r.topic(name, partitions, append(pairs, "retention.consumed.enable", "true")...)
	for range 4 {
		var batches []meta.Batch
		for _, log := range topic.Logs {
			batches = append(batches, plain(log, 30))
		}
		r.write(batches...)
	}
	r.trimDue()
	return topic
}

func (r *rig) groups(names ...string) (claims []meta.GroupClaim) {
	broker := r.liveBroker(1, 24*time.Hour)
	for _, name := range names {
		claims = append(claims, r.claimGroup(name, broker))
	}
	return claims
}

func (r *rig) expectTrimTo(log meta.LogID, start int64) {
	r.t.Helper()
	r.trimDue()
	r.expectBounds(log, start, 120)
	if due := r.due(); len(due) > 0 {
		r.t.Errorf("logs %v are still due", due)
	}
}

func TestALogIsTrimmedUpToItsSlowestGroup(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log, g := r.queue("q", 1).Logs[0], r.groups("fast", "slow")
		r.expectTrimTo(log, 0)
		r.commitOffset(g[1], log, 40)
		r.commitOffset(g[0], log, 100)
		if freed := r.trimDue(); freed.Consumed != 1000 || freed.ByTime+freed.BySize > 0 {
			t.Errorf("freed %+v", freed)
		}
		r.expectTrimTo(log, 40)

		r.commitOffset(g[0], log, 100)
		if due := r.due(); len(due) > 0 {
			t.Errorf("an offset that did not move made logs %v due", due)
		}
		r.ok(r.Groups.Delete(t.Context(), g[1]))
		r.expectTrimTo(log, 100)
		r.commitOffset(g[0], log, 120)
		r.expectTrimTo(log, 120)
		if keys := r.collect(); len(keys) != 4 {
			t.Errorf("%d objects were freed, want 4", len(keys))
		}
	})
}

func TestAGroupThatCountsHoldsEveryPartitionThatItHasNotRead(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		topic, g := r.queue("q", 2), r.groups("whole", "partial", "elsewhere")
		logs := topic.Logs
		r.commitOffset(g[1], logs[0], 10)
		r.commitOffset(g[0], logs[1], 60)
		r.commitOffset(g[2], r.topic("other", 1).Logs[0], 0)
		r.expectTrimTo(logs[1], 0)
		r.ok(r.Groups.DeleteOffsets(t.Context(), g[1], logs[:1]))
		r.expectTrimTo(logs[1], 60)

		r.set(meta.Policy{Topic: topic.ID}, "retention.consumed.groups", "whole, unborn")
		r.commitOffset(g[0], logs[1], 90)
		r.commitOffset(g[1], logs[1], 70)
		r.expectTrimTo(logs[1], 60)
		r.set(meta.Policy{Topic: topic.ID}, "retention.consumed.groups", "whole")
		r.expectTrimTo(logs[1], 90)
		r.expectBounds(logs[0], 0, 120)
	})
}

func TestAnOffsetBeyondTheEndHoldsTheLogHoweverThatGrows(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		log, group := r.queue("q", 1).Logs[0], r.groups("g")[0]
		r.commitOffset(group, log, 125)
		r.expectTrimTo(log, 0)
		r.write(plain(log, 8))
		r.trimDue()
		r.expectBounds(log, 0, 128)
		r.commitOffset(group, log, 125) // as an automatic commit would
		r.trimDue()
		r.expectBounds(log, 0, 128)
		r.commitOffset(group, log, 124)
		r.trimDue()
		r.expectBounds(log, 124, 128)
	})
}

func TestALateCommitOfRecordsThatWereLostHoldsTheLog(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log, group := r.queue("q", 1).Logs[0], r.groups("g")[0]
		r.ok(r.Cluster.BeginEpoch(t.Context(), meta.Restart{Epoch: 5}))
		more := plain(log, 30)
		more.LeaderEpoch = 5
		r.write(more)
		commit := func(offset meta.Offset, start int64) {
			t.Helper()
			_, err := r.Groups.CommitOffsets(t.Context(), group, map[meta.LogID]meta.Offset{log: offset})
			r.ok(err)
			r.trimDue()
			r.expectBounds(log, start, 150)
		}
		commit(meta.Offset{Next: 125, LeaderEpoch: 0}, 0)
		commit(meta.Offset{Next: 120, LeaderEpoch: 0}, 120)
		commit(meta.Offset{Next: 130, LeaderEpoch: 5}, 130)
		commit(meta.Offset{Next: 135, LeaderEpoch: -1}, 135)
		commit(meta.Offset{Next: 140, LeaderEpoch: 0}, 135)
		r.exec(`UPDATE restores SET restored_at = restored_at - $1`, staleEpochTime.Milliseconds())
		commit(meta.Offset{Next: 145, LeaderEpoch: 0}, 145) // a client that never updates its epoch
	})
}

func TestReadBytesAreKeptAndOtherLimitsStillApply(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		log := r.queue("q", 1, "retention.consumed.keep.bytes", "1500", "retention.ms", anHour).Logs[0]
		r.commitOffset(r.groups("g")[0], log, 100)
		r.expectTrimTo(log, 30)
		r.advance(time.Hour)
		r.expectTrimTo(log, 120)
	})
}

func TestOffsetsThatChangeDuringASearchAreObeyed(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		logs, g, peer := r.queue("q", 2).Logs, r.groups("old", "new"), r.peer()
		trimWhile := func(change func(), start int64) {
			t.Helper()
			r.at("trim searched", change)
			_, err := r.Retention.Trim(t.Context(), []meta.LogID{logs[0]}, 0)
			r.ok(err)
			r.expectBounds(logs[0], start, 120)
		}
		r.commitOffset(g[0], logs[0], 90)
		trimWhile(func() { peer.commitOffset(g[0], logs[0], 30) }, 0)
		trimWhile(func() { peer.commitOffset(g[0], logs[0], 50) }, 30)
		trimWhile(func() { peer.commitOffset(g[1], logs[1], 1) }, 30)
		r.ok(r.Groups.Delete(t.Context(), g[1]))
		r.expectTrimTo(logs[0], 50)
	})
}

func TestATrimHoldsBackTheOffsetsOfOneTopicAtATime(t *testing.T) {
	t.Parallel()
	r := openRig(t, testenv.Postgres(t))
	first, second, g := r.queue("first", 1).Logs[0], r.queue("second", 1).Logs[0], r.groups("g")[0]
	r.commitOffset(g, first, 30)
	r.commitOffset(g, second, 30)
	peer := r.peer()
	r.at("trim locked", func() { peer.commitOffset(g, second, 60) })
	_, err := r.Retention.Trim(t.Context(), []meta.LogID{first, second}, 0)
	r.ok(err)
	r.expectBounds(first, 30, 120)
	r.expectBounds(second, 60, 120)
}

func TestADeletedTopicLeavesNoOffsets(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		topic, g := r.queue("q", 2), r.groups("g")[0]
		r.commitOffset(g, topic.Logs[0], 5)
		if r.db.Postgres() { // SQLite lets nothing in between
			peer := r.peer()
			r.at("offsets fenced", func() {
				peer.ok(peer.Topics.Delete(t.Context(), topic.ID))
				peer.purgeAll()
			})
			r.commitOffset(g, topic.Logs[1], 5)
		} else {
			r.ok(r.Topics.Delete(t.Context(), topic.ID))
		}
		r.collect()
		r.expectNoTopicLeft()
	})
}

func TestAPreviewTellsWhatAChangeWouldDeleteAndChangesNothing(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		a := r.queue("acme.a", 2)
		r.queue("acme.own", 1, "retention.bytes", "-1")
		r.queue("other", 1)
		r.commitOffset(r.groups("g")[0], a.Logs[0], 30) // which goes in any case
		update := meta.Update{Changes: []settings.Change{{Key: "retention.bytes", Value: "1000"}}}

		for policy, want := range map[meta.Policy][]meta.Loss{
			{Topic: a.ID}:     {{Topic: "acme.a", Records: 150, Bytes: 5000}},
			{Prefix: "acme."}: {{Topic: "acme.a", Records: 150, Bytes: 5000}},
			{}:                {{Topic: "acme.a", Records: 150, Bytes: 5000}, {Topic: "other", Records: 90, Bytes: 3000}},
		} {
			if got, err := r.Retention.Preview(t.Context(), policy, update); err != nil || !slices.Equal(got, want) {
				t.Errorf("%+v would lose %v, %v; want %v", policy, got, err, want)
			}
		}
		r.expectTrimTo(a.Logs[1], 0)
	})
}
