package bench

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

const (
	compactedRecords = 10_000_000
	compactorSeconds = `ebb_job_cycle_duration_seconds_sum{name="compactor"}`
	compactorWritten = `ebb_compactor_bytes_total{operation="written"}`
)

// writeKeys writes records of 100 bytes, uncompressed, to the topic "table". Each has one of so
// many keys at random.
func writeKeys(b *testing.B, addr string, records, keys int) {
	client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.DefaultProduceTopic("table"),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(200_000), kgo.ProducerLinger(20*time.Millisecond))
	harness.Must(b, err)
	defer client.Close()
	random, value, outcome := rand.New(rand.NewPCG(1, 1)), make([]byte, 88), kgo.AbortingFirstErrPromise(client)
	for range records {
		client.Produce(b.Context(), &kgo.Record{Key: fmt.Appendf(nil, "key-%08d", random.IntN(keys)), Value: value}, outcome.Promise())
	}
	harness.Must(b, outcome.Err())
}

// compactWithEbb returns the seconds of the compactor's cycles, and its peak memory by --merge-memory.
func compactWithEbb(b *testing.B, records, keys int) (seconds, memory float64) {
	s := durableStack(b)
	broker := s.Start("--jobs=none")
	broker.CreateTopicWith("table", 1, "cleanup.policy=compact")
	writeKeys(b, broker.Kafka, records, keys)
	broker.Stop()
	vacuumAndCheckpoint(s)

	broker = s.Start("--merge-delay=1s", "--jobs=retention,compactor")
	idle := broker.ResidentMB()
	awaitNone(s, time.Duration(records)*50*time.Microsecond, `SELECT 1 FROM logs
		WHERE compacted_to < end_offset OR NOT EXISTS (SELECT 1 FROM compactions WHERE log_id = id AND due_at > now_ms())`)
	cycles := `ebb_job_cycle_duration_seconds_count{name="compactor"}`
	broker.AwaitMetric(cycles, broker.Metric(cycles)+1) // the last may still be running
	defer broker.Stop()
	return broker.Metric(compactorSeconds), mergeMemoryShare(broker, idle)
}

// compactWithKafka returns the seconds from the change of policy until the partition has about
// its final size.
func compactWithKafka(b *testing.B, jars string, records, keys int) float64 {
	addr := startKafka(b, jars, "log.cleaner.backoff.ms=10", "log.initial.task.delay.ms=0").Addr
	client, err := kgo.NewClient(kgo.SeedBrokers(addr))
	harness.Must(b, err)
	defer client.Close()
	admin := kadm.NewClient(client)
	set := func(key, value string) {
		answers, err := admin.AlterTopicConfigs(b.Context(), []kadm.AlterConfig{{Name: key, Value: &value}}, "table")
		harness.Must(b, err)
		harness.Must(b, answers[0].Err)
	}
	size := func() (bytes int64) {
		dirs, err := admin.DescribeBrokerLogDirs(b.Context(), 1, kadm.TopicsSet{"table": {0: {}}})
		harness.Must(b, err)
		return dirs.Size()
	}
	_, err = admin.CreateTopic(b.Context(), 1, 1, nil, "table")
	harness.Must(b, err)
	writeKeys(b, addr, records, keys)
	// Kafka leaves its last segment alone, so another has to begin.
	set("segment.ms", "1")
	for range 20 {
		time.Sleep(50 * time.Millisecond)
		writeKeys(b, addr, 1, 1)
	}

	full, began := size(), time.Now()
	set("cleanup.policy", "compact")
	testenv.EventuallyAfter(b, time.Duration(records)*50*time.Microsecond, "Kafka's cleaner", func() bool {
		return float64(size()) < 1.15*float64(full)*float64(keys)/float64(records)
	})
	return time.Since(began).Seconds()
}

// BenchmarkAimCompactionSpeed compacts ten records for each key, in one partition. Kafka takes
// part if `make compat` has installed it.
func BenchmarkAimCompactionSpeed(b *testing.B) {
	records, measured := compactedRecords**benchScale, samples{}
	for b.Loop() {
		seconds, memory := compactWithEbb(b, records, records/10)
		measured.add("records/s", float64(records)/seconds)
		measured.add("memory/limit", memory)
		if jars, installed := kafkaJars(); installed {
			measured.add("ebb/kafka-speed", compactWithKafka(b, jars, records, records/10)/seconds)
		}
	}
	measured.report(b)
}

// BenchmarkAimCompactionOfManyKeys has ten times the keys, which don't fit in memory together.
func BenchmarkAimCompactionOfManyKeys(b *testing.B) {
	records, measured := compactedRecords**benchScale, samples{}
	for b.Loop() {
		seconds, memory := compactWithEbb(b, 2*records, records)
		measured.add("records/s", float64(2*records)/seconds)
		measured.add("memory/limit", memory)
	}
	measured.report(b)
}

// BenchmarkAimCompactionOfASmallTail adds 0.1% to a clean log, twenty times, with the default dirty ratio.
func BenchmarkAimCompactionOfASmallTail(b *testing.B) {
	const records, rounds = 1_000_000, 20
	measured := samples{}
	for b.Loop() {
		s := durableStack(b)
		broker := s.Start("--jobs=none")
		broker.CreateTopicWith("table", 1, "cleanup.policy=compact")
		writeKeys(b, broker.Kafka, records, 100*records)
		broker.Stop()
		broker = s.Start("--merge-delay=100ms")
		const due = `SELECT 1 FROM logs WHERE due_at <= now_ms() OR NOT EXISTS (SELECT 1 FROM compactions WHERE log_id = id AND due_at > now_ms() + 1000)`
		awaitNone(s, time.Minute, due)
		before := broker.Metric(compactorWritten)
		for range rounds {
			writeKeys(b, broker.Kafka, records/1000, 100*records)
			awaitNone(s, time.Minute, due)
		}
		measured.add("MB-first-pass", before/1e6)
		measured.add("B-written-again", broker.Metric(compactorWritten)-before)
		broker.Stop()
	}
	measured.report(b)
}
