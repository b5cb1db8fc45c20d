package differential

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// mixedGroup is the group of a random sequence that has members of the consumer protocol
// (KIP-848), and at most one classic member. Which of several would lead is up to chance.
const mixedGroup = "k"

type (
	consumerHeartbeat = kmsg.ConsumerGroupHeartbeatRequest
	ownedTopic        = kmsg.ConsumerGroupHeartbeatRequestTopic
)

// consumerState is what a member of the consumer protocol knows.
type consumerState struct {
	id         string
	instanceID *string
	epoch      int32
	assigned   []ownedTopic
}

// consumerJoin asks for the range assignor, whose result is defined.
func (*scenario) consumerJoin(group, memberID string, topics ...string) *consumerHeartbeat {
	return &consumerHeartbeat{
		Version: 1, Group: group, MemberID: memberID, RebalanceTimeoutMillis: sessionMillis,
		SubscribedTopicNames: topics, ServerAssignor: new("range"), Topics: []ownedTopic{},
	}
}

// next acknowledges the member's assignment.
func (c *consumerState) next(group string) *consumerHeartbeat {
	return &consumerHeartbeat{
		Version: 1, Group: group, MemberID: c.id, InstanceID: c.instanceID, MemberEpoch: c.epoch, RebalanceTimeoutMillis: -1, Topics: c.assigned,
	}
}

// consumerHeartbeat returns the member's state after req, or nil if it is no member.
func (s *scenario) consumerHeartbeat(req *consumerHeartbeat) *consumerState {
	g, resp := s.group(req.Group), call[*kmsg.ConsumerGroupHeartbeatResponse](s, req)
	if resp.ErrorCode == kerr.UnknownMemberID.Code && req.InstanceID == nil || resp.MemberEpoch < 0 {
		g.forgetConsumer(req.MemberID, nil)
	}
	if resp.ErrorCode != 0 || resp.MemberEpoch < 0 {
		g.leftLast = g.leftLast || resp.MemberEpoch == -1
		s.rejoinIfClassic(g)
		return nil
	}
	g.leftLast = false
	if req.MemberEpoch == 0 {
		g.converted = true
		g.forget(*resp.MemberID, req.InstanceID)
		g.forgetConsumer(*resp.MemberID, req.InstanceID)
	}
	at := slices.IndexFunc(g.consumers, func(c *consumerState) bool { return c.id == *resp.MemberID })
	if at < 0 {
		at, g.consumers = len(g.consumers), append(g.consumers, &consumerState{id: *resp.MemberID, instanceID: req.InstanceID})
	}
	c := g.consumers[at]
	c.epoch = resp.MemberEpoch
	if resp.Assignment != nil {
		c.assigned = []ownedTopic{}
		for _, t := range resp.Assignment.Topics {
			c.assigned = append(c.assigned, ownedTopic{TopicID: t.TopicID, Partitions: t.Partitions})
		}
	}
	return c
}

// rejoinIfClassic has the classic member join and sync, if the group has just become classic again.
func (s *scenario) rejoinIfClassic(g *groupState) {
	if len(g.members) != 1 || len(g.consumers) > 0 {
		return
	}
	if call[*kmsg.DescribeGroupsResponse](s, &kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{g.name}}).Groups[0].State == "PreparingRebalance" {
		s.send(s.syncGroup(g, s.join(g.members[0])))
	}
}

func (g *groupState) forgetConsumer(memberID string, instanceID *string) {
	g.consumers = slices.DeleteFunc(g.consumers, func(c *consumerState) bool {
		return c.id == memberID || instanceID != nil && c.instanceID != nil && *instanceID == *c.instanceID
	})
}

func describeConsumerGroups(names ...string) *kmsg.ConsumerGroupDescribeRequest {
	return &kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: names}
}

