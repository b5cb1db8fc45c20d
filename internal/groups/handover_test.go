package groups

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
)

func TestAHandOverKeepsAStableGroupAsItIs(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		leader, follower := newClient("leader"), newClient("follower")
		b.formGroup(leader, follower)
		b.advanceTime(session - 1)
		next := b.handOver(-1)
		wantError(t, b.heartbeat(leader), meta.ErrNotCoordinator)

		must(t, next.commit(leader))
		next.advanceTime(session-1, leader)
		equal(t, "assignment", string(next.sync(follower).wantResult(nil).Assignment), "follower")
		next.advanceTime(2*rebalanceTimeout, leader, follower)
		next.wantGroup(Stable, 2)
	})
}

func TestAClientIDOfAnyBytesSurvivesAHandOver(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		c := newClient("\xff\x00" + strings.Repeat("é", 20_000))
		b.join(c).wantResult(nil)
		b.sync(c).wantResult(nil)
		must(t, b.handOver(-1).heartbeat(c))
		equal(t, "the member id is short", len(c.MemberID) < 2*maxName, true)
	})
}

func TestAGenerationIsNeverRepeated(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		leader, follower := newClient("leader"), newClient("follower")
		b.formGroup(leader, follower)
		b.join(leader)
		seen := b.join(follower).wantResult(nil).Generation
		syncing := b.sync(follower)

		b = b.handOver(-1)
		syncing.wantResult(meta.ErrNotCoordinator)
		b.sync(leader).wantResult(ErrRebalancing)
		b.join(leader)
		equal(t, "generation after a hand-over in mid-rebalance", b.join(follower).wantResult(nil).Generation, seen+1)

		must(t, b.leave(leader.Identity))
		must(t, b.leave(follower.Identity))
		equal(t, "generation after the group was empty", b.handOver(-1).join(newClient("later")).wantResult(nil).Generation, seen+3)
	})
}

func TestAGroupWithoutRequestsIsLoadedAndItsDeadMembersExpire(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b.formGroup(newClient("gone"))
		b = b.handOver(-1)
		wantListed := func(phase Phase) {
			t.Helper()
			listed, err := b.List(t.Context())
			if want := (Summary{Name: "g", Phase: phase, ProtocolType: consumerType}); err != nil || len(listed) != 1 || listed[0] != want {
				t.Errorf("listed %v, %v; want %v", listed, err, want)
			}
		}
		wantListed(Stable)
		b.advanceTime(maintenanceInterval + session)
		wantListed(Empty)
		b.wantNothingInMemory()
	})
}

func TestNoAssignmentIsGivenOutBeforeItIsStored(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		leader, follower := newClient("leader"), newClient("follower")
		b.formGroup(leader, follower)
		b.join(leader)
		b.join(follower).wantResult(nil)

		b.beforeWrite.Store(new(func(context.Context) error { return errOutage }))
		syncing := b.sync(follower)
		b.sync(leader).wantResult(errOutage)
		syncing.wantResult(errOutage)
		b.advanceTime(10 * session)

		b.beforeWrite.Store(nil)
		wantError(t, b.heartbeat(follower), ErrRebalancing)
		b.wantGroup(PreparingRebalance, 2)
	})
}

func TestAHungControlPlaneBlocksNoHeartbeatAndExpiresNoSession(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		committer, other := newClient("committer"), newClient("other")
		b.formGroup(committer, other)
		b.beforeWrite.Store(new(func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		}))
		b.advanceTime(session - storeTimeout/2)
		committing := begin(t, func() (struct{}, error) { return struct{}{}, b.commit(committer) })
		begin(t, func() (struct{}, error) { return struct{}{}, b.heartbeat(committer) }).wantResult(nil)

		b.advanceTime(storeTimeout - 1)
		b.beforeWrite.Store(nil)
		b.advanceTime(1)
		committing.wantResult(context.DeadlineExceeded)
		b.wantGroup(Stable, 2)
	})
}

func TestASlowControlPlaneDoesNotKeepADeadMemberForEver(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		committer, dead := newClient("committer"), newClient("dead")
		b.formGroup(committer, dead)
		b.beforeWrite.Store(new(func(ctx context.Context) error {
			time.Sleep(2 * time.Second)
			return ctx.Err()
		}))
		for end := time.Now().Add(session + maxSessionExtension + storeTimeout); time.Now().Before(end); {
			must(t, b.commit(committer))
		}
		b.wantGroup(PreparingRebalance, 1)
	})
}

func TestBlockedGroupsLeaveConnectionsForRecordsAndTheLease(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		var (
			blocked atomic.Int32
			release = make(chan struct{})
			commits []*call[struct{}]
		)
		b.beforeWrite.Store(new(func(ctx context.Context) error {
			blocked.Add(1)
			<-release
			return ctx.Err()
		}))
		for i := range 3 * maxWrites {
			c := newClient("outsider")
			c.Group, c.joined.Generation = fmt.Sprint(i), -1
			commits = append(commits, begin(t, func() (struct{}, error) { return struct{}{}, b.commit(c) }))
		}
		equal(t, "calls of the control plane at once", blocked.Load(), maxWrites)
		close(release)
		for _, commit := range commits {
			commit.wantResult(nil)
		}
	})
}

func TestTheWaitBehindOtherGroupsDoesNotCountAgainstAWrite(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b.beforeWrite.Store(new(func(ctx context.Context) error {
			time.Sleep(storeTimeout / 2)
			return ctx.Err()
		}))
		var commits []*call[struct{}]
		for i := range 3 * maxWrites {
			c := newClient("outsider")
			c.Group, c.joined.Generation = fmt.Sprint(i), -1
			commits = append(commits, begin(t, func() (struct{}, error) { return struct{}{}, b.commit(c) }))
		}
		b.advanceTime(maxWriteWait)
		for _, commit := range commits {
			commit.wantResult(nil)
		}
	})
}

func TestABrokerWithoutItsLeaseStopsAnsweringAndLosesNothing(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		member := newClient("member")
		b.formGroup(member)
		joining := b.join(newClient("newcomer"))

		b.leaseExpired.Store(true)
		b.advanceTime(maintenanceInterval)
		joining.wantResult(meta.ErrNotCoordinator)
		wantError(t, b.heartbeat(member), meta.ErrNotCoordinator)
		b.wantNothingInMemory()

		b.advanceTime(10 * session)
		b.leaseExpired.Store(false)
		must(t, b.commit(member))
	})
}

func TestAReplacedCoordinatorIsFencedAtItsFirstWrite(t *testing.T) {
	inCluster(t, func(t *testing.T, stale *broker) {
		member := newClient("member")
		stale.formGroup(member)
		must(t, membership.NewLeases(stale.store.DB).Leave(t.Context(), stale.self.Incarnation))
		must(t, stale.start(-1).heartbeat(member))

		wantError(t, stale.commit(member), meta.ErrNotCoordinator)
		wantError(t, stale.heartbeat(member), meta.ErrNotCoordinator)
	})
}

func TestAnEmptyGroupCanBeDeletedWhileItIsLoaded(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		c := newClient("c")
		c.RequireKnownMemberID = true
		b.join(c).wantResult(ErrMemberIDRequired)
		claim := b.allEntries()[0].claim
		must(t, b.store.Groups.Delete(t.Context(), claim))

		b.join(c).wantResult(meta.ErrNotCoordinator)
		b.join(c).wantResult(ErrUnknownMember)
		b.formGroup(newClient("c"))
		b.advanceTime(time.Second)
		b.wantGroup(Stable, 1)
	})
}
