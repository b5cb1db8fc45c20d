//go:build linux

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/test/harness"
)

// More of what docs/limits.md says that a broker may hold.
const (
	requestBudget  = (256 + 100) * mebibyte // and the one request that may overdraw
	decodingMemory = 400 * mebibyte         // of one request, until its entries are counted
	answerBudget   = 256 * mebibyte
)

func TestClientsThatStallInLargeFramesGiveWayToOthers(t *testing.T) {
	t.Parallel()
	connections := 24 * *connectionScale
	b := startCapped(t, produceBudget+connections*connectionCost)
	part := append(frameStart(100*mebibyte, kmsg.Produce, 8), make([]byte, 5*mebibyte)...)
	var (
		sending sync.WaitGroup
		conns   []rawConn
	)
	for range connections {
		c := dialRaw(b)
		conns = append(conns, c)
		sending.Go(func() { _, _ = c.Write(part) }) // the broker may hang up first
	}
	b.AwaitLogged(slog.LevelInfo, "stalled in a request while others wait for memory")
	wantOthersServed(b)
	for _, c := range conns {
		c.Close()
	}
	sending.Wait()
}

func fetchEverything(topic string, partitions ...int32) []byte {
	request := &kmsg.FetchRequest{Version: 4, MaxBytes: 1 << 30, Topics: []kmsg.FetchRequestTopic{{Topic: topic}}}
	for _, p := range partitions {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.FetchRequestTopicPartition{Partition: p, PartitionMaxBytes: 1 << 30})
	}
	return framed(request)
}

// startStalledConsumers ask for more than their sockets hold, and never read.
func startStalledConsumers(b *harness.Broker, n int, topic string) {
	b.T.Helper()
	for range n {
		c := dialRaw(b)
		harness.Must(b.T, c.SetReadBuffer(16<<10))
		_, err := c.Write(bytes.Repeat(fetchEverything(topic, 0), 8))
		harness.Must(b.T, err)
	}
}

func TestConsumersThatNeverReadAreCutOffAndStarveNobody(t *testing.T) {
	t.Parallel()
	connections := 60 * *connectionScale
	const size = 6 * mebibyte
	b := startCapped(t, answerBudget+2*size+connections*connectionCost) // one answer may overdraw
	_, err := b.Admin().CreateTopic(harness.Context(t), 1, -1, map[string]*string{"max.message.bytes": new("8000000")}, "orders")
	harness.Must(t, err)
	writer := &diskWriter{topic: "orders", size: size}
	for range 10 {
		harness.WantEqual(t, "refusal", writer.offer(b), "")
	}
	startStalledConsumers(b, connections, "orders")
	b.AwaitLogged(slog.LevelInfo, "does not read its answers while others wait for memory")
	wantOthersServed(b)
	writer.wantIntact(b)
}

// largeWindowZstd finds repeats that lie too far apart for the zstd that Ebb rebuilds with.
func largeWindowZstd(t *testing.T, batch kmsg.RecordBatch) []byte {
	encoder, err := zstd.NewWriter(nil, zstd.WithWindowSize(8*mebibyte), zstd.WithEncoderLevel(zstd.SpeedBetterCompression))
	harness.Must(t, err)
	defer encoder.Close()
	batch.Records, batch.Attributes = encoder.EncodeAll(batch.Records, nil), int16(kgo.CodecZstd)
	return batchtest.Encode(batch)
}

func TestFetchOfBatchesThatGrowWithoutTheirDuplicatesIsBounded(t *testing.T) {
	t.Parallel()
	const batches, records = 40, 12
	connections := 8 * *connectionScale
	b := startCapped(t, answerBudget+decoderMemory+connections*connectionCost)
	_, err := b.Admin().CreateTopic(harness.Context(t), 1, -1, map[string]*string{"dedupe.enable": new("true"), "max.message.bytes": new("8000000")}, "orders")
	harness.Must(t, err)
	value := randomBytes(5 * mebibyte / 4)
	duplicate := kmsg.Record{Headers: []kmsg.Header{{Key: "x-dedupe-id", Value: []byte("1")}}}
	batch := batchtest.Of(append(slices.Repeat([]kmsg.Record{{Value: value}}, records), duplicate, duplicate)...)
	frame, producer := produceFrame("orders", largeWindowZstd(t, batch)), dialRaw(b)
	for range batches {
		code, message, err := producer.produce(frame)
		if harness.Must(t, err); code != 0 {
			t.Fatal(message)
		}
	}
	onManyConns(b, connections, func(_ int, c rawConn) error {
		answer, err := c.exchange(fetchEverything("orders", 0))
		if err == nil && len(answer) < records*len(value) {
			err = fmt.Errorf("the answer has %d bytes, so no batch has grown", len(answer))
		}
		return err
	})
}

func TestRequestsWithVeryManyEntriesTakeTurnsOrAreRefused(t *testing.T) {
	t.Parallel()
	emptyNames := func(claimed, present int) []byte {
		frame := kbin.AppendArrayLen(frameStart(14+2*present, kmsg.Metadata, 1), claimed)
		return append(frame, make([]byte, 2*present)...)
	}
	unknownTopics := &kmsg.MetadataRequest{Version: 4}
	for i := range 50_000 {
		unknownTopics.Topics = append(unknownTopics.Topics, kmsg.MetadataRequestTopic{Topic: new(fmt.Sprint("no such topic ", i))})
	}
	requests := []struct {
		frame []byte
		want  error
	}{
		{emptyNames(2_000_000, 2_000_000), io.EOF},
		{emptyNames(4_000_000, 2_000_000), io.EOF},
		{emptyNames(60_000, 30_000), io.EOF},
		{emptyNames(200_000, 200_000), nil},
		{framed(unknownTopics), nil},
		{fetchEverything("orders", make([]int32, 199_999)...), nil},
	}
	connections := 4 * len(requests) * *connectionScale
	b := startCapped(t, requestBudget+decodingMemory+connections*connectionCost)
	b.Write("orders", slices.Repeat([]string{"an extent"}, 50)...)
	onManyConns(b, connections, func(i int, c rawConn) error {
		r := requests[i%len(requests)]
		if _, err := c.exchange(r.frame); !errors.Is(err, r.want) {
			return errors.Join(fmt.Errorf("request %d has the wrong outcome", i%len(requests)), err)
		}
		return nil
	})
}

func TestStockConsumerReadsATopicOfVeryManyPartitions(t *testing.T) {
	t.Parallel()
	partitions := int32(min(5000**connectionScale, 100_000))
	b := startCapped(t, requestBudget)
	b.CreateTopic("wide", partitions)
	producer := b.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	harness.Must(t, producer.ProduceSync(harness.Context(t), &kgo.Record{Topic: "wide", Partition: partitions - 1, Value: []byte("last")}).FirstErr())
	harness.WantEqual(t, "records", asLines(b.Read("wide", 1)), "last\n")
}
