package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/meta"
)

func TestEveryProduceVersionIsStoredOrRefused(t *testing.T) {
	b := start(t)
	topic, c := b.topic("t", 1), b.dial()
	for version := range produceAPI().versions.newest + 1 {
		got := c.produce(produceRequest(version, topic, records(2)))
		if version < 3 {
			wantCode(t, got.ErrorCode, kerr.UnsupportedVersion)
			continue
		}
		wantCode(t, got.ErrorCode, nil)
		equal(t, "base offset", got.BaseOffset, 2*int64(version-3))
		equal(t, "append time", got.LogAppendTime, -1)
	}
}

func TestBadProduceIsRefusedWithItsCause(t *testing.T) {
	b := start(t)
	topic, bystander := b.topic("t", 1), b.dial()
	other := b.topic("other", 1)
	edit := func(f func(data []byte) []byte) func(*kmsg.ProduceRequest) {
		return func(r *kmsg.ProduceRequest) { r.Topics[0].Partitions[0].Records = f(records(3)) }
	}
	for name, tc := range map[string]struct {
		spoil func(*kmsg.ProduceRequest)
		code  *kerr.Error
		cause string
	}{
		"acks":           {func(r *kmsg.ProduceRequest) { r.Acks = 2 }, kerr.InvalidRequiredAcks, "acks is 2"},
		"unknown topic":  {func(r *kmsg.ProduceRequest) { r.Topics[0].Topic = "nul\x00" }, kerr.UnknownTopicOrPartition, `"nul\x00"`},
		"unknown id":     {func(r *kmsg.ProduceRequest) { r.Version, r.Topics[0].TopicID = 13, [16]byte{1} }, kerr.UnknownTopicID, "AQAAAA"},
		"partition":      {func(r *kmsg.ProduceRequest) { r.Topics[0].Partitions[0].Partition = 1 }, kerr.UnknownTopicOrPartition, "no partition 1"},
		"null records":   {edit(func([]byte) []byte { return nil }), kerr.InvalidRecord, "no batch"},
		"CRC":            {edit(func(d []byte) []byte { d[len(d)-1]++; return d }), kerr.CorruptMessage, "CRC"},
		"magic":          {edit(func(d []byte) []byte { d[16] = 1; return d }), kerr.InvalidRecord, "magic is 1"},
		"codec":          {edit(func(d []byte) []byte { d[22] = 7; return sealed(d) }), kerr.UnsupportedCompressionType, "codec"},
		"transactional":  {edit(func(d []byte) []byte { d[22] = 0x10; return sealed(d) }), kerr.TransactionalIDAuthorizationFailed, "transaction"},
		"cut short":      {edit(func(d []byte) []byte { return d[:len(d)-1] }), kerr.InvalidRecord, "are present"},
		"acks and topic": {func(r *kmsg.ProduceRequest) { r.Acks, r.Topics[0].Topic = 2, "missing" }, kerr.UnknownTopicOrPartition, "missing"},
		"size": {
			edit(func([]byte) []byte { return recordBatch{records: 1, valueBytes: 2 << 20}.bytes() }),
			kerr.MessageTooLarge, "max.message.bytes",
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, req := b.dial(), produceRequest(12, topic, records(3))
			tc.spoil(req)
			got := c.produce(req)
			wantRefusal(t, got.ErrorCode, got.ErrorMessage, tc.code, tc.cause)
			equal(t, "base offset", got.BaseOffset, -1)
			if tc.code.Retriable {
				c.expectEOF()
			} else {
				c.mustProduce(other, records(1))
			}
			equal(t, "records stored", b.end(topic), 0)
			bystander.mustProduce(other, records(1))
		})
	}
}

func TestNothingOvertakesARefusalThatWillBeRetried(t *testing.T) {
	b := start(t)
	topic, c := b.topic("t", 1), b.dial()
	good, corrupt := produceRequest(9, topic, records(1)), produceRequest(9, topic, records(1))
	corrupt.Topics[0].Partitions[0].Records[30]++
	c.send(good, corrupt, good)
	wantCode(t, c.produced(good).ErrorCode, nil)
	wantCode(t, c.produced(corrupt).ErrorCode, kerr.CorruptMessage)
	c.expectEOF()
	b.dial().mustProduce(topic, records(10)) // flushes whatever was buffered before it
	equal(t, "records stored", b.end(topic), 11)
}

func TestFailedUploadStoresEachSequenceOnceAndInOrder(t *testing.T) {
	b := start(t)
	topic, c := b.topic("t", 1), b.dial()
	id := call[*kmsg.InitProducerIDResponse](c, &kmsg.InitProducerIDRequest{}).ProducerID
	first := produceRequest(9, topic, recordBatch{records: 17, producer: &id}.bytes())
	second := produceRequest(9, topic, recordBatch{records: 5, producer: &id, sequence: 17}.bytes())

	held, release := b.holdUploads()
	c.send(first)
	<-held
	b.beforePut.Store(nil) // only the first upload fails
	c.send(second)
	b.awaitQueued(1)
	release(errors.New("disk on fire"))

	failed := c.produced(first)
	wantRefusal(t, failed.ErrorCode, failed.ErrorMessage, kerr.KafkaStorageError, "disk on fire")
	wantCode(t, c.produced(second).ErrorCode, kerr.KafkaStorageError)
	c.expectEOF()
	equal(t, "records before the retry", b.end(topic), 0)

	c = b.dial()
	c.send(first, second, second)
	equal(t, "first offset", c.produced(first).BaseOffset, 0)
	equal(t, "second offset", c.produced(second).BaseOffset, 17)
	equal(t, "offset of a duplicate", c.produced(second).BaseOffset, 17)
	gap := produceRequest(9, topic, recordBatch{records: 1, producer: &id, sequence: 99}.bytes())
	wantCode(t, c.produce(gap).ErrorCode, kerr.OutOfOrderSequenceNumber)
	equal(t, "records stored", b.end(topic), 22)
}

