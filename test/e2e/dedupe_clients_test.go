package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/test/harness"
)

// dedupedLog is what each partition of "orders" should hold. There is one
// partition for each codec.
type dedupedLog struct {
	sent []time.Time // the timestamps of all records, which rise
	kept []keptRecord
}

type keptRecord struct {
	id   rune
	time time.Time
}

func (k keptRecord) value() string { return strings.Repeat(string(k.id), 200) }

// insideRebuiltBatch is the offset of g.
const insideRebuiltBatch = 6

// writeWithDuplicates leaves duplicates at the start, in the middle and at the end
// of batches, and batches of nothing else in the middle and at the end of the log.
func writeWithDuplicates(t *testing.T, b *harness.Broker) (log dedupedLog) {
	b.CreateTopic("orders", int32(len(harness.Codecs)))
	b.RunConfig("set --topic orders dedupe.enable=true")
	start := time.Now().Truncate(time.Second)
	for partition, codec := range harness.Codecs {
		log = dedupedLog{}
		producer := b.ManualPartitionClient(kgo.ManualFlushing(), kgo.ProducerBatchCompression(codec.Franz))
		for _, ids := range []string{"abc", "cab", "dde", "afbggcha", "hh", "abc"} {
			var batch []*kgo.Record
			for _, id := range ids {
				k := keptRecord{id, start.Add(time.Duration(len(log.sent)) * time.Second)}
				if log.sent = append(log.sent, k.time); !slices.ContainsFunc(log.kept, func(old keptRecord) bool { return old.id == id }) {
					log.kept = append(log.kept, k)
				}
				record := harness.RecordWithID("orders", codec.Name+string(id))
				record.Partition, record.Value, record.Timestamp = int32(partition), []byte(k.value()), k.time
				batch = append(batch, record)
			}
			harness.Must(t, flushAsOneBatch(t, producer, batch...))
		}
	}
	wantDropped(b, len(harness.Codecs)*(len(log.sent)-len(log.kept)))
	return log
}

func deliveryLine(partition int32, offset int64, at time.Time, value string) string {
	return fmt.Sprintf("%d %d %d %s\n", partition, offset, at.UnixMilli(), value)
}

// dedupeReaders read at least n records of "orders" in a group, and commit them.
var dedupeReaders = map[string]func(t *testing.T, b *harness.Broker, group string, n int) []string{
	"franz-go": func(t *testing.T, b *harness.Broker, group string, n int) (lines []string) {
		client, ctx := b.Client(kgo.ConsumerGroup(group), kgo.ConsumeTopics("orders"), kgo.FetchMaxWait(100*time.Millisecond)), harness.Context(t)
		defer client.Close()
		for len(lines) < n {
			fetches := client.PollFetches(ctx)
			harness.Must(t, fetches.Err())
			for _, r := range fetches.Records() {
				harness.WantEqual(t, "codec", int32(r.Attrs.CompressionType()), r.Partition)
				lines = append(lines, deliveryLine(r.Partition, r.Offset, r.Timestamp, string(r.Value)))
			}
		}
		harness.Must(t, client.CommitUncommittedOffsets(ctx))
		return lines
	},
	"sarama": func(t *testing.T, b *harness.Broker, group string, n int) (lines []string) {
		config := sarama.NewConfig()
		config.Consumer.MaxWaitTime = 100 * time.Millisecond
		consumer, err := sarama.NewConsumerGroup([]string{b.Kafka}, group, config)
		harness.Must(t, err)
		ctx, cancel := context.WithCancel(harness.Context(t))
		defer cancel()
		delivered := saramaDeliveries{lines: make(chan string)}
		go func() {
			defer close(delivered.lines)
			err = consumer.Consume(ctx, []string{"orders"}, delivered)
		}()
		for line := range delivered.lines {
			if lines = append(lines, line); len(lines) == n {
				cancel()
			}
		}
		harness.Must(t, errors.Join(err, consumer.Close()))
		return lines
	},
	"kcat": func(t *testing.T, b *harness.Broker, group string, _ int) []string {
		out := b.Kcat("-X", "check.crcs=true", "-X", "fetch.wait.max.ms=100", "-f", `%p %o %T %s\n`, "-e", "-G", group, "orders").Succeeds(t)
		return slices.Collect(strings.Lines(out))
	},
}

type saramaDeliveries struct {
	saramaHandler
	lines chan string
}

func (h saramaDeliveries) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		session.MarkMessage(m, "")
		h.lines <- deliveryLine(m.Partition, m.Offset, m.Timestamp, string(m.Value))
	}
	return nil
}

func (log dedupedLog) wantReadToTheEnd(t *testing.T, b *harness.Broker, client string, from int) {
	t.Helper()
	var (
		want   []string
		starts kadm.Offsets
	)
	for partition := range int32(len(harness.Codecs)) {
		starts.AddOffset("orders", partition, int64(from), -1)
		for i, k := range log.kept[from:] {
			want = append(want, deliveryLine(partition, int64(from+i), k.time, k.value()))
		}
	}
	admin := b.Admin()
	defer admin.Close()
	harness.Must(t, admin.CommitAllOffsets(harness.Context(t), client, starts))

	got := dedupeReaders[client](t, b, client, len(want))
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("%s read from %d:\n%.30q\nwant:\n%.30q", client, from, got, want)
	}
	lags, err := admin.Lag(harness.Context(t), client)
	harness.Must(t, errors.Join(err, lags.Error()))
	var byPartition []int64
	for _, lag := range lags[client].Lag.Sorted() {
		byPartition = append(byPartition, lag.Lag)
	}
	harness.WantEqual(t, "lag of "+client, fmt.Sprint(byPartition), fmt.Sprint(make([]int64, len(harness.Codecs))))
}

func (log dedupedLog) wantFoundByTime(t *testing.T, b *harness.Broker) {
	t.Helper()
	admin := b.Admin()
	check := func(what string, want int, found kadm.ListedOffsets, err error) {
		t.Helper()
		harness.Must(t, errors.Join(err, found.Error()))
		for partition, codec := range harness.Codecs {
			harness.WantEqual(t, what+" with "+codec.Name, int(found["orders"][int32(partition)].Offset), want)
		}
	}
	for i, at := range log.sent {
		want, _ := slices.BinarySearchFunc(log.kept, at, func(k keptRecord, at time.Time) int { return k.time.Compare(at) })
		found, err := admin.ListOffsetsAfterMilli(harness.Context(t), at.UnixMilli(), "orders")
		check(fmt.Sprint("offset at the time of record ", i), want, found, err)
	}
	found, err := admin.ListMaxTimestampOffsets(harness.Context(t), "orders")
	check("offset of the latest timestamp", len(log.kept)-1, found, err)
}

func TestStockClientsReadADeduplicatedTopicToItsEnd(t *testing.T) {
	metrics.UseNilMetrics = true // sarama's first meter would start a goroutine that never ends
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		const noWait = "--group-initial-delay=0"
		b := s.Start(noWait)
		log := writeWithDuplicates(t, b)
		for client := range dedupeReaders {
			log.wantReadToTheEnd(t, b, client, 0)
		}
		log.wantFoundByTime(t, b)

		emptyCache := func() {
			b.Stop()
			b = s.Start(noWait)
		}
		for client := range dedupeReaders {
			emptyCache()
			log.wantReadToTheEnd(t, b, client, insideRebuiltBatch)
			log.wantReadToTheEnd(t, b, client, 0)
		}
		emptyCache()
		log.wantFoundByTime(t, b)
		b.Stop()
	})
}
