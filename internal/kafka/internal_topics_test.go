package kafka

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/meta"
)

// offsetsTopic is __consumer_offsets as Metadata names it.
func (c *client) offsetsTopic() meta.Topic {
	c.t.Helper()
	req := metadataRequest(13, meta.OffsetsTopic)
	req.AllowAutoTopicCreation = true
	found := c.metadata(req)[0]
	wantCode(c.t, found.ErrorCode, nil)
	return meta.Topic{Name: *found.Topic, UUID: found.TopicID, Internal: found.IsInternal, Logs: make([]meta.LogID, len(found.Partitions))}
}

// listedTopics renders what Metadata and DescribeLogDirs list.
func (c *client) listedTopics() string {
	c.t.Helper()
	var listed []string
	for _, topic := range c.metadata(metadataRequest(13)) {
		listed = append(listed, fmt.Sprintf("%s internal=%t", *topic.Topic, topic.IsInternal))
	}
	for _, topic := range call[*kmsg.DescribeLogDirsResponse](c, &kmsg.DescribeLogDirsRequest{Version: 4}).Dirs[0].Topics {
		listed = append(listed, fmt.Sprintf("%s in %d logs", topic.Topic, len(topic.Partitions)))
	}
	return strings.Join(listed, ", ")
}

func TestTheOffsetsTopicIsListedOnceAGroupHasBeenUsed(t *testing.T) {
	b := start(t)
	b.topic("A", 1)
	b.topic("b", 1)
	c := b.dial()
	equal(t, "internal", c.offsetsTopic().Internal, true)
	equal(t, "before a group", c.listedTopics(), "A internal=false, b internal=false, A in 1 logs, b in 1 logs")

	c.commit(commitRequest(8, "b", kmsg.OffsetCommitRequestTopicPartition{}))
	const want = "A internal=false, __consumer_offsets internal=true, b internal=false, A in 1 logs, __consumer_offsets in 50 logs, b in 1 logs"
	equal(t, "with a group", c.listedTopics(), want)
	wantCode(t, call[*kmsg.DeleteGroupsResponse](c, &kmsg.DeleteGroupsRequest{Groups: []string{"g"}}).Groups[0].ErrorCode, nil)
	equal(t, "after the group", c.listedTopics(), want)

	stored, err := b.plane.Topics.List(t.Context())
	must(t, err)
	equal(t, "stored topics", len(stored), 2)
}

func TestTheOffsetsTopicReadsAsEmpty(t *testing.T) {
	c := start(t).dial()
	topic := c.offsetsTopic()
	for timestamp, want := range map[int64]int64{atEarliest: 0, atLatest: 0, atMaxTimestamp: -1, 0: -1} {
		got := call[*kmsg.ListOffsetsResponse](c, listOffsetsRequest(11, topic.Name, timestamp)).Topics[0].Partitions[0]
		wantCode(t, got.ErrorCode, nil)
		equal(t, fmt.Sprint("offset at ", timestamp), got.Offset, want)
	}
	for _, version := range []int16{4, 18} {
		req, began := fetchRequest(version, topic, 0), time.Now()
		req.MaxWaitMillis = 250 // over two of the reader's polls
		got := c.fetch(req)
		wantCode(t, got.ErrorCode, nil)
		equal(t, "high watermark", got.HighWatermark, 0)
		equal(t, "the fetch waited", time.Since(began) >= 250*time.Millisecond, true)
		wantCode(t, c.fetch(fetchRequest(version, topic, 1)).ErrorCode, kerr.OffsetOutOfRange)
	}
	end := call[*kmsg.OffsetForLeaderEpochResponse](c, &kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic: topic.Name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: 49, CurrentLeaderEpoch: -1, LeaderEpoch: testEpoch}},
	}}}).Topics[0].Partitions[0]
	wantCode(t, end.ErrorCode, nil)
	equal(t, "the epoch's end", end.EndOffset, 0)
	equal(t, "cleanup.policy", *c.describe(4, topicResource(topic.Name), "cleanup.policy").Value, "compact")

	wantCode(t, c.commit(commitRequest(8, topic.Name, kmsg.OffsetCommitRequestTopicPartition{}))[0].ErrorCode, nil)
	equal(t, "committed", c.committed(8, topic.Name, 0), "__consumer_offsets/0=-1")
	equal(t, "all committed", c.committed(8, ""), "")
}

