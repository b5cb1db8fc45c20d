package kafka

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/testenv"
)

func (c *client) metadata(req *kmsg.MetadataRequest) []kmsg.MetadataResponseTopic {
	c.t.Helper()
	return call[*kmsg.MetadataResponse](c, req).Topics
}

func TestAPIVersionsListsEachAPIAtItsCurrentVersion(t *testing.T) {
	atBothEnds(t, apiVersionsAPI(), func(t *testing.T, version int16) {
		resp := call[*kmsg.ApiVersionsResponse](start(t).dial(), &kmsg.ApiVersionsRequest{Version: version, NodeID: -1})
		wantCode(t, resp.ErrorCode, nil)
		equal(t, "APIs", len(resp.ApiKeys), len(apiTable()))
		for _, a := range resp.ApiKeys {
			newest := kmsg.RequestForKey(a.ApiKey).MaxVersion()
			if kmsg.Key(a.ApiKey) == kmsg.AddPartitionsToTxn {
				newest = 3 // only brokers send the later ones
			}
			equal(t, kmsg.NameForKey(a.ApiKey), a.MaxVersion, newest)
		}
		equal(t, "oldest Produce", resp.ApiKeys[0].MinVersion, 0)
	})
}

func TestAPIVersionsFromTheFutureIsAnsweredInTheFirstLayout(t *testing.T) {
	c := start(t).dial()
	c.send(&kmsg.ApiVersionsRequest{Version: 99})
	var resp kmsg.ApiVersionsResponse
	c.receive(&resp)
	wantCode(t, resp.ErrorCode, kerr.UnsupportedVersion)
	equal(t, "APIs", len(resp.ApiKeys), 1)
	equal(t, "the API to try again", resp.ApiKeys[0].ApiKey, kmsg.ApiVersions.Int16())
	equal(t, "its newest version", resp.ApiKeys[0].MaxVersion, apiVersionsAPI().versions.newest)
	wantCode(t, call[*kmsg.ApiVersionsResponse](c, &kmsg.ApiVersionsRequest{Version: 3}).ErrorCode, nil)
}

func TestAPIVersionsTellsAMisroutedClient(t *testing.T) {
	c := start(t).dial()
	for node, want := range map[int32]*kerr.Error{nodeID: nil, nodeID + 1: kerr.RebootstrapRequired, -1: kerr.InvalidRequest} {
		req := &kmsg.ApiVersionsRequest{Version: 5, ClusterID: new("test-cluster"), NodeID: node}
		wantCode(t, call[*kmsg.ApiVersionsResponse](c, req).ErrorCode, want)
	}
}

func TestMetadataTellsANullListFromAnEmptyOne(t *testing.T) {
	b := start(t)
	c := b.dial()
	for i, version := range []int16{0, 1, 13} {
		b.topic(fmt.Sprint("t", i), 2) // must show at once
		equal(t, "topics for null", len(c.metadata(metadataRequest(version))), i+1)
		want := 0
		if version == 0 {
			want = i + 1
		}
		equal(t, "topics for empty", len(c.metadata(&kmsg.MetadataRequest{Version: version, Topics: []kmsg.MetadataRequestTopic{}})), want)
	}
}

func TestMetadataDescribesTopicsByID(t *testing.T) {
	b := start(t)
	topic := b.topic("t", 2)
	resp := call[*kmsg.MetadataResponse](b.dial(), &kmsg.MetadataRequest{
		Version: 13, Topics: []kmsg.MetadataRequestTopic{{TopicID: topic.UUID}, {TopicID: [16]byte{1}}, {TopicID: topic.UUID}},
	})
	equal(t, "cluster id", *resp.ClusterID, "test-cluster")
	equal(t, "broker", fmt.Sprintf("%s:%d", resp.Brokers[0].Host, resp.Brokers[0].Port), b.address)
	equal(t, "topics", len(resp.Topics), 2)
	equal(t, "name", *resp.Topics[0].Topic, "t")
	equal(t, "leader", resp.Topics[0].Partitions[1].Leader, nodeID)
	equal(t, "leader epoch", resp.Topics[0].Partitions[1].LeaderEpoch, testEpoch)
	wantCode(t, resp.Topics[1].ErrorCode, kerr.UnknownTopicID)
}

