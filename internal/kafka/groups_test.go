package kafka

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/testenv"
)

func joinRequest(version int16, memberID string) *kmsg.JoinGroupRequest {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{"t"}}
	return &kmsg.JoinGroupRequest{
		Version: version, Group: "g", MemberID: memberID, SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: 600_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}
}

// joinAndSync makes c the one member of the stable group g, in generation 1.
func (c *client) joinAndSync() (memberID string) {
	c.t.Helper()
	joined := call[*kmsg.JoinGroupResponse](c, joinRequest(3, ""))
	wantCode(c.t, joined.ErrorCode, nil)
	wantCode(c.t, call[*kmsg.SyncGroupResponse](c, &kmsg.SyncGroupRequest{Group: "g", Generation: 1, MemberID: joined.MemberID}).ErrorCode, nil)
	return joined.MemberID
}

func commitRequest(version int16, topic string, partitions ...kmsg.OffsetCommitRequestTopicPartition) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{
		Version: version, Group: "g", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: partitions}},
	}
}

func (c *client) commit(req *kmsg.OffsetCommitRequest) []kmsg.OffsetCommitResponseTopicPartition {
	c.t.Helper()
	return call[*kmsg.OffsetCommitResponse](c, req).Topics[0].Partitions
}

// committed renders the offsets of g in some partitions of a topic, or in all topics.
func (c *client) committed(version int16, topic string, partitions ...int32) string {
	c.t.Helper()
	req := &kmsg.OffsetFetchRequest{Version: version, Group: "g", Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g"}}}
	if topic != "" {
		req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: partitions}}
		req.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, Partitions: partitions}}
	}
	resp := call[*kmsg.OffsetFetchResponse](c, req)
	var found []string
	add := func(topic string, p kmsg.OffsetFetchResponseTopicPartition) {
		text := fmt.Sprintf("%s/%d=%d%s", topic, p.Partition, p.Offset, *p.Metadata)
		if p.ErrorCode != 0 {
			text = kerr.TypedErrorForCode(p.ErrorCode).Message
		}
		found = append(found, text)
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			add(t.Topic, p)
		}
	}
	for _, g := range resp.Groups {
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				add(t.Topic, kmsg.OffsetFetchResponseTopicPartition(p))
			}
		}
	}
	return strings.Join(found, " ")
}

func TestFindCoordinatorServesGroupsAndRefusesTheRest(t *testing.T) {
	c := start(t).dial()
	equal(t, "coordinator", call[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"}).NodeID, nodeID)

	found := call[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{Version: 6, CoordinatorKeys: []string{"g", "\x00"}}).Coordinators
	equal(t, "coordinator in a batch", found[0].NodeID, nodeID)
	wantRefusal(t, found[1].ErrorCode, found[1].ErrorMessage, kerr.InvalidGroupID, "UTF-8 without NUL")

	resp := call[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "tx", CoordinatorType: 1})
	equal(t, "coordinator of a transaction", resp.NodeID, nodeID)
}

func TestAMemberJoinsSyncsAndLeavesAtEachEndOfTheVersions(t *testing.T) {
	for name, version := range map[string]func(api) int16{
		"oldest": func(a api) int16 { return a.versions.oldest },
		"newest": func(a api) int16 { return a.versions.newest },
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t).dial()
			describe := func() kmsg.DescribeGroupsResponseGroup {
				return call[*kmsg.DescribeGroupsResponse](c, &kmsg.DescribeGroupsRequest{Version: version(describeGroupsAPI()), Groups: []string{"g"}}).Groups[0]
			}
			remove := func() int16 {
				return call[*kmsg.DeleteGroupsResponse](c, &kmsg.DeleteGroupsRequest{Version: version(deleteGroupsAPI()), Groups: []string{"g"}}).Groups[0].ErrorCode
			}

			joined := call[*kmsg.JoinGroupResponse](c, joinRequest(version(joinGroupAPI()), ""))
			if name == "newest" {
				wantCode(t, joined.ErrorCode, kerr.MemberIDRequired)
				joined = call[*kmsg.JoinGroupResponse](c, joinRequest(joined.Version, joined.MemberID))
			}
			wantCode(t, joined.ErrorCode, nil)
			id := joined.MemberID
			equal(t, "generation", fmt.Sprint(joined.Generation, *joined.Protocol, joined.LeaderID, len(joined.Members)), fmt.Sprint(1, "range", id, 1))

			synced := call[*kmsg.SyncGroupResponse](c, &kmsg.SyncGroupRequest{
				Version: version(syncGroupAPI()), Group: "g", Generation: 1, MemberID: id,
				GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: id, MemberAssignment: []byte("all")}},
			})
			equal(t, "assignment", string(synced.MemberAssignment), "all")
			heartbeat := &kmsg.HeartbeatRequest{Version: version(heartbeatAPI()), Group: "g", Generation: 1, MemberID: id}
			wantCode(t, call[*kmsg.HeartbeatResponse](c, heartbeat).ErrorCode, nil)
			group := describe()
			m := group.Members[0]
			equal(t, "description", fmt.Sprintf("%s %s %s %s", group.State, m.ClientID, m.ClientHost, m.MemberAssignment), "Stable test /127.0.0.1 all")
			wantCode(t, remove(), kerr.NonEmptyGroup)

			leave := &kmsg.LeaveGroupRequest{Version: version(leaveGroupAPI()), Group: "g", MemberID: id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: id}}}
			wantCode(t, call[*kmsg.LeaveGroupResponse](c, leave).ErrorCode, nil)
			wantCode(t, call[*kmsg.HeartbeatResponse](c, heartbeat).ErrorCode, kerr.UnknownMemberID)
			equal(t, "state after leaving", describe().State, "Empty")
			wantCode(t, remove(), nil)
			wantCode(t, remove(), kerr.GroupIDNotFound)
			group = describe()
			equal(t, "state after deleting", group.State, "Dead")
			equal(t, "deleting gives an error", group.ErrorCode == kerr.GroupIDNotFound.Code, name == "newest")
		})
	}
}

