package bench

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/test/harness"
)

// BenchmarkAimMergeMixedLifetimes keeps 1% of each flush for ever, and the rest for a minute.
func BenchmarkAimMergeMixedLifetimes(b *testing.B) {
	flushes, measured := 300**benchScale, samples{}
	for b.Loop() {
		s := durableStack(b)
		broker := s.Start("--merge-delay=5s")
		load := newFlusher(broker, topicLoad{"brief", 99, 10_000, "60000"}, topicLoad{"kept", 1, 10_000, "-1"})
		load.flush(flushes, 100*time.Millisecond)
		awaitNone(s, 2*time.Minute, `SELECT 1 FROM objects WHERE erase_by IS NOT NULL OR merge_tier = 0 AND merge_at IS NOT NULL OR refs = 0 AND state <> 'requeued'
			UNION ALL SELECT 1 FROM logs JOIN topics ON topics.id = topic_id WHERE name = 'brief' AND start_offset < end_offset`)

		produced := float64(flushes * load.bytes)
		measured.add("stored/live", bucketBytes(s)/(produced/100))
		measured.add("%-written-again", 100*broker.Metric(mergerWritten)/produced)
		broker.Stop()
	}
	measured.report(b)
}

// BenchmarkAimMergeThinPartitions writes to 1,000 partitions in each of 1,000 flushes, without the
// merger and with a delay of 100 flushes. PostgreSQL's autovacuum is scaled down like the delay.
func BenchmarkAimMergeThinPartitions(b *testing.B) {
	const interval, delay = 100 * time.Millisecond, 10 * time.Second
	flushes, measured := 1000**benchScale, samples{}
	run := func(flags ...string) (r struct{ rows, growth, p99, gets float64 }) {
		s := durableStack(b)
		timeSQL(s, `ALTER SYSTEM SET autovacuum_naptime = '2s'`)
		timeSQL(s, `SELECT pg_reload_conf()`)
		defer timeSQL(s, `SELECT pg_reload_conf()`)
		defer timeSQL(s, `ALTER SYSTEM RESET autovacuum_naptime`)
		broker, session := s.Start(append(flags, fmt.Sprint("--merge-delay=", delay))...), s.PostgresConn()
		const size = `SELECT pg_total_relation_size('extents') + pg_total_relation_size('manifests')`

		load := newFlusher(broker, thinLoad())
		latencies := load.flush(flushes/2, interval)
		halfway := harness.QueryInt(b, session, size)
		latencies = append(latencies, load.flush(flushes/2, interval)...)
		r.growth, r.p99 = float64(harness.QueryInt(b, session, size)-halfway)/float64(flushes/2), p99Millis(latencies)
		if len(flags) == 0 {
			awaitNone(s, 2*32*delay, `SELECT 1 FROM objects WHERE merge_tier < 2 AND merge_at IS NOT NULL AND refs > 0`)
		}
		r.rows = float64(harness.QueryInt(b, session, `SELECT count(*) FROM extents`))
		broker.Stop()
		r.gets = coldReplayGets(s, flushes)
		return r
	}
	for b.Loop() {
		off, on := run(mergerOff), run()
		measured.add("rows", on.rows)
		measured.add("rows-off/on", off.rows/on.rows)
		measured.add("off-B/flush", off.growth)
		measured.add("growth-on/off", on.growth/off.growth)
		measured.add("GETs", on.gets)
		measured.add("GETs-off/on", off.gets/on.gets)
		measured.add("off-p99-ms", off.p99)
		measured.add("p99-on/off", on.p99/off.p99)
	}
	measured.report(b)
}

// coldReplayGets counts the reads of a broker that has just started, for one thin partition.
func coldReplayGets(s *harness.Stack, records int) float64 {
	var gets atomic.Int64
	s.ProxyStore().BeforeEach(func(r *http.Request) bool {
		return r.Method == http.MethodGet && r.Header.Get("Range") != "" && path.Base(r.URL.Path) != s.MarkerKey
	}, func() { gets.Add(1) })
	broker := s.Start("--jobs=none")
	defer broker.Stop()
	consumer := broker.Client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"thin": {500: kgo.NewOffset().AtStart()}}))
	defer consumer.Close()
	for records > 0 {
		fetches := consumer.PollFetches(harness.Context(s.T))
		harness.Must(s.T, fetches.Err())
		records -= fetches.NumRecords()
	}
	return float64(gets.Load())
}

