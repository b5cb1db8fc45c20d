package differential

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// removeGroup ends the requests that wait in a group, and deletes it.
func removeGroup(t testing.TB, c *conn, name string) {
	leave := leaveGroup(name)
	for _, m := range ask[*kmsg.DescribeGroupsResponse](t, c, &kmsg.DescribeGroupsRequest{Groups: []string{name}}).Groups[0].Members {
		leave.Members = append(leave.Members, leaver{MemberID: m.MemberID})
	}
	for _, m := range ask[*kmsg.ConsumerGroupDescribeResponse](t, c, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{name}}).Groups[0].Members {
		leave.Members = append(leave.Members, leaver{MemberID: m.MemberID})
	}
	ask[*kmsg.LeaveGroupResponse](t, c, leave)
	ask[*kmsg.DeleteGroupsResponse](t, c, &kmsg.DeleteGroupsRequest{Groups: []string{name}})
}

// groupsOfEachKind makes a stable group, one that waits for its assignment, one that has lost
// its members, one that never had any and one with the consumer protocol. It returns their names, and some that no group has.
func (s *scenario) groupsOfEachKind() []string {
	a := s.createTopic("a", 2)
	s.stableGroup("stable", a)
	s.join(joinGroup(s.prefix+"completing", a, "range"))
	s.leave(leaveGroup(s.prefix+"empty", leaver{MemberID: s.join(joinGroup(s.prefix+"empty", a, "range"))}))
	s.send(s.offsetCommit(s.group(s.prefix+"simple").name, a, 1))
	s.consumerHeartbeat(s.consumerJoin(s.prefix+"consumer", "c1", a))
	return []string{s.prefix + "stable", s.prefix + "completing", s.prefix + "empty", s.prefix + "simple", s.prefix + "consumer", s.prefix + "unknown", ""}
}

func (s *scenario) groupNames() []string {
	return firstOfEach(some(s, func() string { return mostly(s, 8, s.anyGroup().name, s.prefix+"unknown") }), func(name string) string { return name })
}

func findCoordinator(keyType int8, keys ...string) *kmsg.FindCoordinatorRequest {
	req := &kmsg.FindCoordinatorRequest{Version: 6, CoordinatorType: keyType, CoordinatorKeys: keys}
	if len(keys) > 0 {
		req.CoordinatorKey = keys[0]
	}
	return req
}

func findCoordinatorEdges(s *scenario) {
	s.atEachVersion(findCoordinator(0), findCoordinator(0, "g", "h"), findCoordinator(0, "g", "g"), findCoordinator(0, ""),
		findCoordinator(0, strings.Repeat("x", 2000)), findCoordinator(2, "g"), findCoordinator(3, "g"))
	s.atEachVersion(findCoordinator(1, "x", "y"), findCoordinator(1, ""))
}

func randomFindCoordinator(s *scenario) {
	s.send(atAnyVersion(s, findCoordinator(0, s.groupNames()...)))
}

func describeGroupsEdges(s *scenario) {
	names := s.groupsOfEachKind()
	s.atEachVersion(&kmsg.DescribeGroupsRequest{}, &kmsg.DescribeGroupsRequest{Groups: names}, &kmsg.DescribeGroupsRequest{Groups: []string{names[0], names[0]}},
		&kmsg.DescribeGroupsRequest{Groups: names, IncludeAuthorizedOperations: true})
}

func randomDescribeGroups(s *scenario) {
	s.send(atAnyVersion(s, &kmsg.DescribeGroupsRequest{Groups: s.groupNames(), IncludeAuthorizedOperations: s.oneIn(2)}))
}

func listGroupsEdges(s *scenario) {
	defer fencedCommitEdges(s)
	s.groupsOfEachKind()
	for _, filter := range [][]string{nil, {"Stable"}, {"EMPTY", "completingrebalance"}, {" Stable "}, {"unknown"}, {""}, {"Classic"}, {"consumer", "share"}} {
		s.atEachVersion(&kmsg.ListGroupsRequest{StatesFilter: filter}, &kmsg.ListGroupsRequest{TypesFilter: filter})
	}
}

func randomListGroups(s *scenario) {
	s.send(atAnyVersion(s, &kmsg.ListGroupsRequest{
		StatesFilter: mostly(s, 2, nil, some(s, func() string {
			return pick(s, "Stable", "empty", "CompletingRebalance", "Reconciling", "Assigning", "Dead")
		})),
		TypesFilter: mostly(s, 2, nil, some(s, func() string { return pick(s, "classic", "Consumer", "share") })),
	}))
}

// emptyGroupNameEdges must run alone, as all scenarios share that name.
func emptyGroupNameEdges(s *scenario) {
	s.atEachVersion(s.offsetCommit("", s.createTopic("b", 1), 1), s.offsetFetch("", nil), &kmsg.DescribeGroupsRequest{Groups: []string{""}},
		&kmsg.DeleteGroupsRequest{Groups: []string{""}})
}

func deleteGroupsEdges(s *scenario) {
	emptyGroupNameEdges(s)
	names := s.groupsOfEachKind()
	s.atEachVersion(&kmsg.DeleteGroupsRequest{}, &kmsg.DeleteGroupsRequest{Groups: names})
	for _, version := range s.versions(kmsg.DeleteGroups) {
		s.send(s.offsetCommit(names[3], s.prefix+"a", 1))
		s.send(&kmsg.DeleteGroupsRequest{Version: version, Groups: []string{names[3], names[3]}})
		s.send(s.offsetFetch(names[3], nil))
	}
}

func randomDeleteGroups(s *scenario) {
	s.send(atAnyVersion(s, &kmsg.DeleteGroupsRequest{Groups: s.groupNames()}))
}
