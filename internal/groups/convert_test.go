package groups

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/meta"
)

// ownedProtocols is the offer of a consumer of the topic "a" that joins with some of its partitions.
func ownedProtocols(owned ...int32) []Protocol {
	subscription := kmsg.ConsumerMemberMetadata{
		Version: 1, Topics: []string{"a"}, OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: "a", Partitions: owned}},
	}
	return []Protocol{{"cooperative-sticky", subscription.AppendTo(nil)}}
}

func assignmentOf(partitions ...int32) kmsg.ConsumerMemberAssignment {
	return kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "a", Partitions: partitions}}}
}

func partitionsIn(t *testing.T, encoded []byte) (partitions []int32) {
	var assignment kmsg.ConsumerMemberAssignment
	must(t, assignment.ReadFrom(encoded))
	for _, topic := range assignment.Topics {
		partitions = append(partitions, topic.Partitions...)
	}
	return partitions
}

// leadAlone makes c the one member of a stable classic group.
func (b *broker) leadAlone(c *client, assignment kmsg.ConsumerMemberAssignment) {
	b.t.Helper()
	joined := b.join(c).wantResult(nil)
	_, err := b.Sync(b.t.Context(), SyncRequest{
		Group: "g", Identity: c.Identity, Generation: joined.Generation, Assignments: map[string][]byte{c.MemberID: assignment.AppendTo(nil)},
	})
	must(b.t, err)
}

// rejoin has a classic member of a consumer group join and sync, and returns its partitions.
func (b *broker) rejoin(c *client, owned ...int32) string {
	b.t.Helper()
	c.Protocols = ownedProtocols(owned...)
	equal(b.t, "leader", b.join(c).wantResult(nil).Leader, "")
	return fmt.Sprint(partitionsIn(b.t, b.sync(c).wantResult(nil).Assignment))
}

func newCooperative(name string) *client {
	c := newClient(name)
	c.Protocols = ownedProtocols()
	return c
}

func TestAGroupChangesItsProtocolAndBackWhileAClassicMemberReads(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		a := b.createTopic("a", 2)
		old, modern := newCooperative("old"), newConsumer("modern", "a")
		b.leadAlone(old, assignmentOf(0, 1))

		b.converge(modern)
		b = b.handOver(-1)
		b.wantAssigned(modern, "")
		equal(t, "the first member is classic", b.wantConsumerGroup(Reconciling, 2).Members[0].Classic, true)
		_, err := b.Describe(t.Context(), "g")
		wantError(t, err, meta.ErrUnknownGroup)
		must(t, b.commitAs(old.MemberID, old.joined.Generation, a, 1))

		wantError(t, b.heartbeat(old), ErrRebalancing)
		equal(t, "after its first join", b.rejoin(old, 0, 1), "[0]")
		b.converge(modern)
		b.wantAssigned(modern, "")
		wantError(t, b.heartbeat(old), ErrRebalancing)
		equal(t, "after its second join", b.rejoin(old, 0), "[0]")
		b.converge(modern)
		b.wantAssigned(modern, "a1")
		must(t, b.heartbeat(old))
		must(t, b.commitAs(old.MemberID, old.joined.Generation-1, a, 0)) // it had that partition then too
		wantError(t, b.commitAs(old.MemberID, old.joined.Generation-1, a, 1), ErrIllegalGeneration)

		must(t, b.quit(modern, leaveEpoch))
		b = b.handOver(-1)
		b.wantGroup(PreparingRebalance, 1)
		wantError(t, b.heartbeat(old), ErrRebalancing)
		must(t, b.commitAs(old.MemberID, old.joined.Generation, a, 0))
		generation := old.joined.Generation
		b.leadAlone(old, assignmentOf(0, 1))
		equal(t, "generation", old.joined.Generation, generation+1)
	})
}

func TestAConvertedMemberHoldsWhatItWasStillRevoking(t *testing.T) {
	inCluster(t, func(_ *testing.T, b *broker) {
		b.createTopic("a", 2)
		old, modern := newCooperative("old"), newConsumer("modern", "a")
		old.Protocols = ownedProtocols(0, 1)
		b.leadAlone(old, assignmentOf(0))
		b.converge(modern)
		b.wantAssigned(modern, "")
		b.rejoin(old, 0)
		b.converge(modern)
		b.wantAssigned(modern, "a1")
	})
}

func TestAClassicMemberThatWasRemovedCanNotJoinWithItsPartitions(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b.createTopic("a", 1)
		old, modern := newCooperative("old"), newConsumer("modern", "a")
		b.leadAlone(old, assignmentOf(0))
		b.passTime(2*session, modern)
		b.wantAssigned(modern, "a0")
		old.Protocols = ownedProtocols(0)
		b.join(old).wantResult(ErrUnknownMember)
		equal(t, "once it has given them up", b.rejoin(old), "[]")
	})
}

