package kafka

import (
	"encoding/binary"
	"log/slog"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/testenv"
)

// park sends a fetch that has nothing to read, and returns once it waits.
func (b *broker) park(c *client, topic meta.Topic) *kmsg.FetchRequest {
	b.t.Helper()
	req, before := fetchRequest(12, topic, b.end(topic)), b.locates.Load()
	req.MaxWaitMillis = int32(maxFetchWait.Milliseconds()) // beyond the hang guard
	c.send(req)
	testenv.Eventually(b.t, "the fetch to wait", func() bool { return b.locates.Load() > before })
	return req
}

func TestFetchServesABatchOverItsLimitsWhole(t *testing.T) {
	atBothEnds(t, fetchAPI(), func(t *testing.T, version int16) {
		b := start(t)
		topic, c := b.topic("t", 1), b.dial()
		large := recordBatch{records: 3, valueBytes: 1000}.bytes()
		for _, data := range [][]byte{records(2), large, records(1)} {
			c.mustProduce(topic, data)
		}
		req := fetchRequest(version, topic, 3)
		req.MaxBytes, req.Topics[0].Partitions[0].PartitionMaxBytes = 100, 100
		got := c.fetch(req)
		wantCode(t, got.ErrorCode, nil)
		equal(t, "batch past its stamps", string(got.RecordBatches[16:]), string(large[16:]))
		equal(t, "base offset", binary.BigEndian.Uint64(got.RecordBatches), 2)
		equal(t, "high watermark", got.HighWatermark, 6)
		equal(t, "last stable offset", got.LastStableOffset, 6)
	})
}

func TestFetchNeverSendsNullRecords(t *testing.T) {
	b := start(t)
	topic, c := b.topic("t", 1), b.dial()
	missing := meta.Topic{Name: "missing", UUID: meta.UUID{1}}
	atEpoch := func(epoch int32) *kmsg.FetchRequest {
		req := fetchRequest(11, topic, 0)
		req.Topics[0].Partitions[0].CurrentLeaderEpoch = epoch
		return req
	}
	for name, tc := range map[string]struct {
		req  *kmsg.FetchRequest
		code *kerr.Error
	}{
		"empty":         {fetchRequest(4, topic, 0), nil},
		"current epoch": {atEpoch(testEpoch), nil},
		"older epoch":   {atEpoch(testEpoch - 1), kerr.FencedLeaderEpoch},
		"newer epoch":   {atEpoch(testEpoch + 1), kerr.UnknownLeaderEpoch},
		"past the end":  {fetchRequest(18, topic, 1), kerr.OffsetOutOfRange},
		"unknown name":  {fetchRequest(12, missing, 0), kerr.UnknownTopicOrPartition},
		"unknown id":    {fetchRequest(13, missing, 0), kerr.UnknownTopicID},
	} {
		t.Run(name, func(t *testing.T) {
			if tc.code != nil {
				tc.req.MaxWaitMillis = 1 << 30 // an error does not wait
			}
			got := c.fetch(tc.req)
			wantCode(t, got.ErrorCode, tc.code)
			if got.RecordBatches == nil || len(got.RecordBatches) > 0 {
				t.Errorf("got the records %#v, want empty ones", got.RecordBatches)
			}
		})
	}
}

func TestWaitingFetchIsWokenByAProduce(t *testing.T) {
	b := start(t)
	topic, c := b.topic("t", 1), b.dial()
	req := b.park(c, topic)
	b.dial().mustProduce(topic, records(2))
	equal(t, "bytes", len(answerTo[*kmsg.FetchResponse](c, req).Topics[0].Partitions[0].RecordBatches), len(records(2)))
}

func TestDisconnectCancelsAWaitingFetch(t *testing.T) {
	b := start(t)
	c := b.dial()
	b.park(c, b.topic("t", 1))
	must(t, c.CloseWrite())
	c.receive(&kmsg.FetchResponse{Version: 12})
	b.awaitConnections(0)
	equal(t, "warnings", len(b.logs.AtLeast(slog.LevelWarn)), 0)
}

func TestListOffsets(t *testing.T) {
	b := start(t)
	topic, c := b.topic("t", 1), b.dial()
	for _, time := range []int64{1000, 5000, 3000} {
		c.mustProduce(topic, recordBatch{records: 3, time: time}.bytes())
	}
	call[*kmsg.DeleteRecordsResponse](c, deleteRecordsRequest(2, "t", 1))
	list := func(req *kmsg.ListOffsetsRequest) kmsg.ListOffsetsResponseTopicPartition {
		return call[*kmsg.ListOffsetsResponse](c, req).Topics[0].Partitions[0]
	}
	for _, tc := range []struct{ ask, offset, time int64 }{
		{atLatest, 9, -1}, {atEarliest, 1, -1}, {atMaxTimestamp, 5, 5002}, {atEarliestLocal, 1, -1},
		{atLatestTiered, -1, -1}, {atPendingUpload, -1, -1}, {0, 1, 1001}, {5001, 4, 5001}, {6000, -1, -1},
	} {
		got := list(listOffsetsRequest(11, "t", tc.ask))
		wantCode(t, got.ErrorCode, nil)
		if got.Offset != tc.offset || got.Timestamp != tc.time {
			t.Errorf("timestamp %d: got offset %d at %d, want %d at %d", tc.ask, got.Offset, got.Timestamp, tc.offset, tc.time)
		}
	}
	equal(t, "latest at version 0", list(listOffsetsRequest(0, "t", atLatest)).OldStyleOffsets[0], 9)
	wantCode(t, list(listOffsetsRequest(11, "t", -7)).ErrorCode, kerr.UnsupportedVersion)
	wantCode(t, list(listOffsetsRequest(11, "missing", atLatest)).ErrorCode, kerr.UnknownTopicOrPartition)
	twice := listOffsetsRequest(11, "t", atLatest)
	twice.Topics = append(twice.Topics, twice.Topics[0])
	wantCode(t, list(twice).ErrorCode, kerr.InvalidRequest)
}

func TestKnownLeaderEpochsEndWithTheLog(t *testing.T) {
	atBothEnds(t, offsetForLeaderEpochAPI(), func(t *testing.T, version int16) {
		b := start(t)
		c := b.dial()
		c.mustProduce(b.topic("t", 1), records(4))
		const current = testEpoch + 2
		must(t, b.plane.Cluster.BeginEpoch(t.Context(), meta.Restart{Epoch: current}))
		for epoch, want := range map[int32]int64{-1: -1, testEpoch - 1: 0, testEpoch: 4, current - 1: 4, current: 4, current + 1: -1} {
			req := &kmsg.OffsetForLeaderEpochRequest{Version: version, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
				Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: current, LeaderEpoch: epoch}},
			}}}
			got := call[*kmsg.OffsetForLeaderEpochResponse](c, req).Topics[0].Partitions[0]
			wantCode(t, got.ErrorCode, nil)
			equal(t, "end offset", got.EndOffset, want)
		}
	})
}

func TestAFetchThatWaitedAcrossAnEpochsEndServesNothing(t *testing.T) {
	b := start(t)
	c, topic := b.dial(), b.topic("t", 1)
	req := b.park(c, topic)
	must(t, b.plane.Cluster.BeginEpoch(t.Context(), meta.Restart{Epoch: testEpoch + 1}))
	b.dial().mustProduce(topic, records(1))
	got := answerTo[*kmsg.FetchResponse](c, req).Topics[0].Partitions[0]
	wantCode(t, got.ErrorCode, kerr.NotLeaderForPartition)
	equal(t, "bytes", len(got.RecordBatches), 0)
}
