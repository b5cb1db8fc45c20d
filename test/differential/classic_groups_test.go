package differential

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/testenv"
)

// sessionMillis outlasts every scenario, so that no member is ever evicted.
const sessionMillis = 600_000

// groupState is what generators know of a group. Between steps, no rebalance waits for a member.
type groupState struct {
	name       string
	generation int32
	leader     string
	members    []*kmsg.JoinGroupRequest // the latest that each has sent, with its id
	consumers  []*consumerState         // the members that use the consumer protocol
	converted  bool                     // whether it has ever had one
	// leftLast says that no member has been heard since one left, and changedAfterLeave that
	// a topic has ever changed at such a time.
	leftLast, changedAfterLeave bool
}

func (s *scenario) group(name string) *groupState {
	if s.groups[name] == nil {
		s.groups[name] = &groupState{name: name}
	}
	return s.groups[name]
}

func (s *scenario) anyGroup() *groupState {
	return s.group(s.prefix + pick(s, "g", "g", "h", mixedGroup, mixedGroup))
}

// identity is most often that of a member, in its generation.
func (s *scenario) identity(g *groupState) (memberID string, instanceID *string, generation int32) {
	generation = g.generation
	if n := len(g.members) + len(g.consumers); n > 0 {
		if i := s.rand.IntN(n); i < len(g.members) {
			memberID, instanceID = g.members[i].MemberID, g.members[i].InstanceID
		} else {
			c := g.consumers[i-len(g.members)]
			memberID, instanceID, generation = c.id, c.instanceID, c.epoch
		}
	}
	return mostly(s, 10, memberID, "", "stranger"), mostly(s, 10, instanceID, nil, new("i1"), new("unknown")),
		mostly(s, 10, generation, -1, 0, generation-1, generation+1)
}

// joinGroup offers the protocols, each with a subscription to the topic.
func joinGroup(group, topic string, protocols ...string) *kmsg.JoinGroupRequest {
	req := &kmsg.JoinGroupRequest{Version: 9, Group: group, SessionTimeoutMillis: sessionMillis, RebalanceTimeoutMillis: sessionMillis, ProtocolType: "consumer"}
	for _, name := range protocols {
		subscription := kmsg.ConsumerMemberMetadata{Topics: []string{topic}}
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription.AppendTo(nil)})
	}
	return req
}

// join sends req and sees the rebalance through, if it starts one. It returns the member's id.
func (s *scenario) join(req *kmsg.JoinGroupRequest) string {
	g, p := s.group(req.Group), s.beginWaiting(req)
	req = p.request.(*kmsg.JoinGroupRequest)
	if !s.waitsForOthers(p, g) {
		resp, _ := s.finish(p).(*kmsg.JoinGroupResponse)
		if resp != nil && resp.ErrorCode == kerr.MemberIDRequired.Code {
			again := *req
			again.MemberID = resp.MemberID
			return s.join(&again)
		}
		return g.learnJoin(req, resp)
	}
	g.forget(req.MemberID, req.InstanceID)
	s.rebalance(g)
	resp, _ := s.finish(p).(*kmsg.JoinGroupResponse)
	return g.learnJoin(req, resp)
}

// waitsForOthers waits until each broker has answered a join, or has begun a rebalance for it.
func (s *scenario) waitsForOthers(p *pending, g *groupState) bool {
	waits := func(side side, f *inFlight) (waiting bool) {
		testenv.Eventually(s.t, "a join to be answered or to start a rebalance", func() bool {
			if f.answered() {
				return true
			}
			group := ask[*kmsg.DescribeGroupsResponse](s.t, side.conn, &kmsg.DescribeGroupsRequest{Groups: []string{g.name}}).Groups[0]
			waiting = group.State == "PreparingRebalance" && len(group.Members) > 1
			return waiting
		})
		return waiting
	}
	kafka, ebb := waits(s.kafka, p.kafka), waits(s.ebb, p.ebb)
	if kafka != ebb {
		s.t.Errorf("a join starts a rebalance in Kafka: %t, in Ebb: %t\n%s\nrequest: %s", kafka, ebb, s.recentHistory(), format(p.request))
		panic(diverged{})
	}
	return kafka
}

// rebalance has all known members join again. Before that it tries what a member may do meanwhile.
func (s *scenario) rebalance(g *groupState) {
	s.send(at(5, &kmsg.DescribeGroupsRequest{Groups: []string{g.name}}))
	for range 2 {
		pick(s, s.heartbeatTo, s.commitTo, s.syncTo, s.deleteOffsetsOf)(g)
	}
	var joins []*pending
	for _, member := range g.members {
		joins = append(joins, s.beginWaiting(member))
	}
	for _, p := range joins {
		resp, _ := s.finish(p).(*kmsg.JoinGroupResponse)
		g.learnJoin(p.request.(*kmsg.JoinGroupRequest), resp)
	}
}

func (g *groupState) learnJoin(req *kmsg.JoinGroupRequest, resp *kmsg.JoinGroupResponse) (memberID string) {
	if resp == nil || resp.ErrorCode != 0 {
		return ""
	}
	member := *req
	member.MemberID, member.RebalanceTimeoutMillis = resp.MemberID, sessionMillis
	replacesLeader := slices.ContainsFunc(g.members, func(m *kmsg.JoinGroupRequest) bool {
		return m.MemberID == resp.LeaderID && isMember(m, "", req.InstanceID)
	})
	if at := slices.IndexFunc(g.members, func(m *kmsg.JoinGroupRequest) bool { return m.MemberID == req.MemberID }); at >= 0 {
		member.InstanceID, member.Version = g.members[at].InstanceID, max(member.Version, g.members[at].Version)
	}
	g.forget(member.MemberID, member.InstanceID)
	g.members, g.generation, g.leader = append(g.members, &member), resp.Generation, resp.LeaderID
	if replacesLeader { // it is told the former id, so that it does not assign
		g.leader = resp.MemberID
	}
	return resp.MemberID
}

