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
		b.formGroup(leader)
		joining := b.join(newcomer)
		equal(t, "the newcomer waits", joining.waiting(), true)
		wantError(t, b.heartbeat(leader), ErrRebalancing)
		must(t, b.commit(leader))
		before := *leader

		equal(t, "members shown to the leader", len(b.join(leader).wantResult(nil).Members), 2)
		equal(t, "members shown to a follower", len(joining.wantResult(nil).Members), 0)
		wantError(t, b.commit(&before), ErrIllegalGeneration)
		wantError(t, b.commit(leader), ErrRebalancing)
		syncing := b.sync(newcomer)
		equal(t, "the follower waits", syncing.waiting(), true)
		b.sync(leader).wantResult(nil)
		equal(t, "assignment", string(syncing.wantResult(nil).Assignment), "newcomer")

		b.advanceTime(2*rebalanceTimeout, leader, newcomer)
		b.wantGroup(Stable, 2)
	})
}

func TestTheFirstMembersOfAGroupShareOneRebalance(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b = b.handOver(3 * time.Second)
		first := b.join(newClient("a"))
		b.advanceTime(2 * time.Second)
		b.join(newClient("b"))
		b.advanceTime(3*time.Second - 1)
		equal(t, "the delay starts again with each member", first.waiting(), true)
		b.advanceTime(1)
		joined := first.wantResult(nil)
		equal(t, "generation", joined.Generation, 1)
		equal(t, "members", len(joined.Members), 2)
	})
}

func TestAPendingMemberIDExpiresAfterOneSessionTimeout(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		prompt, late := newClient("prompt"), newClient("late")
		prompt.RequireKnownMemberID, late.RequireKnownMemberID = true, true
		b.join(prompt).wantResult(ErrMemberIDRequired)
		b.join(late).wantResult(ErrMemberIDRequired)
		b.wantGroup(Empty, 0)

		joining := b.join(prompt)
		equal(t, "the group waits for the other id", joining.waiting(), true)
		b.advanceTime(session)
		equal(t, "members", len(joining.wantResult(nil).Members), 1)
		b.join(late).wantResult(ErrUnknownMember)
	})
}

func TestARejoinRebalancesOnlyWithNewMetadataOrFromTheLeader(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		leader, follower := newClient("leader"), newClient("follower")
		b.formGroup(leader, follower)
		equal(t, "generation after a retry", b.join(follower).wantResult(nil).Generation, leader.joined.Generation)
		b.wantGroup(Stable, 2)

		// A cooperative member joins again with other metadata once it has given partitions up.
		follower.Protocols = protocolsFor("u", "range")
		abandoned, retried := b.join(follower), b.join(follower)
		abandoned.wantResult(ErrRebalancing)
		b.join(leader).wantResult(nil)
		retried.wantResult(nil)
		b.sync(leader).wantResult(nil)

		b.join(leader)
		b.wantGroup(PreparingRebalance, 2)
	})
}

func TestMembersAgreeOnTheProtocolThatMostPrefer(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		first, second, third, odd := newClient("a"), newClient("b"), newClient("c"), newClient("odd")
		first.Protocols = protocolsFor("t", "range", "sticky")
		second.Protocols = protocolsFor("t", "own", "sticky", "range")
		third.Protocols = protocolsFor("t", "sticky", "range")
		b.formGroup(first, second, third)
		equal(t, "protocol", first.joined.Protocol, "sticky")

		odd.Protocols = protocolsFor("t", "own")
		b.join(odd).wantResult(ErrInconsistentProtocol)
		odd.Protocols, odd.ProtocolType = first.Protocols, "connect"
		b.join(odd).wantResult(ErrInconsistentProtocol)
		b.wantGroup(Stable, 3)
	})
}

func TestAMemberWithoutHeartbeatsIsRemovedAtItsSessionTimeout(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		silent, alive := newClient("silent"), newClient("alive")
		b.formGroup(silent, alive)
		b.advanceTime(session-1, alive)
		b.wantGroup(Stable, 2)
		b.advanceTime(1)
		b.wantGroup(PreparingRebalance, 1)
		wantError(t, b.commit(silent), ErrUnknownMember)
		equal(t, "leader", b.join(alive).wantResult(nil).Leader, alive.MemberID)

		b.advanceTime(session)
		b.wantGroup(Empty, 0)
		b.wantNothingInMemory()
	})
}

func TestHeartbeatsAloneDoNotHoldUpARebalance(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		stuck, leader, follower := newClient("stuck"), newClient("leader"), newClient("follower")
		b.formGroup(stuck)
		joining := b.join(leader)
		b.join(follower)
		b.advanceTime(rebalanceTimeout-1, stuck)
		equal(t, "a join outlasts its session", joining.waiting(), true)
		b.advanceTime(1)
		equal(t, "members without the one that never joined", len(joining.wantResult(nil).Members), 2)

		syncing := b.sync(follower)
		b.advanceTime(rebalanceTimeout, leader)
		syncing.wantResult(ErrRebalancing)
		wantError(t, b.heartbeat(leader), ErrUnknownMember)
		b.wantGroup(PreparingRebalance, 1)
	})
}

