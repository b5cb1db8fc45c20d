package metastore

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
)

// lowestID is a placement that a test can predict.
func lowestID(live []meta.Broker, _ string) (meta.Broker, bool) {
	if len(live) == 0 {
		return meta.Broker{}, false
	}
	return live[0], true
}

var withMembers = meta.GroupState{Generation: 4, Phase: "Stable", ProtocolType: "consumer", Members: []byte("a\x00\xff")}

func (r *rig) liveBroker(id int32, lease time.Duration) meta.Broker {
	r.t.Helper()
	b, err := r.leases().Join(r.t.Context(), meta.Broker{ID: id, Host: "localhost", Port: 9092 + id}, lease)
	r.ok(err)
	return b
}

func (r *rig) tryClaimGroup(name string, b meta.Broker) (meta.GroupClaim, meta.GroupState, error) {
	return r.Groups.Claim(r.t.Context(), name, meta.Claimant{Incarnation: b.Incarnation, Placement: lowestID, Create: true})
}

func (r *rig) claimGroup(name string, b meta.Broker) meta.GroupClaim {
	r.t.Helper()
	claim, _, err := r.tryClaimGroup(name, b)
	r.ok(err)
	return claim
}

func (r *rig) findGroup(name string) meta.GroupSummary {
	r.t.Helper()
	found, err := r.Groups.Find(r.t.Context(), []string{name}, lowestID)
	r.ok(err)
	return found[0]
}

func (r *rig) refused(what string, got, want error) {
	r.t.Helper()
	if !errors.Is(got, want) {
		r.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestASaveChangesTheConsumersThatItNamesAndLeavesNoneToAnotherGroup(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		b := r.liveBroker(1, time.Hour)
		save := func(group string, consumers map[int64][]byte) map[int64][]byte {
			r.ok(r.Groups.Save(t.Context(), r.claimGroup(group, b), meta.GroupState{Members: []byte("shared"), ConsumerProtocol: true, Consumers: consumers}))
			_, state, err := r.tryClaimGroup(group, b)
			r.ok(err)
			return state.Consumers
		}
		want := func(got map[int64][]byte, want string) {
			t.Helper()
			if text := fmt.Sprint(got); text != want {
				t.Errorf("the consumers are %s, want %s", text, want)
			}
		}
		save("other", map[int64][]byte{1: {9}, 2: {9}})
		save("g", map[int64][]byte{1: {1}, 2: {2}, 3: {3}})
		want(save("g", map[int64][]byte{1: {0, 255}, 2: nil}), "map[1:[0 255] 3:[3]]")
		for _, without := range []meta.GroupState{withMembers, {ConsumerProtocol: true}} {
			r.ok(r.Groups.Save(t.Context(), r.claimGroup("g", b), without))
			want(save("g", nil), "map[]")
			save("g", map[int64][]byte{1: {1}})
		}
		want(save("other", nil), "map[1:[9] 2:[9]]")
	})
}

func TestAGroupStaysWithItsCoordinatorUntilThatLeaves(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		first := r.liveBroker(2, time.Hour)
		_, _, err := r.Groups.Claim(t.Context(), "g", meta.Claimant{Incarnation: first.Incarnation, Placement: lowestID})
		r.refused("a claim that may not create", err, meta.ErrUnknownGroup)
		r.ok(r.Groups.Save(t.Context(), r.claimGroup("g", first), withMembers))

		preferred := r.liveBroker(1, time.Hour)
		_, _, err = r.tryClaimGroup("g", preferred)
		r.refused("a claim of a live broker's group", err, meta.ErrNotCoordinator)
		_, _, err = r.tryClaimGroup("new", first)
		r.refused("a claim against the placement", err, meta.ErrNotCoordinator)
		if old, fresh := r.findGroup("g"), r.findGroup("new"); old.Coordinator != first || fresh.Coordinator != preferred || fresh.ID != 0 {
			t.Errorf("found %+v and %+v", old, fresh)
		}

		r.ok(r.leases().Leave(t.Context(), first.Incarnation))
		_, state, err := r.tryClaimGroup("g", preferred)
		r.ok(err)
		if !reflect.DeepEqual(state, withMembers) {
			t.Errorf("the next coordinator got %+v, want %+v", state, withMembers)
		}
	})
}

