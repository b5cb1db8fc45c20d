package groups

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

func TestAPartitionMovesOnlyOnceItsOwnerHasRevokedIt(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b.createTopic("a", 2)
		first, second := newConsumer("first", "a"), newConsumer("second", "a")
		b.converge(first)
		b.wantAssigned(first, "a0 a1")
		epoch := first.epoch

		for range 2 {
			must(t, b.beat(second))
			must(t, b.beat(first))
			b.wantAssigned(second, "")
			b.wantAssigned(first, "a0")
			equal(t, "epoch while it revokes", first.epoch, epoch)
			b.wantConsumerGroup(Reconciling, 2)
		}
		first.obey()
		must(t, b.beat(first))
		must(t, b.beat(second))
		b.wantAssigned(second, "a1")
		equal(t, "epoch afterwards", first.epoch, epoch+1)
		b.wantConsumerGroup(Stable, 2)

		must(t, b.quit(first, leaveEpoch))
		b.wantConsumerGroup(Assigning, 1)
		must(t, b.beat(second))
		b.wantAssigned(second, "a0 a1")
		must(t, b.quit(second, leaveEpoch))
		equal(t, "epoch of the empty group", b.wantConsumerGroup(Empty, 0).Epoch, epoch+3)
		b.wantNothingInMemory()
		must(t, b.Delete(t.Context(), "g"))
	})
}

func TestAConsumerIsRemovedIfItIsSilentOrDoesNotRevoke(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b.createTopic("a", 2)
		silent, stuck, last := newConsumer("silent", "a"), newConsumer("stuck", "a"), newConsumer("last", "a")
		b.converge(silent, stuck)
		b.passTime(DefaultSessionTimeout-time.Second, stuck)
		b.wantConsumerGroup(Stable, 2)
		b.passTime(time.Second, stuck)
		b.wantAssigned(stuck, "a0 a1")
		wantError(t, b.beat(silent), ErrUnknownMember)

		b.converge(stuck)
		b.passTime(rebalanceTimeout, last, stuck) // the first second passes before it is told
		b.wantAssigned(last, "")
		b.passTime(time.Second, last, stuck)
		b.wantAssigned(last, "a0 a1")
		wantError(t, b.beat(stuck), ErrUnknownMember)
	})
}

func TestOnlyAConsumerThatMissedOneResponseMayHaveAnotherEpoch(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		a := b.createTopic("a", 1)
		c := newConsumer("c", "a")
		b.converge(c)
		missed := *c
		must(t, b.store.Topics.Grow(t.Context(), a.ID, 2, false))
		b.catalog.Invalidate()
		must(t, b.beat(c))

		for name, change := range map[string]func(*consumerClient){
			"ahead":           func(c *consumerClient) { c.sent, c.epoch = nil, c.epoch+2 },
			"further behind":  func(c *consumerClient) { c.sent, c.epoch = nil, c.epoch-1 },
			"owning more":     func(c *consumerClient) { c.sent, c.owned = nil, []Partition{{Topic: a.UUID, Index: 7}} },
			"not saying what": func(*consumerClient) {},
		} {
			zombie := missed
			change(&zombie)
			equal(t, name, b.beat(&zombie), ErrFencedEpoch)
		}
		missed.sent = nil
		must(t, b.beat(&missed))
		b.wantAssigned(&missed, "a0 a1")
		equal(t, "epoch", missed.epoch, c.epoch)
	})
}