func TestOffsetsAreCommittedAndFetchedByPartition(t *testing.T) {
	for _, version := range []int16{0, 7, 9} { // from 10 on, topics go by id
		b := start(t)
		topic, c := b.topic("t", 3), b.dial()
		results := c.commit(commitRequest(version, "t",
			kmsg.OffsetCommitRequestTopicPartition{Partition: 0, Offset: 1},
			kmsg.OffsetCommitRequestTopicPartition{Partition: 0, Offset: 5, Metadata: new("\x00\xff")},
			kmsg.OffsetCommitRequestTopicPartition{Partition: 1, Metadata: new(strings.Repeat("x", maxOffsetMetadata+1))},
			kmsg.OffsetCommitRequestTopicPartition{Partition: 3},
		))
		for i, want := range []*kerr.Error{nil, nil, kerr.OffsetMetadataTooLarge, kerr.UnknownTopicOrPartition} {
			wantCode(t, results[i].ErrorCode, want)
		}
		equal(t, "chosen offsets", c.committed(version, "t", 1, 0, 0, 3), "t/1=-1 t/0=5\x00\xff t/3=-1")
		equal(t, "all offsets", c.committed(max(version, 2), ""), "t/0=5\x00\xff")

		must(t, b.plane.Topics.Delete(t.Context(), topic.ID))
		wantCode(t, c.commit(commitRequest(version, "t", kmsg.OffsetCommitRequestTopicPartition{}))[0].ErrorCode, kerr.UnknownTopicOrPartition)
		b.topic("t", 3)
		equal(t, "offsets in a namesake", c.committed(version, "t", 0), "t/0=-1")
	}
}

