package differential

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (s *scenario) syncGroup(g *groupState, memberID string) *kmsg.SyncGroupRequest {
	req := &kmsg.SyncGroupRequest{Version: 3, Group: g.name, MemberID: memberID, Generation: g.generation}
	for i, member := range g.members {
		assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: s.prefix + "a", Partitions: []int32{int32(i)}}}}
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: member.MemberID, MemberAssignment: assignment.AppendTo(nil)})
	}
	return req
}

func syncGroupEdges(s *scenario) {
	g := s.stableGroup("g", s.createTopic("a", 2))
	for _, change := range []func(*kmsg.SyncGroupRequest){
		func(*kmsg.SyncGroupRequest) {},
		func(r *kmsg.SyncGroupRequest) { r.Group = "" },
		func(r *kmsg.SyncGroupRequest) { r.Group = s.prefix + "unknown" },
		func(r *kmsg.SyncGroupRequest) { r.Generation++ },
		func(r *kmsg.SyncGroupRequest) { r.MemberID = "" },
		func(r *kmsg.SyncGroupRequest) { r.InstanceID = new("i1") },
		func(r *kmsg.SyncGroupRequest) { r.InstanceID = new("unknown") },
		func(r *kmsg.SyncGroupRequest) { r.ProtocolType = new("connect") },
		func(r *kmsg.SyncGroupRequest) { r.Protocol = new("other") },
		func(r *kmsg.SyncGroupRequest) { r.Protocol = new("") },
		func(r *kmsg.SyncGroupRequest) { r.Protocol = nil },
		func(r *kmsg.SyncGroupRequest) { r.GroupAssignment = nil },
	} {
		req := s.syncGroup(g, g.leader)
		req.ProtocolType, req.Protocol = new("consumer"), new("range")
		change(req)
		s.atEachVersion(req)
	}
	// A follower waits for the leader, which gives it nothing.
	s.join(joinGroup(g.name, s.prefix+"a", "range"))
	follower, leader := s.beginWaiting(s.syncGroup(g, g.members[len(g.members)-1].MemberID)), s.syncGroup(g, g.leader)
	leader.GroupAssignment = []kmsg.SyncGroupRequestGroupAssignment{{MemberID: "stranger", MemberAssignment: []byte("x")}}
	s.send(leader)
	s.finish(follower)
}

func randomSyncGroup(s *scenario) {
	g := s.anyGroup()
	if len(g.members) > 0 {
		s.send(s.syncGroup(g, g.leader)) // or a follower would wait
	}
	s.syncTo(g)
}

func (s *scenario) syncTo(g *groupState) {
	req := s.syncGroup(g, "")
	req.MemberID, req.InstanceID, req.Generation = s.identity(g)
	req.ProtocolType, req.Protocol = mostly(s, 8, new("consumer"), nil, new("connect")), mostly(s, 8, new("range"), nil, new("sticky"))
	s.send(atAnyVersion(s, req))
}

func heartbeatEdges(s *scenario) {
	g := s.stableGroup("g", s.createTopic("a", 2))
	for _, group := range []string{g.name, "", s.prefix + "unknown"} {
		for _, member := range []string{g.leader, "", "stranger"} {
			s.atEachVersion(&kmsg.HeartbeatRequest{Group: group, MemberID: member, Generation: g.generation},
				&kmsg.HeartbeatRequest{Group: group, MemberID: member, Generation: -1},
				&kmsg.HeartbeatRequest{Group: group, MemberID: member, Generation: g.generation, InstanceID: new("i1")},
				&kmsg.HeartbeatRequest{Group: group, MemberID: member, Generation: g.generation, InstanceID: new("unknown")})
		}
	}
}

func randomHeartbeat(s *scenario) { s.heartbeatTo(s.anyGroup()) }

func (s *scenario) heartbeatTo(g *groupState) {
	req := &kmsg.HeartbeatRequest{Group: g.name}
	req.MemberID, req.InstanceID, req.Generation = s.identity(g)
	s.send(atAnyVersion(s, req))
}

type leaver = kmsg.LeaveGroupRequestMember

func leaveGroup(group string, members ...leaver) *kmsg.LeaveGroupRequest {
	req := &kmsg.LeaveGroupRequest{Version: 5, Group: group, Members: members}
	if len(members) > 0 {
		req.MemberID = members[0].MemberID
	}
	return req
}

// leave sends req and sees the rebalance through, if it starts one.
func (s *scenario) leave(req *kmsg.LeaveGroupRequest) {
	g := s.group(req.Group)
	resp, _ := s.send(req).(*kmsg.LeaveGroupResponse)
	before := len(g.members)
	if resp != nil && resp.ErrorCode == 0 && req.Version < 3 {
		g.forget(req.MemberID, nil)
		g.forgetConsumer(req.MemberID, nil)
	}
	for i := 0; resp != nil && i < len(resp.Members); i++ {
		if m := resp.Members[i]; m.ErrorCode == 0 {
			g.forget(m.MemberID, m.InstanceID)
			g.forgetConsumer(m.MemberID, m.InstanceID)
		}
	}
	if g.converted {
		g.leftLast = g.leftLast || resp != nil && resp.ErrorCode == 0 && (req.Version < 3 || anyEntrySucceeded(resp))
		s.rejoinIfClassic(g)
	} else if len(g.members) < before && len(g.members) > 0 {
		s.rebalance(g)
	}
}

func leaveGroupEdges(s *scenario) {
	a := s.createTopic("a", 2)
	for _, version := range s.versions(kmsg.LeaveGroup) {
		g := s.stableGroup(fmt.Sprint("v", version), a)
		leader := leaver{MemberID: g.leader, Reason: new("test")}
		for _, req := range []*kmsg.LeaveGroupRequest{
			leaveGroup("", leader), leaveGroup(s.prefix+"unknown", leader), leaveGroup(g.name), leaveGroup(g.name, leaver{}),
			leaveGroup(g.name, leaver{MemberID: "stranger"}), leaveGroup(g.name, leaver{MemberID: "stranger", InstanceID: new("i1")}),
			leaveGroup(g.name, leaver{InstanceID: new("unknown")}), leaveGroup(g.name, leaver{InstanceID: new("i1")}), leaveGroup(g.name, leader, leader),
		} {
			s.leave(at(version, req))
		}
		// A member that has been given its id, and has not joined with it.
		id := call[*kmsg.JoinGroupResponse](s, joinGroup(g.name+"-pending", a, "range")).MemberID
		s.send(at(5, &kmsg.DescribeGroupsRequest{Groups: []string{g.name, g.name + "-pending"}}))
		s.leave(at(version, leaveGroup(g.name+"-pending", leaver{MemberID: id})))
	}
}

func randomLeaveGroup(s *scenario) {
	g := s.anyGroup()
	members := some(s, func() (m leaver) {
		m.MemberID, m.InstanceID, _ = s.identity(g)
		return m
	})
	if at := slices.IndexFunc(g.members, func(m *kmsg.JoinGroupRequest) bool { return m.MemberID == g.leader }); at >= 0 && len(g.members) > 2 {
		// Kafka would pick the next leader by chance.
		members = slices.DeleteFunc(members, func(m leaver) bool { return isMember(g.members[at], m.MemberID, m.InstanceID) })
	}
	s.leave(atAnyVersion(s, leaveGroup(g.name, members...)))
}