func TestACommitIsFencedByTheEpochInWhichItsPartitionWasAssigned(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		a := b.createTopic("a", 2)
		first, second := newConsumer("first", "a"), newConsumer("second", "a")
		b.converge(first)
		old := first.epoch
		must(t, b.beat(second))
		must(t, b.beat(first))
		must(t, b.commitAs("first", old, a, 1)) // as it revokes

		b.converge(first, second)
		b = b.handOver(-1)
		must(t, b.commitAs("first", old, a, 0))
		wantError(t, b.commitAs("first", old, a, 1), ErrStaleEpoch)
		must(t, b.quit(second, leaveEpoch))
		b.converge(first)
		wantError(t, b.commitAs("first", old, a, 1), ErrStaleEpoch)
		must(t, b.commitAs("first", first.epoch, a, 1))

		wantError(t, b.commitAs("first", first.epoch+1, a, 0), ErrStaleEpoch)
		wantError(t, b.commitAs("second", second.epoch, a, 1), ErrUnknownMember)
		wantError(t, b.commitAs("", -1, a, 0), ErrUnknownMember)
		_, err := b.Commit(t.Context(), CommitRequest{Group: "g", Identity: first.Identity, Generation: first.epoch})
		wantError(t, err, ErrUnsupportedVersion)

		must(t, b.CheckFetch(t.Context(), "g", "first", first.epoch))
		wantError(t, b.CheckFetch(t.Context(), "g", "first", old), ErrStaleEpoch)
		wantError(t, b.CheckFetch(t.Context(), "g", "second", second.epoch), ErrUnknownMember)
		must(t, b.CheckFetch(t.Context(), "no such group", "first", old))
		must(t, b.quit(first, leaveEpoch))
		must(t, b.commitAs("", -1, a, 0))
	})
}

func TestAStaticConsumerKeepsItsPartitionsThroughARestart(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b.createTopic("a", 2)
		static, other := newStaticConsumer("before", "a"), newConsumer("other", "a")
		b.converge(static, other)
		epoch, restarted := static.epoch, newStaticConsumer("after", "a")
		wantError(t, b.beat(restarted), ErrUnreleasedInstance)

		must(t, b.quit(static, staticLeaveEpoch))
		b = b.handOver(-1)
		b.passTime(DefaultSessionTimeout-time.Second, other)
		must(t, b.beat(restarted))
		b.wantAssigned(restarted, "a0")
		equal(t, "the group's epoch", b.wantConsumerGroup(Stable, 2).Epoch, epoch)
		wantError(t, b.beat(static), ErrFenced)
		wantError(t, b.quit(static, leaveEpoch), ErrFenced)

		must(t, b.quit(restarted, staticLeaveEpoch))
		b.passTime(DefaultSessionTimeout, other)
		b.wantAssigned(other, "a0 a1")

		b.converge(newStaticConsumer("third", "a"), other)
		must(t, b.leave(Identity{InstanceID: "pod"})) // as an operator does
		b.wantConsumerGroup(Assigning, 1)
	})
}

func TestASubscriptionFollowsTheTopics(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		c := newConsumer("c", "named")
		c.regex = "(?i)a|AB.|x"
		b.createTopic("ab", 1)
		b.createTopic("xx", 1)
		b.converge(c)
		b.wantAssigned(c, "")

		abc := b.createTopic("abc", 1)
		b.createTopic("named", 1)
		b.converge(c)
		b.wantAssigned(c, "abc0 named0")
		inUse, err := b.DeleteOffsets(t.Context(), "g", map[string][]meta.LogID{"abc": nil, "ab": nil, "named": nil})
		must(t, err)
		equal(t, "in use", fmt.Sprint(inUse), "map[ab:false abc:true named:true]")

		// These come through another broker.
		must(t, b.store.Topics.Delete(t.Context(), abc.ID))
		_, err = b.store.Topics.Create(t.Context(), meta.NewTopic{Name: "abc", Partitions: 2})
		must(t, err)
		b.passTime(time.Second, c)
		b.wantAssigned(c, "named0")
		b.converge(c)
		b.wantAssigned(c, "abc0 abc1 named0")

		c.topics, c.regex = []string{"xx"}, ""
		b.converge(c)
		b.wantAssigned(c, "xx0")
	})
}

func TestAnInternalTopicIsAssignedLikeAnyOther(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		byName, byRegex := newConsumer("by name", meta.OffsetsTopic), newConsumer("by regex")
		byRegex.regex = "__c.*"
		b.converge(byName, byRegex)
		equal(t, "partitions", fmt.Sprint(len(byName.assigned), len(byRegex.assigned)), "25 25")
	})
	stored := []*meta.Topic{nil, {Name: meta.OffsetsTopic}}
	equal(t, "topics beside one that release 1 gave that name", len(withInternal(stored, func(name string) bool { return name == meta.OffsetsTopic })), len(stored))
}