func consumerHeartbeatEdges(s *scenario) {
	a := s.createTopic("a", 3)
	for _, version := range s.versions(kmsg.ConsumerGroupHeartbeat) {
		for i, change := range []func(*consumerHeartbeat){
			func(*consumerHeartbeat) {},
			func(r *consumerHeartbeat) { r.Group = "" },
			func(r *consumerHeartbeat) { r.Group = " " },
			func(r *consumerHeartbeat) { r.MemberID = "" },
			func(r *consumerHeartbeat) { r.InstanceID = new("") },
			func(r *consumerHeartbeat) { r.RackID = new("") },
			func(r *consumerHeartbeat) { r.InstanceID, r.RackID = new("i1"), new("rack") },
			func(r *consumerHeartbeat) { r.RebalanceTimeoutMillis = -1 },
			func(r *consumerHeartbeat) { r.Topics = nil },
			func(r *consumerHeartbeat) { r.Topics = []ownedTopic{{TopicID: s.topicID(a), Partitions: []int32{0}}} },
			func(r *consumerHeartbeat) { r.Topics = []ownedTopic{{TopicID: s.topicID(a)}} },
			func(r *consumerHeartbeat) { r.SubscribedTopicNames = nil },
			func(r *consumerHeartbeat) { r.SubscribedTopicNames = []string{} },
			func(r *consumerHeartbeat) {
				r.SubscribedTopicNames = []string{a, a, "", "no spaces", s.prefix + "unknown"}
			},
			func(r *consumerHeartbeat) { r.SubscribedTopicRegex = new("[") },
			func(r *consumerHeartbeat) { r.SubscribedTopicRegex = new("") },
			func(r *consumerHeartbeat) { r.ServerAssignor = nil },
			func(r *consumerHeartbeat) { r.ServerAssignor = new("uniform") },
			func(r *consumerHeartbeat) { r.ServerAssignor = new("sticky") },
			func(r *consumerHeartbeat) { r.MemberEpoch = 1 },
			func(r *consumerHeartbeat) { r.MemberEpoch = -1 },
			func(r *consumerHeartbeat) { r.MemberEpoch = -2 },
			func(r *consumerHeartbeat) { r.MemberEpoch, r.InstanceID = -2, new("i1") },
			func(r *consumerHeartbeat) { r.MemberEpoch = -3 },
		} {
			group := fmt.Sprint(s.prefix, version, "-", i)
			req := at(version, s.consumerJoin(group, "c1", a))
			change(req)
			s.consumerHeartbeat(req)
			s.send(describeConsumerGroups(group))
		}
	}
	byRegex := s.consumerJoin(s.prefix+"regex", "c1")
	byRegex.SubscribedTopicRegex = &a
	s.consumerHeartbeat(byRegex)
	repeated := s.consumerJoin(s.prefix+"repeated", "c1", a)
	repeated.InstanceID = new("i1")
	s.consumerHeartbeat(repeated)
	s.consumerHeartbeat(repeated)
	migrationEdges(s, a)
	topicChangeEdges(s)
}

// topicChangeEdges changes a topic that a group reads.
func topicChangeEdges(s *scenario) {
	topic, g := s.createTopic("changes", 2), s.group(s.prefix+"changes")
	c := s.consumerHeartbeat(s.consumerJoin(g.name, "c1", topic))
	s.consumerHeartbeat(s.consumerJoin(g.name, "c2", topic))
	s.leave(leaveGroup(g.name, leaver{MemberID: "c2"}))
	s.send(createPartitions(grow(topic, 3)))
	s.learnTopics()
	s.consumerHeartbeat(c.next(g.name))
	s.send(describeConsumerGroups(g.name))
	s.join(joinGroup(g.name, topic, "range"))

	g = s.group(s.prefix + "deletes")
	s.consumerHeartbeat(s.consumerJoin(g.name, "c1", "other"))
	id := s.join(joinGroup(g.name, topic, "range"))
	s.send(deleteTopics(deletion{Topic: &topic}))
	s.learnTopics()
	s.send(s.syncGroup(g, id))
}