func TestAStaleCoordinatorWritesNothing(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		topic, paused := r.topic("t", 1), r.liveBroker(1, time.Hour)
		log := topic.Logs[0]
		stale := r.claimGroup("g", paused)
		r.commitOffset(stale, log, 5)
		expectFenced := func(when string) {
			t.Helper()
			_, err := r.Groups.CommitOffsets(t.Context(), stale, map[meta.LogID]meta.Offset{log: {Next: 1}})
			r.refused("commit "+when, err, meta.ErrNotCoordinator)
			r.refused("save "+when, r.Groups.Save(t.Context(), stale, withMembers), meta.ErrNotCoordinator)
			r.refused("delete offsets "+when, r.Groups.DeleteOffsets(t.Context(), stale, []meta.LogID{log}), meta.ErrNotCoordinator)
			r.refused("delete "+when, r.Groups.Delete(t.Context(), stale), meta.ErrNotCoordinator)
			_, _, err = r.tryClaimGroup("g", paused)
			r.refused("claim "+when, err, meta.ErrNotCoordinator)
			r.expectOffsets("g", meta.PartitionOffset{Topic: "t", TopicUUID: topic.UUID, Partition: 0, Offset: meta.Offset{Next: 5}})
		}

		r.advance(time.Hour)
		expectFenced("past the lease")
		r.claimGroup("g", r.liveBroker(2, time.Hour))
		expectFenced("after a take-over")

		// A renewal that began in time sees the clock as it was.
		r.advance(-time.Hour)
		_, err := r.leases().Renew(t.Context(), paused.Incarnation, time.Hour)
		r.refused("a late renewal", err, membership.ErrLeaseLost)
	})
}

func TestAGroupIsNotTakenFromABrokerWhoseRenewalLandsLate(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		if !r.db.Postgres() {
			t.Skip("SQLite has one writer")
		}
		slow, eager, behind := r.liveBroker(1, time.Hour), r.liveBroker(2, 3*time.Hour), r.peer()
		r.claimGroup("g", slow)
		r.advance(time.Hour)
		r.at("group read", func() {
			_, err := behind.leases().Renew(t.Context(), slow.Incarnation, 3*time.Hour)
			r.ok(err)
		})
		_, _, err := r.tryClaimGroup("g", eager)
		r.refused("the claim", err, meta.ErrNotCoordinator)
	})
}

func TestAGroupIsIdleExactlyWhileItIsEmpty(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log := r.topic("t", 1).Logs[0]
		claim := r.claimGroup("g", r.liveBroker(1, 100*time.Hour))
		expect := func(when, condition string) {
			t.Helper()
			if r.count("groups WHERE idle_since "+condition) != 1 {
				t.Errorf("%s: want idle_since %s", when, condition)
			}
		}
		const recent, old = "> now_ms() - 3600000", "<= now_ms() - 3600000"

		expect("when new", recent)
		r.advance(time.Hour)
		r.ok(r.Groups.Save(t.Context(), claim, meta.GroupState{Generation: 1}))
		expect("when saved empty again", old)
		r.commitOffset(claim, log, 1)
		expect("after a commit", recent)

		r.ok(r.Groups.Save(t.Context(), claim, withMembers))
		r.commitOffset(claim, log, 2)
		expect("with members", "IS NULL")
		r.refused("delete", r.Groups.Delete(t.Context(), claim), meta.ErrGroupNotEmpty)
		r.advance(time.Hour)
		r.ok(r.Groups.Save(t.Context(), claim, meta.GroupState{Generation: 5}))
		expect("once they left", recent)
	})
}

func TestGroupsAreListedInPages(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		b := r.liveBroker(1, time.Hour)
		first, second := r.claimGroup("a", b), r.claimGroup("b", b)
		r.claimGroup("c", b)
		r.ok(r.Groups.Save(t.Context(), second, withMembers))

		want := []meta.GroupSummary{{ID: second.Group, Name: "b", Generation: 4, Phase: "Stable", ProtocolType: "consumer", HasMembers: true, Coordinator: b}}
		for _, page := range []meta.GroupPage{{After: first.Group, Limit: 1}, {Limit: 10, WithMembers: true}} {
			got, err := r.Groups.List(t.Context(), page, lowestID)
			r.ok(err)
			if !reflect.DeepEqual(got, want) {
				t.Errorf("page %+v: got %+v, want %+v", page, got, want)
			}
		}
	})
}

func TestGroupNamesAreText(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		b := r.liveBroker(1, time.Hour)
		for _, name := range []string{"", `'; DROP TABLE groups; -- $1 "é\`, strings.Repeat("x", meta.MaxGroupName)} {
			if claim, found := r.claimGroup(name, b), r.findGroup(name); found.ID != claim.Group || found.Name != name {
				t.Errorf("%q was found as %+v", name, found)
			}
		}
		for _, name := range []string{"a\x00", "\xff", strings.Repeat("x", meta.MaxGroupName+1)} {
			_, _, err := r.tryClaimGroup(name, b)
			r.refused("claim", err, meta.ErrInvalidGroupName)
			_, err = r.Groups.AllOffsets(t.Context(), name)
			r.refused("read offsets", err, meta.ErrInvalidGroupName)
			if found := r.findGroup(name); found.ID != 0 {
				t.Errorf("%q was found as %+v", name, found)
			}
		}
	})
}