func TestTopicsAreCreatedOnFirstUseOnlyWhenAskedAndAllowed(t *testing.T) {
	c := start(t).dial()
	creating := func(name string) kmsg.MetadataResponseTopic {
		req := metadataRequest(12, name)
		req.AllowAutoTopicCreation = true
		return c.metadata(req)[0]
	}
	wantCode(t, c.metadata(metadataRequest(12, "unasked"))[0].ErrorCode, kerr.UnknownTopicOrPartition)
	equal(t, "partitions before the flag existed", len(c.metadata(metadataRequest(3, "old"))[0].Partitions), 1)
	wantCode(t, creating("bad name").ErrorCode, kerr.InvalidTopicException)

	wantCode(t, c.set(brokerResource(""), "num.partitions", "3").ErrorCode, nil)
	equal(t, "partitions", len(creating("three").Partitions), 3)
	wantCode(t, c.set(brokerResource(""), "auto.create.topics.enable", "false").ErrorCode, nil)
	wantCode(t, creating("forbidden").ErrorCode, kerr.UnknownTopicOrPartition)
	equal(t, "topics", len(c.metadata(metadataRequest(12))), 2)
}

func TestReplicasAreAsManyAsTheFactorAndBeginWithTheLeader(t *testing.T) {
	brokers := []meta.Broker{{ID: 1}, {ID: 2}}
	if got, want := replicas(2, brokers, 3), []int32{2, 1, 2}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	equal(t, "replicas for an absurd factor", len(replicas(2, brokers, 30_000)), maxListedReplicas)
}

func TestDescribeCluster(t *testing.T) {
	c := start(t).dial()
	for _, version := range []int16{0, 2} {
		resp := call[*kmsg.DescribeClusterResponse](c, &kmsg.DescribeClusterRequest{Version: version, EndpointType: 1})
		wantCode(t, resp.ErrorCode, nil)
		equal(t, "cluster id", resp.ClusterID, "test-cluster")
		equal(t, "controller", resp.ControllerID, resp.Brokers[0].NodeID)
	}
	resp := call[*kmsg.DescribeClusterResponse](c, &kmsg.DescribeClusterRequest{Version: 2, EndpointType: 2})
	wantRefusal(t, resp.ErrorCode, resp.ErrorMessage, kerr.MismatchedEndpointType, "bootstrap.servers")
}

func TestControlPlaneOutageGivesCodesThatClientsRetry(t *testing.T) {
	proxy := testenv.ProxyPostgres(t, testenv.Postgres(t))
	b := startOn(t, proxy.URL)
	known, unseen, c := b.topic("known", 1), b.topic("unseen", 1), b.dial()
	c.mustProduce(known, records(1))
	proxy.Refuse()

	topics := c.metadata(metadataRequest(12, "known", "unseen"))
	equal(t, "partitions from memory", len(topics[0].Partitions), 1)
	wantCode(t, topics[1].ErrorCode, kerr.LeaderNotAvailable)
	for _, topic := range []meta.Topic{known, unseen} {
		wantCode(t, c.fetch(fetchRequest(12, topic, 0)).ErrorCode, kerr.NotLeaderForPartition)
		offsets := call[*kmsg.ListOffsetsResponse](c, listOffsetsRequest(7, topic.Name, atLatest))
		wantCode(t, offsets.Topics[0].Partitions[0].ErrorCode, kerr.NotLeaderForPartition)
		wantCode(t, b.dial().produce(produceRequest(9, topic, records(1))).ErrorCode, kerr.KafkaStorageError)
	}
	wantCode(t, b.dial().produce(produceRequest(3, unseen, records(1))).ErrorCode, kerr.NotLeaderForPartition)
	wantCode(t, call[*kmsg.InitProducerIDResponse](c, &kmsg.InitProducerIDRequest{}).ErrorCode, kerr.CoordinatorLoadInProgress)
	created := c.create(7, newTopic("new", 1, 1))[0]
	wantRefusal(t, created.ErrorCode, created.ErrorMessage, kerr.NotController, "unavailable")
	c.send(metadataRequest(12), metadataRequest(12, "known"))
	c.expectEOF() // rather than an empty list of topics
	equal(t, "warnings", len(b.logs.Find(slog.LevelWarn, "storage is unavailable")), 1)

	proxy.Resume()
	testenv.Eventually(t, "a produce to succeed", func() bool {
		return b.dial().produce(produceRequest(9, unseen, records(1))).ErrorCode == 0
	})
}