func TestAJoinThatWaitsInAClassicGroupIsToldToJoinItsSuccessor(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b.createTopic("a", 3)
		b.leadAlone(newCooperative("leader"), assignmentOf(0, 1, 2))
		waiting := b.join(newCooperative("waiting"))
		refused := newConsumer("refused")
		refused.regex = "("
		wantError(t, b.beat(refused), ErrInvalidRegex)
		b.wantGroup(PreparingRebalance, 2)
		equal(t, "waiting after a refused heartbeat", waiting.waiting(), true)

		must(t, b.beat(newConsumer("modern", "a")))
		waiting.wantResult(ErrRebalancing)
	})
}

func TestAClassicGroupThatIsNotOfPlainConsumersIsNotConverted(t *testing.T) {
	withData := assignmentOf(0)
	withData.UserData = []byte("tasks")
	for name, form := range map[string]func(*broker, *client){
		"another protocol type": func(b *broker, c *client) {
			c.ProtocolType = "connect"
			b.leadAlone(c, assignmentOf(0))
		},
		"an assignor's own data": func(b *broker, c *client) { b.leadAlone(c, withData) },
		"an unknown format":      func(b *broker, c *client) { b.formGroup(c) },
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(t *testing.T, b *broker) {
				old := newCooperative("old")
				form(b, old)
				wantError(t, b.beat(newConsumer("modern", "a")), meta.ErrUnknownGroup)
				must(t, b.heartbeat(old))

				must(t, b.leave(old.Identity))
				b.converge(newConsumer("modern", "a"))
				wantError(t, b.join(&client{JoinRequest: JoinRequest{
					Group: "g", SessionTimeout: session, ProtocolType: "connect", Protocols: old.Protocols,
				}}).err, ErrInconsistentProtocol)
			})
		})
	}
}

func TestAnEmptyGroupTakesTheProtocolOfItsNextMemberAndKeepsItsOffsets(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		wantListed := func(consumerProtocol bool) {
			t.Helper()
			listed, err := b.List(t.Context())
			must(t, err)
			equal(t, "listed", fmt.Sprint(listed), fmt.Sprint([]Summary{{"g", Empty, consumerType, consumerProtocol}}))
			offsets, err := b.store.Groups.AllOffsets(t.Context(), "g")
			must(t, err)
			equal(t, "offsets", len(offsets), 1)
		}
		must(t, b.commitAs("", -1, b.createTopic("a", 1), 0))
		modern := newConsumer("modern", "a")
		b.converge(modern)
		must(t, b.quit(modern, leaveEpoch))
		wantListed(true)

		old := newCooperative("old")
		b.leadAlone(old, assignmentOf(0))
		must(t, b.leave(old.Identity))
		wantListed(false)
	})
}

func TestAStaticMemberChangesItsProtocolAtARestart(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b.createTopic("a", 2)
		old, modern, other := newCooperative("old"), newStaticConsumer("modern", "a"), newConsumer("other", "a")
		old.InstanceID = "pod"
		b.leadAlone(old, assignmentOf(0, 1))
		must(t, b.beat(modern))
		b.wantAssigned(modern, "a0 a1")
		wantError(t, b.heartbeat(old), ErrFenced)

		b.converge(modern, other)
		must(t, b.quit(modern, staticLeaveEpoch))
		old.MemberID = ""
		equal(t, "back as a classic member", b.rejoin(old), "[0]")
		b.wantConsumerGroup(Stable, 2)
	})
}

func TestAClassicMemberOfAConsumerGroupIsRemovedIfItDoesNotJoinOrSync(t *testing.T) {
	inCluster(t, func(t *testing.T, b *broker) {
		b.createTopic("a", 2)
		modern, old := newConsumer("modern", "a"), newCooperative("old")
		wantRemovedInTime := func() {
			t.Helper()
			for range (rebalanceTimeout + session) / time.Second {
				_ = b.heartbeat(old) // it does not act on the answer
				b.passTime(time.Second, modern)
				modern.obey()
			}
			wantError(t, b.heartbeat(old), ErrUnknownMember)
			b.wantAssigned(modern, "a0 a1")
		}
		b.converge(modern)
		old.RequireKnownMemberID = true
		b.join(old).wantResult(ErrMemberIDRequired)
		b.join(old).wantResult(nil)
		wantRemovedInTime()

		equal(t, "before the other has revoked", b.rejoin(old), "[]")
		must(t, b.heartbeat(old))
		b.converge(modern)
		wantRemovedInTime()
	})
}
