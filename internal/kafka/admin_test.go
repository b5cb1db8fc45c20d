package kafka

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
)

func newTopic(name string, partitions int32, factor int16) kmsg.CreateTopicsRequestTopic {
	return kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: factor}
}

func assigned(name string, partitions map[int32][]int32) kmsg.CreateTopicsRequestTopic {
	topic := newTopic(name, -1, -1)
	for partition, ids := range partitions {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: partition, Replicas: ids})
	}
	return topic
}

func configured(key string, value *string) kmsg.CreateTopicsRequestTopic {
	topic := newTopic("t", 1, 1)
	topic.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: key, Value: value}}
	return topic
}

func (c *client) create(version int16, topics ...kmsg.CreateTopicsRequestTopic) []kmsg.CreateTopicsResponseTopic {
	c.t.Helper()
	return call[*kmsg.CreateTopicsResponse](c, &kmsg.CreateTopicsRequest{Version: version, Topics: topics}).Topics
}

func deleteRecordsRequest(version int16, topic string, offset int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{Version: version, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}},
	}}}
}

func TestCreateTopics(t *testing.T) {
	atBothEnds(t, createTopicsAPI(), func(t *testing.T, version int16) {
		c := start(t).dial()
		created := c.create(version, newTopic("a", 4, 3), newTopic("b", -1, -1), assigned("c", map[int32][]int32{0: {nodeID}, 1: {nodeID}}))
		listed := c.metadata(metadataRequest(12))
		for i, want := range []struct{ partitions, replicas int }{{4, 3}, {1, 1}, {2, 1}} {
			wantCode(t, created[i].ErrorCode, nil)
			equal(t, "partitions", len(listed[i].Partitions), want.partitions)
			equal(t, "replicas", len(listed[i].Partitions[0].Replicas), want.replicas)
			if version > 0 {
				equal(t, "id", created[i].TopicID, listed[i].TopicID)
				equal(t, "reported partitions", int(created[i].NumPartitions), want.partitions)
				equal(t, "source of a default", created[i].Configs[0].Source, int8(kmsg.ConfigSourceDefaultConfig))
			}
		}
	})
}

func TestBadTopicIsRefusedWithItsCause(t *testing.T) {
	b := start(t)
	b.topic("taken", 1)
	c := b.dial()
	both := assigned("t", map[int32][]int32{0: {nodeID}})
	both.NumPartitions = 1
	badTwice := configured("no.such.key", new("1"))
	badTwice.NumPartitions = 0
	for _, tc := range []struct {
		topic kmsg.CreateTopicsRequestTopic
		code  *kerr.Error
		cause string
	}{
		{newTopic("taken", 1, 1), kerr.TopicAlreadyExists, "taken"},
		{newTopic("a/b", 1, 1), kerr.InvalidTopicException, "a/b"},
		{newTopic("taken", 0, 1), kerr.TopicAlreadyExists, "taken"},
		{newTopic("a/b", 0, 1), kerr.InvalidTopicException, "a/b"},
		{newTopic("t", 0, 0), kerr.InvalidReplicationFactor, "factor is 0"},
		{badTwice, kerr.InvalidConfig, "no.such.key"},
		{newTopic("t", 0, 1), kerr.InvalidPartitions, "count is 0"},
		{newTopic("t", 1<<30, 1), kerr.InvalidPartitions, "want 1 to 100000"},
		{newTopic("t", 1, 0), kerr.InvalidReplicationFactor, "factor is 0"},
		{configured("cleanup.policy", new("archive")), kerr.InvalidConfig, "compact,delete"},
		{configured("no.such.key", new("1")), kerr.InvalidConfig, "no.such.key"},
		{configured("retention.ms", nil), kerr.InvalidConfig, "null"},
		{both, kerr.InvalidRequest, "must be -1"},
		{assigned("t", map[int32][]int32{1: {nodeID}}), kerr.InvalidReplicaAssignment, "each partition"},
		{assigned("t", map[int32][]int32{0: {}}), kerr.InvalidReplicaAssignment, "0 replicas"},
		{assigned("t", map[int32][]int32{0: {99}}), kerr.InvalidReplicaAssignment, "broker 99"},
		{assigned("t", map[int32][]int32{0: slices.Repeat([]int32{nodeID}, 1<<16+1)}), kerr.InvalidReplicaAssignment, "65537 replicas"},
	} {
		got := c.create(7, tc.topic)[0]
		wantRefusal(t, got.ErrorCode, got.ErrorMessage, tc.code, tc.cause)
	}
	twice := c.create(7, newTopic("t", 1, 1), newTopic("t", 2, 1))
	equal(t, "answers for a name given twice", len(twice), 1)
	wantRefusal(t, twice[0].ErrorCode, twice[0].ErrorMessage, kerr.InvalidRequest, "more than once")

	dry := call[*kmsg.CreateTopicsResponse](c, &kmsg.CreateTopicsRequest{
		Version: 7, ValidateOnly: true, Topics: []kmsg.CreateTopicsRequestTopic{newTopic("t", 5, 1)},
	}).Topics[0]
	wantCode(t, dry.ErrorCode, nil)
	equal(t, "partitions of a dry run", dry.NumPartitions, 5)
	equal(t, "a dry run has an id", dry.TopicID != [16]byte{}, true)
	equal(t, "topics", len(c.metadata(metadataRequest(12))), 1)
}

