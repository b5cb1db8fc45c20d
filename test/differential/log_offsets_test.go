package differential

import (
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxTimestamp asks ListOffsets for the record with the greatest timestamp.
const maxTimestamp = -3

func listOffsets(topic string, partition int32, timestamp int64, epoch int32) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{ReplicaID: -1, TimeoutMillis: timeoutMillis, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: partition, Timestamp: timestamp, CurrentLeaderEpoch: epoch, MaxNumOffsets: 1}},
	}}}
}

func listOffsetsEdges(s *scenario) {
	a, stamped := s.filledTopic(), s.createTopic(appendTimeTopic, 1, "message.timestamp.type=LogAppendTime")
	s.produce(stamped, 0, s.batch(3))
	for _, timestamp := range []int64{-7, -6, -5, -4, maxTimestamp, -2, -1, 0, s.baseTime() + 6, s.baseTime() + 9, s.baseTime() + 11, math.MaxInt64} {
		s.atEachVersion(listOffsets(a, 0, timestamp, -1), listOffsets(a, 1, timestamp, 0), listOffsets(a, 2, timestamp, -1), listOffsets(stamped, 0, timestamp, -1))
	}
	twice := listOffsets(a, 0, -1, -1)
	twice.Topics = append(twice.Topics, twice.Topics...)
	s.atEachVersion(&kmsg.ListOffsetsRequest{ReplicaID: -1}, twice, listOffsets(a, 3, -1, -1), listOffsets(a, -1, -1, -1), listOffsets(a, 0, -1, 1), listOffsets(a, 0, -1, -2),
		listOffsets(s.prefix+"unknown", 0, -1, -1), listOffsets(s.prefix+"unknown", 0, -7, -1), listOffsets("", 0, -1, -1))
	s.send(deleteRecords(a, 1, -1))
	s.atEachVersion(listOffsets(a, 1, maxTimestamp, -1), listOffsets(a, 1, 0, -1), listOffsets(a, 1, -2, -1))
}

func randomListOffsets(s *scenario) {
	req := &kmsg.ListOffsetsRequest{ReplicaID: -1, IsolationLevel: pick[int8](s, 0, 1), TimeoutMillis: timeoutMillis}
	for _, t := range s.targets() {
		topic := kmsg.ListOffsetsRequestTopic{Topic: t.name}
		for _, partition := range t.partitions {
			timestamp := pick(s, -1, -2, maxTimestamp, s.baseTime()+s.rand.Int64N(timeSpan+10), s.baseTime()+s.rand.Int64N(timeSpan), -s.rand.Int64N(8))
			if timestamp == maxTimestamp && t.name == s.prefix+appendTimeTopic {
				timestamp = 0 // which batches share a millisecond is up to chance
			}
			topic.Partitions = append(topic.Partitions, listOffsets("", partition, timestamp, s.leaderEpoch()).Topics[0].Partitions...)
		}
		req.Topics = append(req.Topics, topic)
	}
	s.send(atAnyVersion(s, req))
}

func offsetForLeaderEpoch(topic string, partition, epoch, current int32) *kmsg.OffsetForLeaderEpochRequest {
	return &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: partition, LeaderEpoch: epoch, CurrentLeaderEpoch: current}},
	}}}
}

func offsetForLeaderEpochEdges(s *scenario) {
	a := s.filledTopic()
	for _, epoch := range []int32{-2, -1, 0, 1} {
		s.atEachVersion(offsetForLeaderEpoch(a, 0, epoch, -1), offsetForLeaderEpoch(a, 2, epoch, -1), offsetForLeaderEpoch(a, 0, 0, epoch))
	}
	twice := offsetForLeaderEpoch(a, 0, 0, 0)
	twice.Topics = append(twice.Topics, twice.Topics...)
	s.atEachVersion(&kmsg.OffsetForLeaderEpochRequest{}, twice, offsetForLeaderEpoch(a, 3, 0, 0), offsetForLeaderEpoch(s.prefix+"unknown", 0, 0, 0), offsetForLeaderEpoch("", 0, 0, 0))
}

func randomOffsetForLeaderEpoch(s *scenario) {
	req := &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1}
	for _, t := range s.targets() {
		topic := kmsg.OffsetForLeaderEpochRequestTopic{Topic: t.name}
		for _, partition := range t.partitions {
			topic.Partitions = append(topic.Partitions, offsetForLeaderEpoch("", partition, s.leaderEpoch(), s.leaderEpoch()).Topics[0].Partitions...)
		}
		req.Topics = append(req.Topics, topic)
	}
	s.send(atAnyVersion(s, req))
}

func deleteRecords(topic string, partition int32, before int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: timeoutMillis, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: before}},
	}}}
}

// learnStarts notes where logs start, if response is that of a DeleteRecords.
func (s *scenario) learnStarts(response kmsg.Response) {
	resp, ok := response.(*kmsg.DeleteRecordsResponse)
	if !ok {
		return
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == 0 {
				s.topics[t.Topic].starts[p.Partition] = p.LowWatermark
			}
		}
	}
}

func deleteRecordsEdges(s *scenario) {
	a := s.filledTopic()
	for _, offset := range []int64{-2, 0, 4, 5, 10, 9, -1} {
		s.atEachVersion(deleteRecords(a, 0, offset), deleteRecords(a, 2, offset))
	}
	twice := deleteRecords(a, 1, 5)
	twice.Topics = append(twice.Topics, deleteRecords(a, 1, 2).Topics...)
	s.atEachVersion(&kmsg.DeleteRecordsRequest{}, twice, deleteRecords(a, 3, 0), deleteRecords(a, -1, 0), deleteRecords(s.prefix+"unknown", 0, 0),
		deleteRecords("", 0, 0), deleteRecords(offsetsTopic, 0, 0))
}

func randomDeleteRecords(s *scenario) {
	req := &kmsg.DeleteRecordsRequest{TimeoutMillis: timeoutMillis}
	for _, t := range s.targets() {
		topic := kmsg.DeleteRecordsRequestTopic{Topic: t.name}
		for _, partition := range t.partitions {
			topic.Partitions = append(topic.Partitions, kmsg.DeleteRecordsRequestTopicPartition{Partition: partition, Offset: s.offsetIn(t.name, partition)})
		}
		req.Topics = append(req.Topics, topic)
	}
	s.send(atAnyVersion(s, req))
}