func TestTheAssignorIsTheOneThatMostConsumersAskFor(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b.createTopic("a", 1)
		b.createTopic("b", 1)
		first, second := newConsumer("1", "a", "b"), newConsumer("2", "a", "b")
		second.assignor = new("range")
		b.converge(first, second)
		equal(t, "assignor", b.wantConsumerGroup(Stable, 2).Assignor, "range")
		b.wantAssigned(first, "a0 b0")

		second.assignor, second.sent = new("uniform"), nil
		b.converge(first, second)
		equal(t, "partitions of the second", len(second.assigned), 1)
	})
}

func TestAnotherCoordinatorGoesOnFromEachStepOfARebalance(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b.createTopic("a", 3)
		b.createTopic("b", 1)
		first, second := newConsumer("first", "a"), newStaticConsumer("second")
		second.regex = "[ab]"
		for _, c := range []*consumerClient{first, second, first, second, first, second} {
			must(t, b.beat(c))
			c.obey()
			before, err := b.DescribeConsumerGroup(t.Context(), "g")
			must(t, err)
			b = b.handOver(-1)
			if after := b.wantConsumerGroup(before.Phase, len(before.Members)); fmt.Sprint(after) != fmt.Sprint(before) {
				t.Fatalf("the group was %+v, and is %+v", before, after)
			}
		}
		equal(t, "epoch after two joins", b.wantConsumerGroup(Stable, 2).Epoch, 3)
		b.wantAssigned(second, "a2 b0")

		b = b.handOver(-1)
		b.passTime(DefaultSessionTimeout + 2*maintenanceInterval)
		b.wantConsumerGroup(Empty, 0)
	})
}

func TestARebalanceStoresOnlyTheConsumersThatChange(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b.createTopic("a", 40)
		var clients []*consumerClient
		for i := range 20 {
			clients = append(clients, newConsumer(fmt.Sprint(i), "a"))
		}
		b.converge(clients...)
		b.savedConsumers.Store(0)
		b.converge(clients...)
		equal(t, "rows written by a stable group", b.savedConsumers.Load(), 0)

		b.converge(append(clients, newConsumer("new", "a"))...)
		if rows := b.savedConsumers.Load(); rows > 25 {
			t.Errorf("a join wrote %d rows, want one for each member's epoch and a few for the move", rows)
		}
	})
}

func TestAConsumerLearnsNothingThatIsNotStored(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b.createTopic("a", 2)
		first, second := newConsumer("first", "a"), newConsumer("second", "a")
		b.converge(first, second)
		before := b.wantConsumerGroup(Stable, 2)

		b.beforeWrite.Store(new(func(context.Context) error { return errOutage }))
		wantError(t, b.beat(newConsumer("third", "a")), errOutage)
		wantError(t, b.quit(second, leaveEpoch), errOutage)
		must(t, b.beat(first))
		b.wantAssigned(first, "a0")
		if after := b.wantConsumerGroup(Stable, 2); !reflect.DeepEqual(after, before) {
			t.Errorf("the group was %+v, and is %+v", before, after)
		}
	})
}

func TestAHeartbeatThatChangesNothingDoesNotWaitForACommit(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		a := b.createTopic("a", 1)
		c := newConsumer("c", "a")
		b.converge(c)
		b.beforeWrite.Store(new(func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		}))
		epoch := c.epoch
		commit := begin(t, func() (bool, error) { return true, b.commitAs("c", epoch, a, 0) })
		begin(t, func() (bool, error) { return true, b.beat(c) }).wantResult(nil)
		equal(t, "the commit is waiting", commit.waiting(), true)
	})
}

func TestConsumersWhoseStoredStateIsDamagedJoinAgain(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		c := newConsumer("c", "t")
		b.converge(c, newConsumer("other", "t"))
		e := b.allEntries()[0]
		must(t, b.store.Groups.Save(t.Context(), e.claim, meta.GroupState{
			Generation: 3, Members: []byte("{}"), ConsumerProtocol: true, Consumers: map[int64][]byte{1: []byte("{")},
		}))
		b = b.handOver(-1)
		wantError(t, b.beat(c), ErrUnknownMember)
		c = newConsumer("c", "t")
		b.converge(c)
		b.handOver(-1).wantConsumerGroup(Stable, 1)
	})
}

