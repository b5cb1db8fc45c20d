package metastore

import (
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/testenv"
)

func (r *rig) commitOffset(claim meta.GroupClaim, log meta.LogID, next int64) {
	r.t.Helper()
	_, err := r.Groups.CommitOffsets(r.t.Context(), claim, map[meta.LogID]meta.Offset{log: {Next: next}})
	r.ok(err)
}

func (r *rig) expectOffsets(group string, want ...meta.PartitionOffset) {
	r.t.Helper()
	got, err := r.Groups.AllOffsets(r.t.Context(), group)
	r.ok(err)
	if !slices.Equal(got, want) {
		r.t.Errorf("offsets of %s: got %+v, want %+v", group, got, want)
	}
}

func TestOffsetsAreKeptPerGroupUntilDeleted(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		topic, b := r.topic("t", 3), r.liveBroker(1, time.Hour)
		logs := topic.Logs
		claim, other := r.claimGroup("g", b), r.claimGroup("other", b)
		r.commitOffset(other, logs[0], 99)
		r.commitOffset(claim, logs[0], 7)
		rewound, far := meta.Offset{Next: 3, LeaderEpoch: -1, Metadata: "\x00\xff'"}, meta.Offset{Next: never, LeaderEpoch: 2}
		_, err := r.Groups.CommitOffsets(t.Context(), claim, map[meta.LogID]meta.Offset{logs[0]: rewound, logs[1]: far})
		r.ok(err)
		r.expectOffsets("g", meta.PartitionOffset{Topic: "t", TopicUUID: topic.UUID, Partition: 0, Offset: rewound}, meta.PartitionOffset{Topic: "t", TopicUUID: topic.UUID, Partition: 1, Offset: far})
		some, err := r.Groups.Offsets(t.Context(), "g", logs[1:])
		r.ok(err)
		if !maps.Equal(some, map[meta.LogID]meta.Offset{logs[1]: far}) {
			t.Errorf("offsets of the last two logs: %+v", some)
		}

		r.ok(r.Groups.DeleteOffsets(t.Context(), claim, logs[:1]))
		r.expectOffsets("g", meta.PartitionOffset{Topic: "t", TopicUUID: topic.UUID, Partition: 1, Offset: far})
		r.ok(r.Groups.Delete(t.Context(), claim))
		r.claimGroup("g", b)
		_, err = r.Groups.CommitOffsets(t.Context(), claim, map[meta.LogID]meta.Offset{logs[0]: far})
		r.refused("a commit to the deleted existing", err, meta.ErrNotCoordinator)
		r.expectOffsets("g")
		r.expectOffsets("other", meta.PartitionOffset{Topic: "t", TopicUUID: topic.UUID, Partition: 0, Offset: meta.Offset{Next: 99}})
		if rows := r.count("offsets"); rows != 1 {
			t.Errorf("%d offsets are stored, want 1", rows)
		}
	})
}

func TestATopicThatIsCreatedAgainHasNoOffsets(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		old, kept := r.topic("t", 1), r.topic("kept", 1)
		claim := r.claimGroup("g", r.liveBroker(1, time.Hour))
		r.commitOffset(claim, old.Logs[0], 7)
		r.ok(r.Topics.Delete(t.Context(), old.ID))
		fresh := r.topic("t", 1)

		deleted, err := r.Groups.CommitOffsets(t.Context(), claim, map[meta.LogID]meta.Offset{old.Logs[0]: {Next: 8}, kept.Logs[0]: {Next: 1}})
		r.ok(err)
		found, err := r.Groups.Offsets(t.Context(), "g", []meta.LogID{old.Logs[0], fresh.Logs[0]})
		r.ok(err)
		if !maps.Equal(deleted, map[meta.LogID]bool{old.Logs[0]: true}) || len(found) > 0 {
			t.Errorf("the commit skipped %v, and the read found %v", deleted, found)
		}
		r.expectOffsets("g", meta.PartitionOffset{Topic: "kept", TopicUUID: kept.UUID, Partition: 0, Offset: meta.Offset{Next: 1}})
	})
}

func TestATakeOverWaitsForACommitThatPassedTheFence(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		if !r.db.Postgres() {
			t.Skip("SQLite has one writer")
		}
		log, leaving, next := r.topic("t", 1).Logs[0], r.liveBroker(1, time.Hour), r.liveBroker(2, time.Hour)
		claim, peer := r.claimGroup("g", leaving), r.peer()
		var takingOver sync.WaitGroup
		r.at("offsets fenced", func() {
			r.ok(peer.leases().Leave(t.Context(), leaving.Incarnation))
			takingOver.Go(func() {
				_, _, err := peer.tryClaimGroup("g", next)
				seen, readErr := peer.Groups.AllOffsets(t.Context(), "g")
				if err != nil || readErr != nil || len(seen) != 1 {
					t.Errorf("the next coordinator saw %v, with errors %v and %v", seen, err, readErr)
				}
			})
			testenv.Eventually(t, "the claim to wait", func() bool {
				return peer.count("pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") > 0
			})
		})
		r.commitOffset(claim, log, 7)
		takingOver.Wait()
	})
}