func TestOffsetsAreCommittedAndFetchedByTopicID(t *testing.T) {
	b := start(t)
	topic, c := b.topic("t", 1), b.dial()
	unknown := [16]byte{1}
	commit := commitRequest(10, "", kmsg.OffsetCommitRequestTopicPartition{Offset: 5})
	for id, want := range map[[16]byte]*kerr.Error{topic.UUID: nil, unknown: kerr.UnknownTopicID} {
		commit.Topics[0].TopicID = id
		wantCode(t, c.commit(commit)[0].ErrorCode, want)
	}

	fetch := func(topics ...kmsg.OffsetFetchRequestGroupTopic) []kmsg.OffsetFetchResponseGroupTopic {
		req := &kmsg.OffsetFetchRequest{Version: 10, Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g", Topics: topics}}}
		return call[*kmsg.OffsetFetchResponse](c, req).Groups[0].Topics
	}
	chosen := fetch(
		kmsg.OffsetFetchRequestGroupTopic{TopicID: topic.UUID, Partitions: []int32{0}},
		kmsg.OffsetFetchRequestGroupTopic{TopicID: unknown, Partitions: []int32{0}},
	)
	wantCode(t, chosen[1].Partitions[0].ErrorCode, kerr.UnknownTopicID)
	for _, found := range []kmsg.OffsetFetchResponseGroupTopic{chosen[0], fetch()[0]} {
		equal(t, "topic id", found.TopicID, topic.UUID)
		equal(t, "offset", found.Partitions[0].Offset, 5)
	}
}

func TestOffsetDeleteSparesTheTopicsThatMembersRead(t *testing.T) {
	b := start(t)
	c := b.dial()
	req := &kmsg.OffsetDeleteRequest{Group: "g"}
	wantCode(t, call[*kmsg.OffsetDeleteResponse](c, req).ErrorCode, kerr.GroupIDNotFound)
	for _, topic := range []string{"t", "former"} {
		b.topic(topic, 1)
		wantCode(t, c.commit(commitRequest(9, topic, kmsg.OffsetCommitRequestTopicPartition{Offset: 5}))[0].ErrorCode, nil)
		req.Topics = append(req.Topics, kmsg.OffsetDeleteRequestTopic{Topic: topic, Partitions: make([]kmsg.OffsetDeleteRequestTopicPartition, 1)})
	}
	c.joinAndSync()

	topics := call[*kmsg.OffsetDeleteResponse](c, req).Topics
	wantCode(t, topics[0].Partitions[0].ErrorCode, kerr.GroupSubscribedToTopic)
	wantCode(t, topics[1].Partitions[0].ErrorCode, nil)
	equal(t, "offsets", c.committed(9, ""), "t/0=5")
}

func TestListGroupsFiltersByStateAndType(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	c := b.dial()
	c.joinAndSync()
	idle := commitRequest(9, "t", kmsg.OffsetCommitRequestTopicPartition{})
	idle.Group = "idle"
	c.commit(idle)

	for _, test := range []struct {
		states, types []string
		want          string
	}{
		{nil, nil, "g:consumer:Stable:classic idle::Empty:classic"},
		{[]string{"STABLE", "Dead"}, []string{"Classic"}, "g:consumer:Stable:classic"},
		{nil, []string{"consumer"}, ""},
	} {
		var listed []string
		for _, g := range call[*kmsg.ListGroupsResponse](c, &kmsg.ListGroupsRequest{Version: 5, StatesFilter: test.states, TypesFilter: test.types}).Groups {
			listed = append(listed, strings.Join([]string{g.Group, g.ProtocolType, g.GroupState, g.GroupType}, ":"))
		}
		equal(t, fmt.Sprint(test.states, test.types), strings.Join(listed, " "), test.want)
	}
}

func TestGroupRequestsAreRetriableWhileTheControlPlaneIsAway(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	c := b.dial()
	commit := commitRequest(9, "t", kmsg.OffsetCommitRequestTopicPartition{Offset: 5})
	commit.MemberID, commit.Generation = c.joinAndSync(), 1
	wantCode(t, c.commit(commit)[0].ErrorCode, nil)
	must(t, b.plane.Close())

	wantCode(t, call[*kmsg.HeartbeatResponse](c, &kmsg.HeartbeatRequest{Group: "g", Generation: 1, MemberID: commit.MemberID}).ErrorCode, nil)
	wantCode(t, c.commit(commit)[0].ErrorCode, kerr.CoordinatorNotAvailable)
	equal(t, "offsets", c.committed(1, "t", 0), kerr.CoordinatorNotAvailable.Message)
	wantCode(t, call[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{CoordinatorKey: "other"}).ErrorCode, kerr.CoordinatorNotAvailable)
	wantCode(t, call[*kmsg.ListGroupsResponse](c, &kmsg.ListGroupsRequest{}).ErrorCode, kerr.CoordinatorNotAvailable)
	wantCode(t, call[*kmsg.JoinGroupResponse](c, joinRequest(3, "")).ErrorCode, kerr.CoordinatorNotAvailable)
}

func TestShutdownAnswersAWaitingJoin(t *testing.T) {
	b := start(t)
	first, second := b.dial(), b.dial()
	heartbeat := &kmsg.HeartbeatRequest{Group: "g", Generation: 1, MemberID: first.joinAndSync()}
	join := joinRequest(3, "")
	second.send(join)
	testenv.Eventually(t, "the rebalance to begin", func() bool {
		return call[*kmsg.HeartbeatResponse](first, heartbeat).ErrorCode == kerr.RebalanceInProgress.Code
	})
	b.cfg.Groups.Close()
	wantCode(t, answerTo[*kmsg.JoinGroupResponse](second, join).ErrorCode, kerr.NotCoordinator)
}