// migrationEdges rolls a classic group over to the consumer protocol, and back.
func migrationEdges(s *scenario, topic string) {
	g := s.group(s.prefix + "rolled")
	classic := joinGroup(g.name, topic, "range")
	round := func() {
		for _, c := range slices.Clone(g.consumers) {
			s.consumerHeartbeat(c.next(g.name))
		}
		s.send(&kmsg.HeartbeatRequest{Group: g.name, MemberID: classic.MemberID, Generation: g.generation})
		classic.MemberID = s.join(classic)
		s.send(s.syncGroup(g, classic.MemberID))
		s.send(describeConsumerGroups(g.name))
		s.send(&kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{g.name}})
	}
	round()
	c := s.consumerHeartbeat(s.consumerJoin(g.name, "c1", topic))
	round()
	round()
	stranger := *classic
	stranger.MemberID, stranger.InstanceID = "stranger", new("unknown")
	s.join(&stranger)
	c.epoch = -1
	s.consumerHeartbeat(c.next(g.name))
	round()

	c = s.consumerHeartbeat(s.consumerJoin(g.name, "c1", topic))
	c.epoch = -1 // before the classic member has given up anything
	s.consumerHeartbeat(c.next(g.name))

	other := joinGroup(s.prefix+"connect", topic, "default")
	other.ProtocolType = "connect"
	s.join(other)
	s.consumerHeartbeat(s.consumerJoin(other.Group, "c1", topic))
}

func randomConsumerHeartbeat(s *scenario) {
	g := s.group(s.prefix + mixedGroup)
	topics := func() []string {
		names := mostly(s, 3, []string{"a"}, []string{"a", "b"}, []string{"b", "c"})
		for i := range names {
			names[i] = s.prefix + names[i]
		}
		return names
	}
	if len(g.consumers) == 0 || s.oneIn(8) {
		n := s.rand.IntN(4)
		req := s.consumerJoin(g.name, fmt.Sprint("c", n), topics()...)
		req.InstanceID = mostly(s, 3, nil, new(fmt.Sprint("i", n%2)))
		if req.InstanceID != nil {
			req.MemberID = fmt.Sprint("static", len(s.history)) // as after a restart
		}
		s.consumerHeartbeat(atAnyVersion(s, req))
		return
	}
	c := pick(s, g.consumers...)
	req := c.next(g.name)
	req.MemberID, req.InstanceID = mostly(s, 30, c.id, "stranger"), mostly(s, 15, c.instanceID, nil, new("i1"), new("unknown"))
	req.MemberEpoch = mostly(s, 6, c.epoch, -1, -1, -2, max(c.epoch-1, 1), c.epoch+1)
	req.Topics = mostly(s, 3, c.assigned, nil, nil, []ownedTopic{})
	if s.oneIn(8) {
		req.SubscribedTopicNames, req.RebalanceTimeoutMillis = mostly(s, 8, topics(), []string{}), pick[int32](s, -1, sessionMillis)
	}
	s.consumerHeartbeat(atAnyVersion(s, req))
}

// joinMixedGroup joins as its one classic member, which is static.
func (s *scenario) joinMixedGroup(g *groupState) {
	req := joinGroup(g.name, s.prefix+"a", "range")
	req.Version, req.InstanceID = 5+int16(s.rand.IntN(5)), new("classic")
	if len(g.members) > 0 {
		req.MemberID = mostly(s, 6, g.members[0].MemberID, "", "stranger")
	}
	req.ProtocolType = mostly(s, 20, req.ProtocolType, "")
	if !g.onlyKafkaCreates(req) {
		s.join(req)
	}
}

func consumerDescribeEdges(s *scenario) {
	names := s.groupsOfEachKind()
	withOperations := describeConsumerGroups(names...)
	withOperations.IncludeAuthorizedOperations = true
	s.atEachVersion(describeConsumerGroups(), describeConsumerGroups(names...), withOperations, describeConsumerGroups(names[4], names[4]))
}

func randomConsumerDescribe(s *scenario) {
	req := describeConsumerGroups(mostly(s, 3, []string{s.prefix + mixedGroup}, s.groupNames())...)
	req.IncludeAuthorizedOperations = s.oneIn(2)
	s.send(atAnyVersion(s, req))
}
