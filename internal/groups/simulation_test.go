package groups

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

// simulation runs clients of both protocols in a random order, on one topic. No client is
// slow, so none may ever be removed or fenced.
type simulation struct {
	*broker
	random *rand.Rand
	topic  meta.Topic
	named  int
	modern []*consumerClient
	old    []*classicSimulant
}

// classicSimulant is a cooperative member (KIP-429), with at most one request in flight.
type classicSimulant struct {
	*client
	owned    []int32
	mustJoin bool
	joining  *call[Joined]
	syncing  *call[Synced]
}

func TestNoPartitionEverHasTwoOwners(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inCluster(t, func(_ *testing.T, b *broker) {
				s := &simulation{broker: b, random: rand.New(rand.NewPCG(seed, 0)), topic: b.createTopic("a", 5)}
				for range 250 {
					s.takeStep()
					s.owners()
				}
				s.wantToSettle()
			})
		})
	}
}

func (s *simulation) takeStep() {
	switch n := s.random.IntN(100); {
	case n < 5 && len(s.modern) < 4:
		c := newConsumer(s.nextName(), "a")
		c.assignor = []*string{nil, new("range"), new("uniform")}[s.random.IntN(3)]
		s.modern = append(s.modern, c)
	case n < 9 && len(s.old) < 3:
		c := newCooperative(s.nextName())
		c.RequireKnownMemberID = true
		s.old = append(s.old, &classicSimulant{client: c, mustJoin: true})
	case n < 15 && len(s.modern) > 0:
		_ = s.quit(s.modern[0], leaveEpoch) // it may not have joined
		s.modern = s.modern[1:]
	case n < 17 && len(s.old) > 0 && s.old[0].joining == nil && s.old[0].syncing == nil:
		_ = s.leave(s.old[0].Identity)
		s.old = s.old[1:]
	case n < 20:
		s.broker = s.handOver(-1)
	case n < 21:
		s.topic.Logs = append(s.topic.Logs, 0)
		must(s.t, s.store.Topics.Grow(s.t.Context(), s.topic.ID, len(s.topic.Logs), false))
		s.catalog.Invalidate()
	case n < 60 && len(s.modern) > 0:
		s.stepModern(s.modern[s.random.IntN(len(s.modern))])
	case len(s.old) > 0:
		s.stepOld(s.old[s.random.IntN(len(s.old))])
	}
}

func (s *simulation) nextName() string {
	s.named++
	return fmt.Sprint("member", s.named)
}

func (s *simulation) stepModern(c *consumerClient) {
	switch n := s.random.IntN(10); {
	case n < 3:
		c.obey()
	case n < 4:
		s.beforeWrite.Store(new(func(context.Context) error { return errOutage }))
		if err := s.beat(c); !errors.Is(err, errOutage) {
			must(s.t, err)
		}
		s.beforeWrite.Store(nil)
	case n < 5: // the response is lost, and the client tries again
		copied := *c
		must(s.t, s.beat(&copied))
		c.sent = nil
		if s.random.IntN(2) == 0 {
			s.broker = s.handOver(-1)
		}
		fallthrough
	default:
		must(s.t, s.beat(c))
	}
}

// stepOld takes the response that has come, or else sends the next request.
func (s *simulation) stepOld(c *classicSimulant) {
	var err error
	switch {
	case c.joining != nil && c.joining.waiting(), c.syncing != nil && c.syncing.waiting():
	case c.joining != nil:
		if err, c.joining = c.joining.err, nil; err == nil {
			request := SyncRequest{Group: "g", Identity: c.Identity, Generation: c.joined.Generation, Assignments: s.assignAsLeader(c.joined.Members)}
			b := s.broker
			c.syncing = begin(s.t, func() (Synced, error) { return b.Sync(b.t.Context(), request) })
		}
	case c.syncing != nil:
		if err = c.syncing.err; err == nil {
			assigned := partitionsIn(s.t, c.syncing.value.Assignment)
			c.mustJoin = slices.ContainsFunc(c.owned, func(p int32) bool { return !slices.Contains(assigned, p) })
			c.owned = assigned
		}
		c.syncing = nil
	case c.mustJoin:
		c.Protocols = ownedProtocols(c.owned...)
		c.joining = s.join(c.client)
	default:
		err = s.heartbeat(c.client)
	}
	c.mustJoin = c.mustJoin || err != nil
	switch {
	case errors.Is(err, ErrUnknownMember) && c.joined.Generation == 0: // an id that was offered is not stored
		c.MemberID = ""
	case errors.Is(err, ErrUnknownMember):
		s.t.Fatalf("the group has lost %s", c.ClientID)
	}
}

// assignAsLeader deals the partitions out in turn, but for those that another member must first revoke.
func (s *simulation) assignAsLeader(members []Member) map[string][]byte {
	assignments := map[string][]byte{}
	for i, m := range members {
		var partitions []int32
		for p := int32(i); p < int32(len(s.topic.Logs)); p += int32(len(members)) {
			if !slices.ContainsFunc(members, func(other Member) bool {
				subscription, err := decodeSubscription(other.Metadata)
				must(s.t, err)
				return other.MemberID != m.MemberID && slices.Contains(ownedIn(subscription)["a"], p)
			}) {
				partitions = append(partitions, p)
			}
		}
		assignment := assignmentOf(partitions...)
		assignments[m.MemberID] = assignment.AppendTo(nil)
	}
	return assignments
}

// owners fails the test if a partition has two. A client owns what it was told until it obeys
// a later assignment.
func (s *simulation) owners() map[int32]string {
	owners := map[int32]string{}
	own := func(name string, p int32) {
		if other, owned := owners[p]; owned && other != name {
			s.t.Fatalf("%s and %s own partition %d", other, name, p)
		}
		owners[p] = name
	}
	for _, c := range s.modern {
		for _, p := range slices.Concat(c.owned, c.assigned) {
			own(c.MemberID, p.Index)
		}
	}
	for _, c := range s.old {
		for _, p := range c.owned {
			own(c.ClientID, p)
		}
	}
	return owners
}

// wantToSettle expects every partition to find an owner once nothing goes wrong any more.
// That can take a session timeout, as a classic group does not store a leave during a rebalance.
func (s *simulation) wantToSettle() {
	s.modern = append(s.modern, newConsumer(s.nextName(), "a"))
	for range 30 {
		s.passTime(time.Second)
		for _, c := range s.modern {
			must(s.t, s.beat(c))
			c.obey()
		}
		for _, c := range s.old {
			s.stepOld(c)
		}
		s.owners()
	}
	s.wantConsumerGroup(Stable, len(s.modern)+len(s.old))
	equal(s.t, "partitions with an owner", len(s.owners()), len(s.topic.Logs))
}
