package compat

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/test/harness"
)

// churn is the number of records in the long gap. Without a codec they fill more than an extent.
const churn = 2500

// gappedBatches has the keys of each batch of a partition. A capital is the tombstone of its letter.
// Only the last record of a key stays, which leaves x and y as filling.
var gappedBatches = slices.Concat(
	[]string{
		"xyd",     // 0-2: the log begins with a gap
		"xaybxcy", // 3-9: loses its first, its last and some between
		"xy",      // 10-11: goes whole
		"Dxx",     // 12-14: only a tombstone stays
	},
	slices.Repeat([]string{strings.Repeat("x", churn/5)}, 5),
	[]string{"ef", "xgy", "xY"}, // one that loses nothing, and a tombstone at the log's end
)

// fromTheStart is in place of a committed offset.
const fromTheStart = -1

// gappedStarts are the offsets that a group resumes from.
var gappedStarts = []int64{
	fromTheStart,
	1,            // in the gap at the start
	5,            // between two survivors of a batch
	9,            // just after the last survivor of a batch
	11,           // in a batch that is gone
	13,           // just after a tombstone, where the long gap begins
	15 + churn/2, // in the long gap
	19 + churn,   // in the last gap
}

// writeGappedTopic leaves a compacted partition of "orders" for each codec and start, and commits those
// starts for the group "orders". It returns the lines that the verb consume should then print.
func writeGappedTopic(t *testing.T, b *harness.Broker, codecs []string) (want []string) {
	b.CreateTopicWith("orders", int32(len(codecs)*len(gappedStarts)), "cleanup.policy=compact")
	var (
		keys   = strings.ToLower(strings.Join(gappedBatches, ""))
		starts kadm.Offsets
	)
	for i, codec := range codecs {
		first := int32(i * len(gappedStarts))
		for _, r := range writeGappedPartitions(t, b, codec, first) {
			start := gappedStarts[r.Partition-first]
			if r.Offset >= start && int(r.Offset) == strings.LastIndex(keys, string(r.Key)) {
				want = append(want, consumedLine(r.Partition, r.Offset, r.Value, r.Key))
			}
			if r.Offset == start {
				starts.AddOffset("orders", r.Partition, start, -1)
			}
		}
	}
	harness.Must(t, b.Admin().CommitAllOffsets(harness.Context(t), "orders", starts))
	for _, r := range awaitCompacted(b, "orders") {
		// A tombstone alone is too short to be worth compressing.
		if r.Value != nil {
			harness.WantEqual(t, "codec", harness.Codecs[r.Attrs.CompressionType()].Name, codecs[int(r.Partition)/len(gappedStarts)])
		}
	}
	return want
}

// writeGappedPartitions writes gappedBatches to a partition for each start.
func writeGappedPartitions(t *testing.T, b *harness.Broker, codec string, first int32) (records []*kgo.Record) {
	producer := b.ManualPartitionClient(kgo.DefaultProduceTopic("orders"), kgo.ManualFlushing(),
		kgo.ProducerBatchCompression(harness.Codecs[slices.Index(everyCodec, codec)].Franz))
	for _, keys := range gappedBatches {
		var results kgo.FirstErrPromise
		for partition := range int32(len(gappedStarts)) {
			for letter := range strings.SplitSeq(keys, "") {
				key := []byte(strings.ToLower(letter))
				r := &kgo.Record{Partition: first + partition, Key: key, Headers: []kgo.RecordHeader{{Key: "key", Value: key}}}
				if letter == string(key) {
					r.Value = fmt.Append(nil, len(records), foreignPadding)
				}
				records = append(records, r)
				producer.Produce(t.Context(), r, results.Promise())
			}
		}
		harness.Must(t, errors.Join(producer.Flush(harness.Context(t)), results.Err()))
	}
	return records
}

// consumedLine is what the verb consume prints. It prints no key, so a header repeats that.
func consumedLine(partition int32, offset int64, value, key []byte) string {
	if value == nil {
		value = []byte("null")
	}
	return fmt.Sprintf("%d %d %s key=%s", partition, offset, value, key)
}

func TestCompatACompactedTopicIsReadFromItsStartAndFromGaps(t *testing.T) {
	withEachForeignClient(t, func(t *testing.T, c foreignClient) {
		b := startCompacting(harness.EmbeddedStack(t))
		c.forTopic(t, b, "orders", b.Admin()).wantToRead(writeGappedTopic(t, b, c.codecs))
		b.Stop()
	})
}

// Its clients need no installing, so it runs in 'make test' too.
func TestCompatACompactedTopicIsReadByTheGoClientsAndKcat(t *testing.T) {
	t.Parallel()
	readers := map[string]func(b *harness.Broker, n int) []string{"franz-go": readWithFranzGo, "sarama": readWithSarama, "kcat": readWithKcat}
	for name, read := range readers {
		t.Run(name, func(t *testing.T) {
			b := startCompacting(harness.EmbeddedStack(t))
			want := writeGappedTopic(t, b, everyCodec)
			wantByPartition(t, read(b, len(want)), want)
			b.Stop()
		})
	}
}

func readWithFranzGo(b *harness.Broker, n int) (lines []string) {
	client := b.Client(kgo.ConsumerGroup("orders"), kgo.ConsumeTopics("orders"), kgo.FetchMaxWait(100*time.Millisecond))
	defer client.Close()
	for ctx := harness.Context(b.T); len(lines) < n; {
		fetches := client.PollFetches(ctx)
		harness.Must(b.T, fetches.Err())
		for _, r := range fetches.Records() {
			lines = append(lines, consumedLine(r.Partition, r.Offset, r.Value, r.Key))
		}
	}
	return lines
}

func readWithKcat(b *harness.Broker, _ int) []string {
	out := b.Kcat("-X", "check.crcs=true", "-X", "fetch.wait.max.ms=100", "-X", "auto.offset.reset=earliest",
		"-Z", "-f", `%p %o %s key=%k\n`, "-e", "-G", "orders", "orders").Succeeds(b.T)
	return strings.Split(strings.TrimSpace(strings.ReplaceAll(out, "NULL", "null")), "\n")
}

func readWithSarama(b *harness.Broker, n int) (lines []string) {
	config := sarama.NewConfig()
	config.Consumer.MaxWaitTime, config.Consumer.Offsets.Initial = 100*time.Millisecond, sarama.OffsetOldest
	group, err := sarama.NewConsumerGroup([]string{b.Kafka}, "orders", config)
	harness.Must(b.T, err)
	ctx, cancel := context.WithCancel(harness.Context(b.T))
	defer cancel()
	read := make(saramaLines)
	go func() {
		defer close(read)
		err = group.Consume(ctx, []string{"orders"}, read)
	}()
	for line := range read {
		if lines = append(lines, line); len(lines) == n {
			cancel()
		}
	}
	harness.Must(b.T, errors.Join(err, group.Close()))
	return lines
}

// saramaLines passes on a line for each record of a group's session.
type saramaLines chan string

func (saramaLines) Setup(sarama.ConsumerGroupSession) error { return nil }

func (saramaLines) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (lines saramaLines) ConsumeClaim(_ sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		lines <- consumedLine(m.Partition, m.Offset, m.Value, m.Key)
	}
	return nil
}
