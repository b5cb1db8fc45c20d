package kafka

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// firstHeartbeat joins the group g to read the topic t.
func firstHeartbeat(version int16, memberID string) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Version: version, Group: "g", MemberID: memberID, RebalanceTimeoutMillis: 600_000,
		SubscribedTopicNames: []string{"t"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

func (c *client) beat(req *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	c.t.Helper()
	return call[*kmsg.ConsumerGroupHeartbeatResponse](c, req)
}

func TestAConsumerJoinsCommitsAndLeavesAtEachVersion(t *testing.T) {
	atBothEnds(t, consumerGroupHeartbeatAPI(), func(t *testing.T, version int16) {
		b := start(t)
		c, topic := b.dial(), b.topic("t", 2)
		describe := func() kmsg.ConsumerGroupDescribeResponseGroup {
			return call[*kmsg.ConsumerGroupDescribeResponse](c, &kmsg.ConsumerGroupDescribeRequest{Version: version, Groups: []string{"g"}}).Groups[0]
		}
		wantCode(t, describe().ErrorCode, kerr.GroupIDNotFound)

		joined := c.beat(firstHeartbeat(version, []string{"", "chosen"}[version]))
		wantCode(t, joined.ErrorCode, nil)
		id, assigned := *joined.MemberID, joined.Assignment.Topics[0]
		equal(t, "joined", fmt.Sprint(id != "", joined.HeartbeatIntervalMillis, assigned.TopicID == topic.UUID, assigned.Partitions), "true 5000 true [0 1]")
		next := &kmsg.ConsumerGroupHeartbeatRequest{Version: version, Group: "g", MemberID: id, MemberEpoch: joined.MemberEpoch, RebalanceTimeoutMillis: -1}
		equal(t, "assignment in the next response", c.beat(next).Assignment, nil)

		group := describe()
		m := group.Members[0]
		equal(t, "description", fmt.Sprintln(group.State, group.AssignorName, m.ClientID, m.ClientHost, m.SubscribedTopics,
			m.Assignment.TopicPartitions[0].Topic, m.TargetAssignment.TopicPartitions[0].Partitions), "Stable uniform test /127.0.0.1 [t] t [0 1]\n")
		listed := call[*kmsg.ListGroupsResponse](c, &kmsg.ListGroupsRequest{Version: 5, TypesFilter: []string{"Consumer"}}).Groups
		equal(t, "listed", fmt.Sprintln(listed[0].GroupType, listed[0].GroupState), "consumer Stable\n")

		for _, test := range []struct {
			version int16
			epoch   int32
			want    *kerr.Error
		}{{8, joined.MemberEpoch, kerr.UnsupportedVersion}, {9, joined.MemberEpoch - 1, kerr.StaleMemberEpoch}, {9, joined.MemberEpoch, nil}} {
			commit := commitRequest(test.version, "t", kmsg.OffsetCommitRequestTopicPartition{Offset: 7})
			commit.MemberID, commit.Generation = id, test.epoch
			wantCode(t, c.commit(commit)[0].ErrorCode, test.want)
		}
		for epoch, want := range map[int32]*kerr.Error{joined.MemberEpoch: nil, joined.MemberEpoch + 1: kerr.StaleMemberEpoch} {
			fetch := &kmsg.OffsetFetchRequest{Version: 9, Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g", MemberID: &id, MemberEpoch: epoch}}}
			wantCode(t, call[*kmsg.OffsetFetchResponse](c, fetch).Groups[0].ErrorCode, want)
		}

		next.MemberEpoch = -1
		equal(t, "epoch of a leave", c.beat(next).MemberEpoch, -1)
		equal(t, "state afterwards", describe().State, "Empty")
	})
}

func TestAHeartbeatIsRefusedWithTheCodeThatClientsActOn(t *testing.T) {
	type request = kmsg.ConsumerGroupHeartbeatRequest
	c := start(t).dial()
	first := firstHeartbeat(1, "first")
	first.InstanceID = new("pod")
	wantCode(t, c.beat(first).ErrorCode, nil)
	for _, test := range []struct {
		change func(*request)
		want   *kerr.Error
		cause  string
	}{
		{func(r *request) { r.MemberID = "" }, kerr.InvalidRequest, "member id is empty"},
		{func(r *request) { r.InstanceID = new("") }, kerr.InvalidRequest, "instance id or the rack"},
		{func(r *request) { r.Topics = nil }, kerr.InvalidRequest, "empty list"},
		{func(r *request) { r.ServerAssignor = new("sticky") }, kerr.UnsupportedAssignor, "uniform or range"},
		{func(r *request) { r.SubscribedTopicRegex = new("(?=a)") }, kerr.InvalidRegularExpression, "unsupported Perl syntax"},
		{func(r *request) { r.InstanceID = new("pod") }, kerr.UnreleasedInstanceID, "has not left"},
		{func(r *request) { r.InstanceID, r.MemberEpoch = new("pod"), 2 }, kerr.FencedInstanceID, "has taken the instance id"},
		{func(r *request) { r.MemberEpoch = 2 }, kerr.UnknownMemberID, "no such member"},
		{func(r *request) { r.MemberID, r.MemberEpoch = "first", 3 }, kerr.FencedMemberEpoch, "join again"},
	} {
		req := firstHeartbeat(1, "second")
		test.change(req)
		resp := c.beat(req)
		wantRefusal(t, resp.ErrorCode, resp.ErrorMessage, test.want, test.cause)
	}
}