// BenchmarkAimMergeKeepsUp writes to the thin partitions as fast as commits go. The backlog is
// the most flushes that waited for their first merge, of which the delay accounts for its share.
func BenchmarkAimMergeKeepsUp(b *testing.B) {
	const delay, step = 3 * time.Second, 20
	flushes, measured := 2000**benchScale, samples{}
	for b.Loop() {
		s := durableStack(b)
		broker, index := s.Start(fmt.Sprint("--merge-delay=", delay)), s.OpenRawDB()
		load, began := newFlusher(broker, thinLoad()), time.Now()
		var backlog []int
		for range flushes / step {
			load.flush(step, 0)
			backlog = append(backlog, queryInt(index, `SELECT count(*) FROM objects WHERE merge_tier = 0 AND merge_at IS NOT NULL AND refs > 0`))
		}
		measured.add("extents/s", float64(flushes*thinLoad().partitions)/time.Since(began).Seconds())
		measured.add("backlog-first-half", float64(slices.Max(backlog[:len(backlog)/2])))
		measured.add("backlog-second-half", float64(slices.Max(backlog[len(backlog)/2:])))
		measured.add("lag-s", broker.Metric("ebb_merger_lag_seconds"))
		broker.Stop()
	}
	measured.report(b)
}

// BenchmarkAimMergeLeavesABusyTopic has one producer write as fast as it can.
func BenchmarkAimMergeLeavesABusyTopic(b *testing.B) {
	measured := samples{}
	for b.Loop() {
		s := durableStack(b)
		broker := s.Start("--merge-delay=1s", "--flush-interval=250ms")
		producer := newTopicStream(b, broker.Kafka)
		harness.Must(b, producer.produce(512**benchScale))
		producer.close()
		awaitNone(s, 0, `SELECT 1 FROM objects WHERE merge_tier = 0 AND merge_at IS NOT NULL`)
		measured.add("B-read", broker.Metric(`ebb_merger_bytes_total{operation="read"}`))
		measured.add("B-written-again", broker.Metric(mergerWritten))
		broker.Stop()
	}
	measured.report(b)
}

// unmerged selects what is left of a backlog.
const unmerged = `SELECT 1 FROM objects WHERE merge_tier = 0 AND merge_at <= now_ms() AND refs > 0`

// storeBacklog leaves so many MiB in extents of 32 KiB, with the merger paused.
func storeBacklog(s *harness.Stack, mib int) {
	storeFlushes(s, topicLoad{"backlog", 128, 32 << 10, "-1"}, mib/4)
}

func storeFlushes(s *harness.Stack, load topicLoad, flushes int) {
	broker := s.Start("--merge-delay=1ms")
	broker.JobsCommand("pause", "merger").Succeeds(s.T)
	broker.CreateTopic("orders", 1)
	newFlusher(broker, load).flush(flushes, 0)
	broker.Stop()
	vacuumAndCheckpoint(s)
	syscall.Sync() // or the store's writes would fall into a measurement
}

// BenchmarkAimMergeSpeed times the first merge of a backlog. The bare copy reads and writes as
// many bytes in whole objects, eight at once.
func BenchmarkAimMergeSpeed(b *testing.B) {
	mib, measured := 1024**benchScale, samples{}
	for b.Loop() {
		s, bare := durableStack(b), newBareBucket(b)
		storeBacklog(s, mib)
		harness.Must(b, bare.put(mib))
		baseline := timed(b, mib, bare.copy)

		broker := s.Start("--merge-delay=1h")
		idle := broker.ResidentMB()
		broker.JobsCommand("resume", "merger").Succeeds(b)
		awaitNone(s, time.Duration(mib)*time.Second/10, unmerged)
		broker.AwaitMetric(mergerCycles, broker.Metric(mergerCycles)+1) // the last may still be running
		share := broker.Metric(mergerWritten) / float64(mib<<20)        // a source that would join no other is left
		measured.addRates(mib, broker.Metric(mergerSeconds)/share, "bare", baseline)
		measured.add("%-merged", 100*share)
		measured.add("memory/limit", mergeMemoryShare(broker, idle))
		broker.Stop()
	}
	measured.report(b)
}

