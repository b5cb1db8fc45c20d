package kafka

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/testenv"
)

// The expected values here are the answers of Kafka 4.4.

func (c *client) describeGroup() kmsg.DescribeGroupsResponseGroup {
	c.t.Helper()
	return call[*kmsg.DescribeGroupsResponse](c, &kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{"g"}, IncludeAuthorizedOperations: true}).Groups[0]
}

func (c *client) describeConsumers(name string) kmsg.ConsumerGroupDescribeResponseGroup {
	c.t.Helper()
	return call[*kmsg.ConsumerGroupDescribeResponse](c, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{name}}).Groups[0]
}

func consumerJoinRequest(memberID string) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "g", MemberID: memberID, RebalanceTimeoutMillis: 600_000,
		SubscribedTopicNames: []string{"t"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

func (c *client) consumerHeartbeat(req *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	c.t.Helper()
	return call[*kmsg.ConsumerGroupHeartbeatResponse](c, req)
}

func TestEmptyGroupIDIsInvalidForMembers(t *testing.T) {
	c := start(t).dial()
	for _, code := range []int16{
		call[*kmsg.HeartbeatResponse](c, &kmsg.HeartbeatRequest{}).ErrorCode,
		call[*kmsg.SyncGroupResponse](c, &kmsg.SyncGroupRequest{}).ErrorCode,
		call[*kmsg.LeaveGroupResponse](c, &kmsg.LeaveGroupRequest{Version: 3}).ErrorCode,
		call[*kmsg.OffsetDeleteResponse](c, &kmsg.OffsetDeleteRequest{}).ErrorCode,
		c.describeConsumers("").ErrorCode,
	} {
		wantCode(t, code, kerr.InvalidGroupID)
	}
}

func TestOffsetMetadataIsCountedInCharactersAndCheckedLast(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	c := b.dial()
	commit := func(topic, metadata string) int16 {
		return c.commit(commitRequest(8, topic, kmsg.OffsetCommitRequestTopicPartition{Metadata: &metadata}))[0].ErrorCode
	}
	tooLong := strings.Repeat("x", 4097)
	wantCode(t, commit("missing", tooLong), kerr.UnknownTopicOrPartition)
	wantCode(t, commit("t", tooLong), kerr.OffsetMetadataTooLarge)
	wantCode(t, c.describeGroup().ErrorCode, kerr.GroupIDNotFound)
	wantCode(t, commit("t", strings.Repeat("é", 4096)), nil)
	c.joinAndSync()
	wantCode(t, commit("t", tooLong), kerr.UnknownMemberID)
}

func TestGroupOperationsAreGivenOnlyForAGroupThatIsFound(t *testing.T) {
	c := start(t).dial()
	equal(t, "operations", c.describeGroup().AuthorizedOperations, -1<<31)
	c.joinAndSync()
	equal(t, "operations", c.describeGroup().AuthorizedOperations, 3400)
}

func TestListGroupsIgnoresSpacesAroundAState(t *testing.T) {
	c := start(t).dial()
	c.joinAndSync()
	equal(t, "groups", len(call[*kmsg.ListGroupsResponse](c, &kmsg.ListGroupsRequest{Version: 4, StatesFilter: []string{" Stable "}}).Groups), 1)
}

func TestRebalancingGroupIsDescribedWithItsFormerAssignment(t *testing.T) {
	b := start(t)
	c := b.dial()
	id := call[*kmsg.JoinGroupResponse](c, joinRequest(3, "")).MemberID
	call[*kmsg.SyncGroupResponse](c, &kmsg.SyncGroupRequest{
		Group: "g", Generation: 1, MemberID: id, GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: id, MemberAssignment: []byte("all")}},
	})
	describe := func() string {
		group := c.describeGroup()
		return fmt.Sprintf("%s %s", group.State, group.Members[0].MemberAssignment)
	}
	b.dial().send(joinRequest(3, ""))
	testenv.Eventually(t, "the rebalance", func() bool { return len(c.describeGroup().Members) == 2 })
	equal(t, "group", describe(), "PreparingRebalance all")
	call[*kmsg.JoinGroupResponse](c, joinRequest(3, id))
	equal(t, "group", describe(), "CompletingRebalance all")
}

func TestJoinIsCheckedForItsGroupThenItsProtocolsThenItsMember(t *testing.T) {
	c, req := start(t).dial(), joinRequest(5, "stranger")
	req.ProtocolType = ""
	wantCode(t, call[*kmsg.JoinGroupResponse](c, req).ErrorCode, kerr.UnknownMemberID)
	c.joinAndSync()
	req.ProtocolType = "connect"
	wantCode(t, call[*kmsg.JoinGroupResponse](c, req).ErrorCode, kerr.InconsistentGroupProtocol)
}

func TestConsumerJoinsWithoutTopicsOfItsOwn(t *testing.T) {
	req := consumerJoinRequest("a")
	req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{{}}
	wantCode(t, start(t).dial().consumerHeartbeat(req).ErrorCode, kerr.InvalidRequest)
}