func TestDeleteTopics(t *testing.T) {
	b := start(t)
	c := b.dial()
	byName, byID, kept := b.topic("a", 1), b.topic("b", 1), b.topic("kept", 1)
	c.mustProduce(byName, records(3))

	old := call[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{TopicNames: []string{"a", "missing", "kept", "kept"}})
	for i, want := range []*kerr.Error{nil, kerr.UnknownTopicOrPartition, kerr.InvalidRequest} {
		wantCode(t, old.Topics[i].ErrorCode, want)
	}
	again := b.topic("a", 1)
	equal(t, "offset in the new topic", c.produce(produceRequest(9, again, records(1))).BaseOffset, 0)

	current := call[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{
		{TopicID: byID.UUID}, {TopicID: byName.UUID}, {Topic: new("a"), TopicID: again.UUID}, {Topic: new("kept")}, {TopicID: kept.UUID},
		{Topic: new(""), TopicID: again.UUID}, {},
	}})
	var answers []string
	for _, topic := range current.Topics {
		answers = append(answers, fmt.Sprint(*cmp.Or(topic.Topic, new("null")), " ", topic.ErrorCode))
	}
	equal(t, "answers", strings.Join(answers, ", "), "a 42,  42, null 42, b 0, null 100, kept 42")
	equal(t, "topics", len(c.metadata(metadataRequest(12))), 2)
}

func TestCreatePartitions(t *testing.T) {
	atBothEnds(t, createPartitionsAPI(), func(t *testing.T, version int16) {
		b := start(t)
		b.topic("t", 2)
		c := b.dial()
		type growth = kmsg.CreatePartitionsRequestTopic
		one := []kmsg.CreatePartitionsRequestTopicAssignment{{Replicas: []int32{nodeID}}}
		for _, tc := range []struct {
			topics []growth
			dryRun bool
			code   *kerr.Error
			after  int
		}{
			{[]growth{{Topic: "t", Count: 5}}, true, nil, 2},
			{[]growth{{Topic: "t", Count: 2}}, false, kerr.InvalidPartitions, 2},
			{[]growth{{Topic: "missing", Count: 5}}, false, kerr.UnknownTopicOrPartition, 2},
			{[]growth{{Topic: "t", Count: 5}, {Topic: "t", Count: 6}}, false, kerr.InvalidRequest, 2},
			{[]growth{{Topic: "t", Count: 5, Assignment: one}}, false, kerr.InvalidReplicaAssignment, 2},
			{[]growth{{Topic: "t", Count: 3, Assignment: one}}, false, nil, 3},
			{[]growth{{Topic: "t", Count: 5}}, false, nil, 5},
		} {
			resp := call[*kmsg.CreatePartitionsResponse](c, &kmsg.CreatePartitionsRequest{Version: version, Topics: tc.topics, ValidateOnly: tc.dryRun})
			wantCode(t, resp.Topics[0].ErrorCode, tc.code)
			equal(t, "partitions", len(c.metadata(metadataRequest(12, "t"))[0].Partitions), tc.after)
		}
	})
}

func TestDeleteRecordsOnlyMovesTheStartForwardWithinTheLog(t *testing.T) {
	atBothEnds(t, deleteRecordsAPI(), func(t *testing.T, version int16) {
		b := start(t)
		topic, c := b.topic("t", 1), b.dial()
		c.mustProduce(topic, records(10))
		for _, tc := range []struct {
			offset, start int64
			code          *kerr.Error
		}{{5, 5, nil}, {3, 5, nil}, {11, -1, kerr.OffsetOutOfRange}, {-2, -1, kerr.OffsetOutOfRange}, {-1, 10, nil}} {
			got := call[*kmsg.DeleteRecordsResponse](c, deleteRecordsRequest(version, "t", tc.offset)).Topics[0].Partitions[0]
			wantCode(t, got.ErrorCode, tc.code)
			equal(t, "start", got.LowWatermark, tc.start)
		}
		wantCode(t, c.fetch(fetchRequest(12, topic, 9)).ErrorCode, kerr.OffsetOutOfRange)
	})
}

func TestDescribeLogDirsGivesSizesOnTheLeaderOnly(t *testing.T) {
	atBothEnds(t, describeLogDirsAPI(), func(t *testing.T, version int16) {
		b := start(t)
		_, err := membership.NewLeases(b.plane.DB).Join(t.Context(), meta.Broker{ID: nodeID + 1}, time.Hour)
		must(t, err)
		c, topic := b.dial(), b.topic("t", 64)
		var ours, theirs []int32
		for _, p := range c.metadata(metadataRequest(12))[0].Partitions {
			if p.Leader == nodeID {
				ours = append(ours, p.Partition)
			} else {
				theirs = append(theirs, p.Partition)
			}
		}
		produce := produceRequest(9, topic, records(5))
		produce.Topics[0].Partitions[0].Partition = ours[0]
		wantCode(t, c.produce(produce).ErrorCode, nil)

		req := &kmsg.DescribeLogDirsRequest{Version: version}
		all := call[*kmsg.DescribeLogDirsResponse](c, req).Dirs[0].Topics[0].Partitions
		equal(t, "partitions", len(all), len(ours))
		equal(t, "size", all[0].Size, int64(len(records(5))))

		req.Topics = []kmsg.DescribeLogDirsRequestTopic{
			{Topic: "missing", Partitions: []int32{0}}, {Topic: "t", Partitions: []int32{theirs[0], ours[1], 99}},
		}
		some := call[*kmsg.DescribeLogDirsResponse](c, req).Dirs[0].Topics[0].Partitions
		equal(t, "chosen partitions", len(some), 1)
		equal(t, "chosen partition", some[0].Partition, ours[1])
	})
}