// BenchmarkAimMergeThinBacklog is the first merge of 600,000 thin extents, where the plan takes
// the memory and the index the time.
func BenchmarkAimMergeThinBacklog(b *testing.B) {
	flushes, measured := 600**benchScale, samples{}
	for b.Loop() {
		s := durableStack(b)
		storeFlushes(s, thinLoad(), flushes)
		broker := s.Start("--merge-delay=1h")
		idle := broker.ResidentMB()
		broker.JobsCommand("resume", "merger").Succeeds(b)
		awaitNone(s, time.Duration(flushes)*time.Second/10, unmerged)
		broker.AwaitMetric(mergerCycles, broker.Metric(mergerCycles)+1)
		measured.add("extents/s", float64(flushes*thinLoad().partitions)/broker.Metric(mergerSeconds))
		measured.add("memory/limit", mergeMemoryShare(broker, idle))
		broker.Stop()
	}
	measured.report(b)
}

// mergeMemoryShare is what a broker's peak has over its idle size, by the default --merge-memory.
func mergeMemoryShare(broker *harness.Broker, idleMB float64) float64 {
	return (memoryMB(broker.Process, "VmHWM") - idleMB) * 1e6 / (256 << 20)
}

// BenchmarkAimProduceDuringMerge has a producer write at a fixed rate: with the merger paused,
// beside a bare copy that takes the same cores and disk, and while the merger works through a backlog.
func BenchmarkAimProduceDuringMerge(b *testing.B) {
	mib := 512 * *benchScale
	for _, interval := range []string{"25ms", "250ms"} {
		b.Run("flush="+interval, func(b *testing.B) {
			measured := samples{}
			for b.Loop() {
				s, bare := durableStack(b), newBareBucket(b)
				harness.Must(b, bare.put(mib))
				storeBacklog(s, mib)
				broker, index := s.Start("--flush-interval="+interval, "--merge-delay=1h"), s.OpenRawDB()
				quiet := pacedLatencies(broker, func(since time.Duration) bool { return since > 8*time.Second })

				copied := make(chan error, 1)
				go func() { copied <- bare.copy(mib) }()
				copying := pacedLatencies(broker, func(time.Duration) bool { return len(copied) > 0 })
				harness.Must(b, <-copied)

				broker.JobsCommand("resume", "merger").Succeeds(b)
				merging := pacedLatencies(broker, func(time.Duration) bool { return queryInt(index, `SELECT count(*) FROM (`+unmerged+`) AS due`) == 0 })
				broker.Stop()
				measured.add("quiet-p99-ms", p99Millis(quiet))
				measured.add("copying/quiet", p99Millis(copying)/p99Millis(quiet))
				measured.add("merging/quiet", p99Millis(merging)/p99Millis(quiet))
			}
			measured.report(b)
		})
	}
}

// BenchmarkAimStopDuringMerge times the exit after SIGTERM, of an idle broker and of one that
// has begun on a backlog.
func BenchmarkAimStopDuringMerge(b *testing.B) {
	s, measured := durableStack(b), samples{}
	storeBacklog(s, 1024)
	stop := func(broker *harness.Broker) float64 {
		began := time.Now()
		broker.Stop()
		return millis(time.Since(began))
	}
	for b.Loop() {
		measured.add("idle-ms", stop(s.Start(mergerOff)))
		broker := s.Start("--merge-delay=1h")
		broker.JobsCommand("resume", "merger").Succeeds(b)
		broker.AwaitMetric(mergerWritten, 1)
		measured.add("merging-ms", stop(broker))
	}
	measured.report(b)
}

// BenchmarkAimErasure searches the bucket, at the time that the broker promises, for a record
// that has become unreadable in each way.
func BenchmarkAimErasure(b *testing.B) {
	measured := samples{}
	for b.Loop() {
		s := durableStack(b)
		broker := s.Start("--cleaner-grace=30s")
		broker.JobsCommand("pause", "merger").Succeeds(b)
		topics := broker.LoseSecrets("retention.erase.ms=10000")
		broker.JobsCommand("resume", "merger").Succeeds(b)
		promised := map[string]time.Time{}
		for _, topic := range topics {
			promised[topic] = harness.AnswerTo[adminapi.TopicErasure](broker, "/v1/explain/"+topic+"/erasure").GoneBy
		}
		early := time.Hour
		for left := topics; len(left) > 0; time.Sleep(100 * time.Millisecond) {
			searched := time.Now()
			left = s.StoredSecrets(left)
			for _, topic := range left {
				if early = min(early, promised[topic].Sub(searched)); early < 0 {
					b.Fatalf("the secret of %s is there after %v", topic, promised[topic])
				}
			}
		}
		measured.add("ways", float64(len(topics)))
		measured.add("s-to-spare", early.Seconds())
		broker.Stop()
	}
	measured.report(b)
}