func TestConsumerIsDescribedWithWhatItHasYetToRevoke(t *testing.T) {
	b := start(t)
	b.topic("t", 2)
	c, next := b.dial(), consumerJoinRequest("a")
	next.MemberEpoch, next.Topics = c.consumerHeartbeat(next).MemberEpoch, nil
	c.consumerHeartbeat(consumerJoinRequest("b"))
	equal(t, "partitions that it is told to keep", len(c.consumerHeartbeat(next).Assignment.Topics[0].Partitions), 1)
	member := c.describeConsumers("g").Members[0]
	equal(t, "partitions described", len(member.Assignment.TopicPartitions[0].Partitions), 2)
	equal(t, "its regular expression is not null", member.SubscribedTopicRegex != nil, true)
}

func TestConsumerLosesATopicThatItDropsWhileItRevokes(t *testing.T) {
	b := start(t)
	b.topic("t", 2)
	c, next := b.dial(), consumerJoinRequest("a")
	next.MemberEpoch, next.Topics = c.consumerHeartbeat(next).MemberEpoch, nil
	c.consumerHeartbeat(consumerJoinRequest("b"))
	c.consumerHeartbeat(next)
	next.SubscribedTopicNames = []string{"other"}
	told := c.consumerHeartbeat(next).Assignment
	equal(t, "it is told to keep nothing", told != nil && len(told.Topics) == 0, true)
	equal(t, "partitions that it holds", len(c.describeConsumers("g").Members[0].Assignment.TopicPartitions[0].Partitions), 2)
}

func TestGroupKeepsAssignmentsAndEpochsThroughBothConversions(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	c := b.dial()
	id := call[*kmsg.JoinGroupResponse](c, joinRequest(3, "")).MemberID
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "t", Partitions: []int32{0}}}}
	call[*kmsg.SyncGroupResponse](c, &kmsg.SyncGroupRequest{
		Group: "g", Generation: 1, MemberID: id, GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: id, MemberAssignment: assignment.AppendTo(nil)}},
	})
	call[*kmsg.JoinGroupResponse](c, joinRequest(3, id)) // and does not sync
	c.consumerHeartbeat(consumerJoinRequest("a"))
	epoch := c.consumerHeartbeat(consumerJoinRequest("b")).MemberEpoch
	equal(t, "topics of the classic member", len(c.describeConsumers("g").Members[0].Assignment.TopicPartitions), 1)
	for _, consumer := range []string{"a", "b"} {
		wantCode(t, call[*kmsg.LeaveGroupResponse](c, &kmsg.LeaveGroupRequest{Group: "g", MemberID: consumer}).ErrorCode, nil)
	}
	equal(t, "generation", call[*kmsg.JoinGroupResponse](c, joinRequest(3, id)).Generation, epoch+2)
}

func TestClassicMemberIsNotAskedToJoinBeforeThereIsANewAssignment(t *testing.T) {
	c := start(t).dial()
	stays := consumerJoinRequest("a")
	c.consumerHeartbeat(stays)
	c.consumerHeartbeat(consumerJoinRequest("b"))
	joined := call[*kmsg.JoinGroupResponse](c, joinRequest(3, ""))
	heartbeat := &kmsg.HeartbeatRequest{Group: "g", MemberID: joined.MemberID, Generation: joined.Generation}
	call[*kmsg.LeaveGroupResponse](c, &kmsg.LeaveGroupRequest{Group: "g", MemberID: "b"})
	wantCode(t, call[*kmsg.HeartbeatResponse](c, heartbeat).ErrorCode, nil)
	c.consumerHeartbeat(stays)
	wantCode(t, call[*kmsg.HeartbeatResponse](c, heartbeat).ErrorCode, kerr.RebalanceInProgress)
}

func TestClassicMemberCommitsWithAnEarlierEpochForWhatItHadThen(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	b.topic("other", 1)
	c, other := b.dial(), consumerJoinRequest("a")
	other.SubscribedTopicNames = []string{"other"}
	c.consumerHeartbeat(other)
	first := call[*kmsg.JoinGroupResponse](c, joinRequest(3, ""))
	other.MemberID = "b"
	c.consumerHeartbeat(other)
	equal(t, "generation", call[*kmsg.JoinGroupResponse](c, joinRequest(3, first.MemberID)).Generation, first.Generation+1)
	for topic, want := range map[string]*kerr.Error{"t": nil, "other": kerr.IllegalGeneration} {
		req := commitRequest(8, topic, kmsg.OffsetCommitRequestTopicPartition{})
		req.MemberID, req.Generation = first.MemberID, first.Generation
		wantCode(t, c.commit(req)[0].ErrorCode, want)
	}
}

func TestConsumersThatAreRemovedTogetherTakeOneEpoch(t *testing.T) {
	c := start(t).dial()
	for _, id := range []string{"a", "b", "c"} {
		wantCode(t, c.consumerHeartbeat(consumerJoinRequest(id)).ErrorCode, nil)
	}
	before := c.describeConsumers("g").Epoch
	left := call[*kmsg.LeaveGroupResponse](c, &kmsg.LeaveGroupRequest{
		Version: 5, Group: "g", Members: []kmsg.LeaveGroupRequestMember{{MemberID: "a"}, {MemberID: "b"}, {MemberID: "a"}},
	})
	wantCode(t, left.Members[2].ErrorCode, nil)
	equal(t, "epoch", c.describeConsumers("g").Epoch, before+1)
}
