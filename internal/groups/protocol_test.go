package groups

import (
	"strings"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

func TestARebalanceWaitsForEveryMemberAndThenForTheLeader(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		leader, newcomer := newClient("leader"), newClient("newcomer")
		b.settle(leader)
		joining := b.join(newcomer)
		equal(t, "the newcomer waits", joining.waiting(), true)
		wantError(t, b.heartbeat(leader), ErrRebalancing)
		must(t, b.commit(leader))
		before := *leader

		equal(t, "members shown to the leader", len(b.join(leader).gives(nil).Members), 2)
		equal(t, "members shown to a follower", len(joining.gives(nil).Members), 0)
		wantError(t, b.commit(&before), ErrIllegalGeneration)
		wantError(t, b.commit(leader), ErrRebalancing)
		syncing := b.sync(newcomer)
		equal(t, "the follower waits", syncing.waiting(), true)
		b.sync(leader).gives(nil)
		equal(t, "assignment", string(syncing.gives(nil).Assignment), "newcomer")

		b.pass(2*rebalanceTimeout, leader, newcomer)
		b.wantGroup(Stable, 2)
	})
}

func TestTheFirstMembersOfAGroupShareOneRebalance(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b = b.handOver(3 * time.Second)
		first := b.join(newClient("a"))
		b.pass(2 * time.Second)
		b.join(newClient("b"))
		b.pass(3*time.Second - 1)
		equal(t, "the delay starts again with each member", first.waiting(), true)
		b.pass(1)
		joined := first.gives(nil)
		equal(t, "generation", joined.Generation, 1)
		equal(t, "members", len(joined.Members), 2)
	})
}

func TestAnIDIsPromisedForOneSession(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		prompt, late := newClient("prompt"), newClient("late")
		prompt.TakesID, late.TakesID = true, true
		b.join(prompt).gives(ErrMemberIDRequired)
		b.join(late).gives(ErrMemberIDRequired)
		b.wantGroup(Empty, 0)

		joining := b.join(prompt)
		equal(t, "the group waits for the other id", joining.waiting(), true)
		b.pass(session)
		equal(t, "members", len(joining.gives(nil).Members), 1)
		b.join(late).gives(ErrUnknownMember)
	})
}

func TestOnlyANewsworthyJoinStartsARebalance(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		leader, follower := newClient("leader"), newClient("follower")
		b.settle(leader, follower)
		equal(t, "generation after a retry", b.join(follower).gives(nil).Generation, leader.joined.Generation)
		b.wantGroup(Stable, 2)

		// A cooperative member joins again with other metadata once it has given partitions up.
		follower.Protocols = offer("u", "range")
		abandoned, retried := b.join(follower), b.join(follower)
		abandoned.gives(ErrRebalancing)
		b.join(leader).gives(nil)
		retried.gives(nil)
		b.sync(leader).gives(nil)

		b.join(leader)
		b.wantGroup(PreparingRebalance, 2)
	})
}

func TestMembersAgreeOnTheProtocolThatMostPrefer(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		first, second, third, odd := newClient("a"), newClient("b"), newClient("c"), newClient("odd")
		first.Protocols = offer("t", "range", "sticky")
		second.Protocols = offer("t", "own", "sticky", "range")
		third.Protocols = offer("t", "sticky", "range")
		b.settle(first, second, third)
		equal(t, "protocol", first.joined.Protocol, "sticky")

		odd.Protocols = offer("t", "own")
		b.join(odd).gives(ErrInconsistentProtocol)
		odd.Protocols, odd.ProtocolType = first.Protocols, "connect"
		b.join(odd).gives(ErrInconsistentProtocol)
		b.wantGroup(Stable, 3)
	})
}

func TestASilentMemberGoesAtTheEndOfItsSession(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		silent, alive := newClient("silent"), newClient("alive")
		b.settle(silent, alive)
		b.pass(session-1, alive)
		b.wantGroup(Stable, 2)
		b.pass(1)
		b.wantGroup(PreparingRebalance, 1)
		wantError(t, b.commit(silent), ErrUnknownMember)
		equal(t, "leader", b.join(alive).gives(nil).Leader, alive.MemberID)

		b.pass(session)
		b.wantGroup(Empty, 0)
		b.wantNothingInMemory()
	})
}

func TestHeartbeatsAloneDoNotHoldUpARebalance(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		stuck, leader, follower := newClient("stuck"), newClient("leader"), newClient("follower")
		b.settle(stuck)
		joining := b.join(leader)
		b.join(follower)
		b.pass(rebalanceTimeout-1, stuck)
		equal(t, "a join outlasts its session", joining.waiting(), true)
		b.pass(1)
		equal(t, "members without the one that never joined", len(joining.gives(nil).Members), 2)

		syncing := b.sync(follower)
		b.pass(rebalanceTimeout, leader)
		syncing.gives(ErrRebalancing)
		wantError(t, b.heartbeat(leader), ErrUnknownMember)
		b.wantGroup(PreparingRebalance, 1)
	})
}