func TestAnInvalidHeartbeatIsRefusedWithItsCauseAndChangesNothing(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b.converge(newConsumer("member", "t"))
		before := b.wantConsumerGroup(Stable, 1)
		for _, test := range []struct {
			change func(*ConsumerHeartbeat)
			want   error
			cause  string
		}{
			{func(r *ConsumerHeartbeat) { r.Group = " " }, ErrInvalid, "group id is empty"},
			{func(r *ConsumerHeartbeat) { r.Group, r.Epoch = "other", 1 }, meta.ErrUnknownGroup, ""},
			{func(r *ConsumerHeartbeat) { r.MemberID, r.Epoch = "", 1 }, ErrInvalid, "member id is empty"},
			{func(r *ConsumerHeartbeat) { r.MemberID = "\xff" }, ErrInvalid, "UTF-8"},
			{func(r *ConsumerHeartbeat) { r.MemberID, r.InstanceID = "member", "pod" }, ErrInvalid, "another member"},
			{func(r *ConsumerHeartbeat) { r.RackID = new(strings.Repeat("r", 256)) }, ErrInvalid, "255 bytes"},
			{func(r *ConsumerHeartbeat) { r.RebalanceTimeout = nil }, ErrInvalid, "rebalance timeout"},
			{func(r *ConsumerHeartbeat) { r.Topics, r.Regex = nil, nil }, ErrInvalid, "subscription"},
			{func(r *ConsumerHeartbeat) { r.Owned = []Partition{{}} }, ErrInvalid, "empty list"},
			{func(r *ConsumerHeartbeat) { r.Epoch = staticLeaveEpoch }, ErrInvalid, "instance id"},
			{func(r *ConsumerHeartbeat) { r.Epoch = -3 }, ErrInvalid, "not a member epoch"},
			{func(r *ConsumerHeartbeat) { r.Topics = slices.Repeat([]string{"t"}, 70_000) }, ErrInvalid, "bytes of topic names"},
			{func(r *ConsumerHeartbeat) { r.Assignor = new("sticky") }, ErrUnsupportedAssignor, "uniform or range"},
			{func(r *ConsumerHeartbeat) { r.Regex = new("a)|(b") }, ErrInvalidRegex, "unexpected )"},
			{func(r *ConsumerHeartbeat) { r.Regex = new(strings.Repeat("a", maxRegexBytes+1)) }, ErrInvalidRegex, "the limit is"},
			{func(r *ConsumerHeartbeat) { r.Regex = new(`(?si)[B-\x{1E942}]`) }, ErrInvalidRegex, "only ASCII"},
			{func(r *ConsumerHeartbeat) { r.Regex = new("(?i:[B-\U0001E942])") }, ErrInvalidRegex, "only ASCII"},
			{func(r *ConsumerHeartbeat) { r.Regex = new(strings.Repeat(".{1000}", 20)) }, ErrInvalidRegex, "repetitions"},
		} {
			r := newConsumer("new", "t").fullRequest()
			test.change(&r)
			_, err := b.ConsumerHeartbeat(t.Context(), r)
			wantError(t, err, test.want)
			if !strings.Contains(err.Error(), test.cause) {
				t.Errorf("%q does not say %q", err, test.cause)
			}
		}
		if after := b.wantConsumerGroup(Stable, 1); !reflect.DeepEqual(after, before) {
			t.Errorf("the group was %+v, and is %+v", before, after)
		}
	})
}

func TestAConsumerGroupStaysWithinTheLimits(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b.limits = limits{groups: 10, bytes: 1 << 20, members: maxRegexes + 1, groupBytes: 200 << 10}
		b.createTopic("wide", 10_000)
		must(t, b.beat(newConsumer("first", "t")))
		wantError(t, b.beat(newConsumer("wide", "wide")), ErrBrokerFull)
		wantError(t, b.beat(newConsumer("long", strings.Repeat("t", 200<<10))), ErrGroupFull)
		withRegex := func(name string) *consumerClient {
			return &consumerClient{Identity: Identity{MemberID: name}, regex: name}
		}
		for i := range maxRegexes {
			must(t, b.beat(withRegex(fmt.Sprint(i))))
		}
		wantError(t, b.beat(newConsumer("one too many", "t")), ErrGroupFull)
		wantError(t, b.beat(withRegex("first")), ErrGroupFull)
		b.passTime(DefaultSessionTimeout)
		b.wantNothingInMemory()
	})
}
