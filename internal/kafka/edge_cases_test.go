package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/meta"
)

// The expected values here are the answers of Kafka 4.4.

func TestRefusedAPIVersionsListsNothing(t *testing.T) {
	c := start(t).dial()
	for _, cluster := range []*string{nil, new("other")} {
		resp := call[*kmsg.ApiVersionsResponse](c, &kmsg.ApiVersionsRequest{Version: 5, ClusterID: cluster, NodeID: nodeID})
		equal(t, "APIs", len(resp.ApiKeys), 0)
	}
}

func TestMetadataGivesTheOperationsOnAMissingTopic(t *testing.T) {
	req := metadataRequest(12, "missing")
	req.IncludeTopicAuthorizedOperations = true
	equal(t, "operations", start(t).dial().metadata(req)[0].AuthorizedOperations, 3576)
}

func TestInitProducerIDWantsBothAnIDAndAnEpochOrNeither(t *testing.T) {
	c := start(t).dial()
	for _, req := range []*kmsg.InitProducerIDRequest{{Version: 3, ProducerID: -1}, {Version: 3, ProducerEpoch: -1}} {
		wantCode(t, call[*kmsg.InitProducerIDResponse](c, req).ErrorCode, kerr.InvalidRequest)
	}
}

func TestListOffsetsChecksTheTimestampBeforeTheTopic(t *testing.T) {
	resp := call[*kmsg.ListOffsetsResponse](start(t).dial(), listOffsetsRequest(11, "missing", -7))
	wantCode(t, resp.Topics[0].Partitions[0].ErrorCode, kerr.UnsupportedVersion)
}

func TestEmptyReassignmentAllowsAnotherFactor(t *testing.T) {
	resp := call[*kmsg.AlterPartitionAssignmentsResponse](start(t).dial(), &kmsg.AlterPartitionAssignmentsRequest{Version: 1})
	equal(t, "allowed", resp.AllowReplicationFactorChange, true)
}

func TestSessionOnARecreatedTopicLearnsWhichPartitionsAreGone(t *testing.T) {
	b := start(t)
	c := b.dial()
	opening := sessionRequest(0, newSessionEpoch, b.topic("t", 2), 2)
	opening.Version = 13 // by id
	next := sessionRequest(call[*kmsg.FetchResponse](c, opening).SessionID, 1, meta.Topic{}, 0)
	next.Version = opening.Version
	call[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}})
	c.create(7, newTopic("t", 1, 1))
	codes := map[int32]int16{}
	for _, topic := range call[*kmsg.FetchResponse](c, next).Topics {
		for _, p := range topic.Partitions {
			codes[p.Partition] = p.ErrorCode
		}
	}
	wantCode(t, codes[0], kerr.InconsistentTopicID)
	wantCode(t, codes[1], kerr.UnknownTopicOrPartition)
}