func TestAStaticMemberComesBackWithoutARebalance(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		former, follower := newStatic("leader"), newClient("follower")
		b.settle(former, follower)
		for _, canSkip := range []bool{false, true} {
			next := newStatic("leader")
			next.CanSkip = canSkip
			joined := b.join(next).gives(nil)
			equal(t, "it knows that it leads", joined.Leader == next.MemberID, canSkip)
			equal(t, "it is told to skip", joined.SkipAssignment, canSkip)

			b = b.handOver(-1)
			equal(t, "assignment", string(b.sync(next).gives(nil).Assignment), "leader")
			must(t, b.heartbeat(follower))
			wantError(t, b.heartbeat(former), ErrFenced)
			wantError(t, b.commit(former), ErrFenced)
			wantError(t, b.leave(former.Identity), ErrFenced)
			b.join(former).gives(ErrFenced)
			former = next
		}

		elsewhere := newStatic("leader")
		elsewhere.Protocols = offer("u", "range")
		waiting := b.join(elsewhere)
		b.wantGroup(PreparingRebalance, 2)
		b.join(newStatic("leader"))
		waiting.gives(ErrFenced)
	})
}

func TestAStaticMemberKeepsItsPlaceUntilItIsRemoved(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		away, newcomer := newStatic("away"), newClient("newcomer")
		away.SessionTimeout = maxSession
		b.settle(away)
		joining := b.join(newcomer)
		b.pass(rebalanceTimeout)
		joined := joining.gives(nil)
		equal(t, "members", len(joined.Members), 2)
		equal(t, "leader", joined.Leader, newcomer.MemberID)

		must(t, b.leave(newcomer.Identity))
		b.pass(2 * rebalanceTimeout)
		b.wantGroup(PreparingRebalance, 1)
		must(t, b.leave(Identity{InstanceID: "away"}))
		b.wantGroup(Empty, 0)
	})
}

func TestOnlyAnEmptyGroupTakesCommitsFromOutside(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		outsider, member := newClient("outsider"), newClient("member")
		wantError(t, b.commit(outsider), ErrIllegalGeneration)
		outsider.joined.Generation = -1
		must(t, b.commit(outsider))
		b.wantNothingInMemory()

		b.settle(member)
		wantError(t, b.commit(outsider), ErrUnknownMember)
		must(t, b.leave(member.Identity))
		must(t, b.commit(outsider))
	})
}

func TestAJoinThatNoGroupWouldTakeLeavesNoTrace(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		for _, test := range []struct {
			spoil func(*client)
			want  error
		}{
			{func(c *client) { c.Group = "" }, meta.ErrInvalidGroupName},
			{func(c *client) { c.Group = "\xff" }, meta.ErrInvalidGroupName},
			{func(c *client) { c.MemberID = "stranger" }, ErrUnknownMember},
			{func(c *client) { c.SessionTimeout = minSession - 1 }, ErrSessionTimeout},
			{func(c *client) { c.SessionTimeout = maxSession + 1 }, ErrSessionTimeout},
			{func(c *client) { c.Protocols = nil }, ErrInconsistentProtocol},
			{func(c *client) { c.Protocols = make([]Protocol, maxProtocols+1) }, ErrInvalid},
			{func(c *client) { c.Protocols[0].Metadata = make([]byte, maxMemberBytes) }, ErrInvalid},
			{func(c *client) { c.ProtocolType = "a\x00" }, ErrInvalid},
			{func(c *client) { c.InstanceID = strings.Repeat("x", maxName+1) }, ErrInvalid},
		} {
			c := newClient("c")
			test.spoil(c)
			b.join(c).gives(test.want)
		}
		listed, err := b.List(t.Context())
		must(t, err)
		equal(t, "groups", len(listed), 0)
		b.wantNothingInMemory()
	})
}

func TestLimitsRefuseNewcomersAndSpareTheRest(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b.limits = limits{groups: 2, bytes: 10 << 10, members: 2, groupBytes: 8 << 10}
		into := func(group string, metadata int) *call[Joined] {
			c := newClient("newcomer")
			c.Group, c.Protocols[0].Metadata = group, make([]byte, metadata)
			return b.join(c)
		}
		first, second := newClient("a"), newClient("b")
		b.settle(first, second)
		into("g", 0).gives(ErrGroupFull)
		into("h", 8<<10).gives(ErrGroupFull)
		into("h", 7<<10-len("range")).gives(ErrBrokerFull)
		into("h", 0).gives(nil)
		into("i", 0).gives(ErrBrokerFull)
		must(t, b.commit(first))
		b.wantGroup(Stable, 2)
	})
}