func TestProduceWithoutAcksIsSilentAndClosesOnError(t *testing.T) {
	b := start(t)
	topic, c := b.topic("t", 1), b.dial()
	good, bad := produceRequest(9, topic, records(4)), produceRequest(9, topic, nil)
	good.Acks, bad.Acks = 0, 0

	c.send(good)
	c.received++
	equal(t, "end seen by the next request", c.fetch(fetchRequest(12, topic, 0)).HighWatermark, 4)

	c.send(bad, good)
	c.expectEOF()
	equal(t, "warnings", len(b.logs.Find(slog.LevelWarn, "acks=0", "no batch")), 1)
	b.dial().mustProduce(topic, records(1))
	equal(t, "records stored", b.end(topic), 5)
}

func TestProducesArePipelinedAndOtherRequestsKeepTheirPlace(t *testing.T) {
	b := start(t)
	topic, c := b.topic("t", 1), b.dial()
	req, latest := produceRequest(9, topic, records(1)), listOffsetsRequest(7, "t", atLatest)
	wipe := deleteRecordsRequest(2, "t", -1)

	_, release := b.holdUploads()
	c.send(req, req, req, latest, wipe, req)
	b.awaitQueued(4) // all up to the deletion were read while the first was unanswered
	release(nil)

	for offset := range int64(3) {
		equal(t, "offset", c.produced(req).BaseOffset, offset)
	}
	equal(t, "latest", answerTo[*kmsg.ListOffsetsResponse](c, latest).Topics[0].Partitions[0].Offset, 3)
	equal(t, "start", answerTo[*kmsg.DeleteRecordsResponse](c, wipe).Topics[0].Partitions[0].LowWatermark, 3)
	equal(t, "start seen by the last produce", c.produced(req).LogStartOffset, 3)
}

func TestProduceFindsAPartitionThatAnotherBrokerJustAdded(t *testing.T) {
	b := start(t)
	topic, c := b.topic("t", 1), b.dial()
	c.mustProduce(topic, records(1))
	must(t, b.plane.Topics.Grow(t.Context(), topic.ID, 2, false))
	req := produceRequest(9, topic, records(1))
	req.Topics[0].Partitions[0].Partition = 1
	wantCode(t, c.produce(req).ErrorCode, nil)
}

func TestProduceSeesASettingAsSoonAsItIsAcknowledged(t *testing.T) {
	b := start(t)
	topic, c := b.topic("t", 1), b.dial()
	c.mustProduce(topic, records(1))
	wantCode(t, c.set(topicResource("t"), "message.timestamp.type", "LogAppendTime").ErrorCode, nil)
	if got := c.produce(produceRequest(9, topic, records(1))); got.LogAppendTime <= 0 {
		t.Errorf("got the append time %d, want a real one", got.LogAppendTime)
	}
}

func TestInitProducerID(t *testing.T) {
	atBothEnds(t, initProducerIDAPI(), func(t *testing.T, version int16) {
		b := start(t)
		c, req := b.dial(), &kmsg.InitProducerIDRequest{Version: version}
		one, two := call[*kmsg.InitProducerIDResponse](c, req), call[*kmsg.InitProducerIDResponse](c, req)
		if one.ProducerID < 0 || two.ProducerID < 0 || one.ProducerID == two.ProducerID || one.ProducerEpoch != 0 {
			t.Errorf("got %+v and %+v, want two ids at epoch 0", one, two)
		}
		req.TransactionalID = new("tx")
		wantCode(t, call[*kmsg.InitProducerIDResponse](c, req).ErrorCode, kerr.InvalidTransactionTimeout)
		equal(t, "warnings", len(b.logs.Find(slog.LevelWarn, "refused a transactional producer")), 1)
	})
}

func TestStockClientReadsBackWhatItWroteInEachCodec(t *testing.T) {
	b := start(t)
	for i, codec := range []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	} {
		topic := meta.Topic{Name: fmt.Sprint("codec-", i)}
		cl, err := kgo.NewClient(kgo.SeedBrokers(b.address), kgo.AllowAutoTopicCreation(),
			kgo.DefaultProduceTopic(topic.Name), kgo.ProducerBatchCompression(codec))
		must(t, err)
		t.Cleanup(cl.Close)
		ctx, cancel := context.WithTimeout(t.Context(), hangGuard)
		t.Cleanup(cancel)

		value := bytes.Repeat([]byte(topic.Name), 1000)
		must(t, cl.ProduceSync(ctx, kgo.SliceRecord(value)).FirstErr())
		cl.AddConsumeTopics(topic.Name)
		fetches := cl.PollFetches(ctx)
		must(t, fetches.Err())
		got := fetches.Records()[0]
		equal(t, "value", string(got.Value), string(value))
		equal(t, "codec", got.Attrs.CompressionType(), uint8(i))
		equal(t, "leader epoch", got.LeaderEpoch, testEpoch)
	}
}
