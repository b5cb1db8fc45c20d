package kafka

import (
	"bytes"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch"
	"github.com/ebbstream/ebb/internal/batch/batchtest"
)

func TestFetchResponseIsEncodedAsKmsgWouldInEachVersion(t *testing.T) {
	run := batch.Run{
		{Batch: batchtest.Parse(t, batchtest.Values("a", string(make([]byte, 200)))), Stamp: batch.Stamp{BaseOffset: 5}},
		{Batch: batchtest.Parse(t, batchtest.Values("b")), Stamp: batch.Stamp{BaseOffset: 7}},
	}
	served := fetchAPI().versions
	for version := served.oldest; version <= served.newest; version++ {
		empty := kmsg.NewFetchResponseTopicPartition()
		empty.Partition, empty.ErrorCode, empty.RecordBatches = 1, 2, []byte{}
		full := kmsg.NewFetchResponseTopicPartition()
		full.Partition, full.HighWatermark, full.LastStableOffset, full.LogStartOffset = 3, 9, 8, 4
		response := &kmsg.FetchResponse{Version: version, ThrottleMillis: 10, ErrorCode: 11, SessionID: 12, Topics: []kmsg.FetchResponseTopic{
			{Topic: "first", TopicID: [16]byte{1}, Partitions: []kmsg.FetchResponseTopicPartition{empty, full}},
			{Topic: "second", TopicID: [16]byte{2}},
		}}
		slot := &response.Topics[0].Partitions[1]
		answer := &fetchResponse{response, map[*kmsg.FetchResponseTopicPartition]batch.Run{slot: run}}
		room := answer.frameSize()
		got := appendResponse(nil, 1, answer)

		slot.RecordBatches = run.AppendTo(nil)
		if want := appendResponse(nil, 1, response); !bytes.Equal(got, want) || len(got) > room {
			t.Errorf("version %d, with room for %d bytes:\ngot  %x\nwant %x", version, room, got, want)
		}
		equal(t, "runs still held", len(answer.records), 0)
	}
}