func TestAFetchSessionOfTheOffsetsTopicWaitsAndLooksNothingUp(t *testing.T) {
	b := start(t)
	c := b.dial()
	id := c.openSession(c.offsetsTopic(), 50)
	wantCode(t, c.resume(id, 1).ErrorCode, nil) // the first to resume a session looks all of it up
	req := sessionRequest(id, 2, meta.Topic{}, 0)
	req.MaxWaitMillis = 250
	began, locates := time.Now(), b.locates.Load()
	resp := call[*kmsg.FetchResponse](c, req)
	wantCode(t, resp.ErrorCode, nil)
	equal(t, "topics", len(resp.Topics), 0)
	equal(t, "the fetch waited", time.Since(began) >= 250*time.Millisecond, true)
	equal(t, "lookups", b.locates.Load(), locates)
}

func TestTheOffsetsTopicRefusesEveryChange(t *testing.T) {
	c := start(t).dial()
	topic := c.offsetsTopic()
	const cause = `topic "__consumer_offsets" is internal`
	wantInvalid := func(code int16, message *string) {
		t.Helper()
		wantRefusal(t, code, message, kerr.InvalidTopicException, cause)
	}

	created := c.create(7, newTopic(topic.Name, 1, 1))[0]
	wantRefusal(t, created.ErrorCode, created.ErrorMessage, kerr.TopicAlreadyExists, cause)
	for _, version := range []int16{9, 13} {
		produced := c.produce(produceRequest(version, topic, records(1)))
		wantInvalid(produced.ErrorCode, produced.ErrorMessage)
	}
	for _, ref := range []kmsg.DeleteTopicsRequestTopic{{Topic: &topic.Name}, {TopicID: topic.UUID}} {
		deleted := call[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{ref}}).Topics[0]
		wantInvalid(deleted.ErrorCode, deleted.ErrorMessage)
	}
	grown := call[*kmsg.CreatePartitionsResponse](c, &kmsg.CreatePartitionsRequest{
		Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic.Name, Count: 51}},
	}).Topics[0]
	wantInvalid(grown.ErrorCode, grown.ErrorMessage)
	altered := c.set(topicResource(topic.Name), "retention.ms", "1")
	wantInvalid(altered.ErrorCode, altered.ErrorMessage)
	moved := call[*kmsg.AlterPartitionAssignmentsResponse](c, &kmsg.AlterPartitionAssignmentsRequest{Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: topic.Name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: []int32{nodeID, nodeID}}},
	}}}).Topics[0].Partitions[0]
	wantInvalid(moved.ErrorCode, moved.ErrorMessage)
	trimmed := call[*kmsg.DeleteRecordsResponse](c, deleteRecordsRequest(2, topic.Name, 0)).Topics[0].Partitions[0]
	wantCode(t, trimmed.ErrorCode, kerr.InvalidTopicException)
}

func TestAStoredTopicTakesThePlaceOfTheOffsetsTopic(t *testing.T) {
	b := start(t)
	c := b.dial()
	internal, stored := c.offsetsTopic(), b.topic(meta.OffsetsTopic, 2)
	c.mustProduce(stored, records(3))
	c.commit(commitRequest(8, stored.Name, kmsg.OffsetCommitRequestTopicPartition{Offset: 2}))
	equal(t, "committed", c.committed(8, ""), "__consumer_offsets/0=2")
	equal(t, "listed", c.listedTopics(), "__consumer_offsets internal=false, __consumer_offsets in 2 logs")
	equal(t, "high watermark", c.fetch(fetchRequest(18, stored, 0)).HighWatermark, 3)
	wantCode(t, c.fetch(fetchRequest(18, internal, 0)).ErrorCode, kerr.UnknownTopicID)
	created := c.create(7, newTopic(stored.Name, 1, 1))[0]
	wantRefusal(t, created.ErrorCode, created.ErrorMessage, kerr.TopicAlreadyExists, meta.ErrTopicExists.Error())
}