func isMember(m *kmsg.JoinGroupRequest, memberID string, instanceID *string) bool {
	return m.MemberID == memberID || instanceID != nil && m.InstanceID != nil && *instanceID == *m.InstanceID
}

func (g *groupState) forget(memberID string, instanceID *string) {
	g.members = slices.DeleteFunc(g.members, func(m *kmsg.JoinGroupRequest) bool { return isMember(m, memberID, instanceID) })
}

// stableGroup has a leader and a static member, which both read the topic.
func (s *scenario) stableGroup(name, topic string) *groupState {
	g, static := s.group(s.prefix+name), joinGroup(s.prefix+name, topic, "range")
	static.InstanceID = new("i1")
	s.join(joinGroup(g.name, topic, "range"))
	s.join(static)
	s.send(s.syncGroup(g, g.leader))
	return g
}

func joinGroupEdges(s *scenario) {
	a := s.createTopic("a", 2)
	for _, version := range s.versions(kmsg.JoinGroup) {
		g := s.stableGroup(fmt.Sprint("v", version), a)
		for _, change := range []func(*kmsg.JoinGroupRequest){
			func(r *kmsg.JoinGroupRequest) { r.Group = "" },
			func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 5999 },
			func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1_800_001 },
			func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "" },
			func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" },
			func(r *kmsg.JoinGroupRequest) { r.Protocols = nil },
			func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "other" },
			func(r *kmsg.JoinGroupRequest) { r.MemberID = "stranger" },
			func(r *kmsg.JoinGroupRequest) { r.MemberID, r.InstanceID = "stranger", new("i1") },
			func(r *kmsg.JoinGroupRequest) { r.MemberID, r.Group = "stranger", s.prefix+"unknown" },
			func(r *kmsg.JoinGroupRequest) { r.InstanceID = new("i1") },
			func(r *kmsg.JoinGroupRequest) { r.MemberID = g.leader },
		} {
			req := at(version, joinGroup(g.name, a, "range"))
			change(req)
			s.join(req)
		}
	}
	s.join(joinGroup(s.prefix+"with spaces é", a, "range"))
	s.join(joinGroup(s.prefix+"refused", a))
	s.send(&kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{s.prefix + "refused"}})
	for _, topic := range []string{a, "other"} {
		req := joinGroup(s.prefix+"resubscribes", topic, "range")
		req.InstanceID = new("i1")
		if id := s.join(req); topic == a {
			s.send(s.syncGroup(s.group(req.Group), id))
		}
	}
	// From here on, only one of the brokers makes some member ids.
	for _, protocol := range []string{"range", "sticky"} {
		req := joinGroup(s.prefix+"switches", a, protocol)
		req.InstanceID = new("i1")
		s.join(req)
	}
	for _, name := range []string{strings.Repeat("x", 2000), "\x00"} {
		s.send(at(3, joinGroup(s.prefix+name, a, "range")))
	}
}

func randomJoinGroup(s *scenario) {
	g := s.anyGroup()
	if g.name == s.prefix+mixedGroup {
		s.joinMixedGroup(g)
		return
	}
	// All members prefer the same protocol, as Kafka breaks a tie by chance.
	req := joinGroup(g.name, s.prefix+"a", mostly(s, 4, []string{"range", "sticky"}, []string{"range"}, []string{"sticky"}, []string{"other"}, nil)...)
	req.ProtocolType = mostly(s, 20, req.ProtocolType, "connect", "")
	req.SessionTimeoutMillis = mostly[int32](s, 30, sessionMillis, 0, 1<<30)
	if len(g.members) > 2 || s.oneIn(2) {
		req.MemberID, req.InstanceID, _ = s.identity(g)
	} else {
		req.InstanceID = pick(s, nil, nil, new("i1"), new("i2"))
	}
	if req = onTheWire(s.t, atAnyVersion(s, req)).(*kmsg.JoinGroupRequest); !g.onlyConflictsWithItself(req) && !g.onlyKafkaCreates(req) {
		s.join(req)
	}
}

// onlyKafkaCreates reports whether req may be a join that is refused, after Kafka has created the group.
func (g *groupState) onlyKafkaCreates(req *kmsg.JoinGroupRequest) bool {
	return len(g.members) == 0 && (req.ProtocolType == "" || len(req.Protocols) == 0) && (req.MemberID == "" || g.converted)
}

// onlyConflictsWithItself reports whether a join has no protocol in common with the members, and
// would have one but for what its own member offered before.
func (g *groupState) onlyConflictsWithItself(req *kmsg.JoinGroupRequest) bool {
	allOffer := func(members []*kmsg.JoinGroupRequest) bool {
		return slices.ContainsFunc(req.Protocols, func(p kmsg.JoinGroupRequestProtocol) bool {
			return !slices.ContainsFunc(members, func(m *kmsg.JoinGroupRequest) bool {
				return !slices.ContainsFunc(m.Protocols, func(other kmsg.JoinGroupRequestProtocol) bool { return other.Name == p.Name })
			})
		})
	}
	others := slices.DeleteFunc(slices.Clone(g.members), func(m *kmsg.JoinGroupRequest) bool { return isMember(m, req.MemberID, req.InstanceID) })
	return !allOffer(g.members) && allOffer(others)
}