func TestAStaticMemberComesBackWithoutARebalance(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		former, follower := newStatic("leader"), newClient("follower")
		b.formGroup(former, follower)
		for _, canSkip := range []bool{false, true} {
			next := newStatic("leader")
			next.SupportsSkipAssignment = canSkip
			joined := b.join(next).wantResult(nil)
			equal(t, "it knows that it leads", joined.Leader == next.MemberID, canSkip)
			equal(t, "it is told to skip", joined.SkipAssignment, canSkip)

			b = b.handOver(-1)
			equal(t, "assignment", string(b.sync(next).wantResult(nil).Assignment), "leader")
			must(t, b.heartbeat(follower))
			wantError(t, b.heartbeat(former), ErrFenced)
			wantError(t, b.commit(former), ErrFenced)
			wantError(t, b.leave(former.Identity), ErrFenced)
			b.join(former).wantResult(ErrFenced)
			former = next
		}

		elsewhere := newStatic("leader")
		elsewhere.Protocols = protocolsFor("u", "range")
		waiting := b.join(elsewhere)
		b.wantGroup(PreparingRebalance, 2)
		b.join(newStatic("leader"))
		waiting.wantResult(ErrFenced)
	})
}

func TestAStaticMemberThatMissesARebalanceStaysInTheGroup(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		away, newcomer := newStatic("away"), newClient("newcomer")
		away.SessionTimeout = MaxSessionTimeout
		b.formGroup(away)
		joining := b.join(newcomer)
		b.advanceTime(rebalanceTimeout)
		joined := joining.wantResult(nil)
		equal(t, "members", len(joined.Members), 2)
		equal(t, "leader", joined.Leader, newcomer.MemberID)

		must(t, b.leave(newcomer.Identity))
		b.advanceTime(2 * rebalanceTimeout)
		b.wantGroup(PreparingRebalance, 1)
		must(t, b.leave(Identity{InstanceID: "away"}))
		b.wantGroup(Empty, 0)
	})
}

func TestOnlyAnEmptyGroupAcceptsCommitsFromNonMembers(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		nonMember, member := newClient("outsider"), newClient("member")
		wantError(t, b.commit(nonMember), ErrIllegalGeneration)
		nonMember.joined.Generation = -1
		must(t, b.commit(nonMember))
		b.wantNothingInMemory()

		b.formGroup(member)
		wantError(t, b.commit(nonMember), ErrUnknownMember)
		must(t, b.leave(member.Identity))
		must(t, b.commit(nonMember))
	})
}

func TestAnInvalidJoinCreatesNoGroup(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		for _, test := range []struct {
			mutate func(*client)
			want   error
		}{
			{func(c *client) { c.Group = "" }, meta.ErrInvalidGroupName},
			{func(c *client) { c.Group = "\xff" }, meta.ErrInvalidGroupName},
			{func(c *client) { c.MemberID = "unknown" }, ErrUnknownMember},
			{func(c *client) { c.SessionTimeout = MinSessionTimeout - 1 }, ErrSessionTimeout},
			{func(c *client) { c.SessionTimeout = MaxSessionTimeout + 1 }, ErrSessionTimeout},
			{func(c *client) { c.Protocols = nil }, ErrInconsistentProtocol},
			{func(c *client) { c.Protocols = make([]Protocol, maxProtocols+1) }, ErrInvalid},
			{func(c *client) { c.Protocols[0].Metadata = make([]byte, maxMemberBytes) }, ErrInvalid},
			{func(c *client) { c.ProtocolType = "a\x00" }, ErrInvalid},
			{func(c *client) { c.InstanceID = strings.Repeat("x", maxName+1) }, ErrInvalid},
		} {
			c := newClient("c")
			test.mutate(c)
			b.join(c).wantResult(test.want)
		}
		listed, err := b.List(t.Context())
		must(t, err)
		equal(t, "groups", len(listed), 0)
		b.wantNothingInMemory()
	})
}

func TestLimitsRefuseNewMembersAndKeepExistingOnes(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b.limits = limits{groups: 2, bytes: 10 << 10, members: 2, groupBytes: 8 << 10}
		into := func(group string, metadata int) *call[Joined] {
			c := newClient("newcomer")
			c.Group, c.Protocols[0].Metadata = group, make([]byte, metadata)
			return b.join(c)
		}
		first, second := newClient("a"), newClient("b")
		b.formGroup(first, second)
		into("g", 0).wantResult(ErrGroupFull)
		into("h", 8<<10).wantResult(ErrGroupFull)
		into("h", 7<<10-len("range")).wantResult(ErrBrokerFull)
		into("h", 0).wantResult(nil)
		into("i", 0).wantResult(ErrBrokerFull)
		must(t, b.commit(first))
		b.wantGroup(Stable, 2)
	})
}
