package differential

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// compactedTopicEdges has what a compacted topic refuses. Nothing is compacted meanwhile.
func compactedTopicEdges(s *scenario) {
	withKeys := func(keys ...[]byte) kmsg.RecordBatch {
		records := make([]kmsg.Record, len(keys))
		for i, key := range keys {
			records[i].Key = key
		}
		return withTime(batchtest.Of(records...), s.baseTime())
	}
	s.send(alterConfigs(resource{topicResource, s.createTopic("lags", 1)}, "min.compaction.lag.ms=6", "max.compaction.lag.ms=5"))
	for i, policy := range []string{"compact", "compact,delete"} {
		topic := s.createTopic(fmt.Sprint("compacted", i), 1, "cleanup.policy="+policy)
		for _, b := range []kmsg.RecordBatch{withKeys([]byte("k"), []byte{}), withKeys(nil), withKeys([]byte("k"), nil, nil)} {
			s.atEachVersion(s.produceRequest(topic, 0, batchtest.Encode(b)))
		}
		s.atEachVersion(deleteRecords(topic, 0, 0), deleteRecords(topic, 0, 1), deleteRecords(topic, 0, 1000), deleteRecords(topic, 0, -1))
	}
}

const (
	tableTopic = "table"
	tableKeys  = 200
	tableRound = 1000 // records
)

// Which replaced records are still there is up to each broker's timing. What a reader makes of them is not.
func TestCompatAReaderOfACompactedTopicEndsWithKafkasTable(t *testing.T) {
	onlyInCompat(t)
	kafka := testenv.Kafka(t, kafkaJars(t), "log.cleaner.backoff.ms=50", "log.initial.task.delay.ms=0")
	ebb := newStack(t).Start("--merge-delay=200ms").Kafka
	began := time.Now()
	for _, addr := range []string{kafka, ebb} {
		_, err := kadm.NewClient(connect(t, addr)).CreateTopic(t.Context(), 1, 1, map[string]*string{
			"cleanup.policy": new("compact"), "min.cleanable.dirty.ratio": new("0"), "delete.retention.ms": new("0"), "segment.ms": new("1"),
		}, tableTopic)
		harness.Must(t, err)
	}
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for round, codec := range codecs {
		var tables [2]map[string]string
		for i, addr := range []string{kafka, ebb} {
			end := writeRound(t, connect(t, addr, kgo.ProducerBatchCompression(codec)), round, began)
			testenv.Eventually(t, "compaction at "+addr, func() bool {
				var read int
				tables[i], read = readTable(t, addr, end)
				return read <= tableKeys+1
			})
		}
		if len(tables[0]) < tableKeys/2 || !maps.Equal(tables[0], tables[1]) {
			t.Fatalf("after round %d Kafka's table is\n%v\nand Ebb's is\n%v", round, tables[0], tables[1])
		}
	}
}

func connect(t *testing.T, addr string, options ...kgo.Opt) *kgo.Client {
	return harness.NewClient(t, append(options, kgo.SeedBrokers(addr), kgo.DefaultProduceTopic(tableTopic))...)
}

// writeRound writes the same records for the same round, and returns the log's end. The last is a
// second later, which begins a segment in Kafka: it compacts only those before.
func writeRound(t *testing.T, client *kgo.Client, round int, began time.Time) (end int64) {
	random, at := rand.New(rand.NewPCG(*seedFlag, uint64(round))), began.Add(time.Duration(2*round-60)*time.Second)
	records := make([]*kgo.Record, tableRound)
	for i := range records {
		records[i] = &kgo.Record{
			Key: fmt.Append(nil, random.IntN(tableKeys)), Timestamp: at.Add(-time.Duration(random.IntN(1000)) * time.Millisecond),
			Headers: []kgo.RecordHeader{{Key: "place", Value: fmt.Append(nil, round, i)}},
		}
		if random.IntN(5) > 0 {
			records[i].Value = fmt.Append([]byte{}, random.Int64())[:random.IntN(8)]
		}
	}
	harness.Must(t, client.ProduceSync(t.Context(), records...).FirstErr())
	last, err := client.ProduceSync(t.Context(), &kgo.Record{Key: []byte("0"), Value: []byte("last"), Timestamp: at.Add(time.Second)}).First()
	harness.Must(t, err)
	return last.Offset + 1
}

// readTable describes the last record of each key that is not deleted, and counts all that it has read.
func readTable(t *testing.T, addr string, end int64) (table map[string]string, read int) {
	client := connect(t, addr, kgo.ConsumeTopics(tableTopic))
	defer client.Close()
	table = map[string]string{}
	for next := int64(0); next < end; {
		fetches := client.PollFetches(t.Context())
		harness.Must(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			next, read = r.Offset+1, read+1
			table[string(r.Key)] = fmt.Sprintf("%q at %d, %d, %q", r.Value, r.Offset, r.Timestamp.UnixMilli(), r.Headers)
			if r.Value == nil {
				delete(table, string(r.Key))
			}
		}
	}
	return table, read
}
