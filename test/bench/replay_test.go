package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/test/harness"
)

// timeReading returns the seconds that a new consumer takes for at least so many records.
func timeReading(b *testing.B, broker *harness.Broker, records int, options ...kgo.Opt) float64 {
	began := time.Now()
	consumer := newStream(b, broker.Kafka, options...)
	defer consumer.close()
	for records > 0 {
		fetches := consumer.client.PollFetches(harness.Context(b))
		harness.Must(b, fetches.Err())
		records -= fetches.NumRecords()
	}
	return time.Since(began).Seconds()
}

// BenchmarkAimReplayThin reads one of 100 partitions, which has a record in each object.
func BenchmarkAimReplayThin(b *testing.B) {
	objects, results := 5000**benchScale, samples{}
	s := loopbackStack(b)
	storeFlushes(s, topicLoad{"thin", 100, 100, "-1"}, objects)
	addLatency(b, s, realS3(), nearDatabase)
	for b.Loop() {
		broker := startWithDefaults(s)
		results.add("objects/s", float64(objects)/timeReading(b, broker, objects, fromStartOf("thin", 50)))
		results.add("GETs/object", broker.Metric(storeCalls("get"))/float64(objects))
		broker.Stop()
	}
	results.report(b)
}

// BenchmarkAimReplayMerged reads 16 partitions that the merger has rewritten. The same client reads as
// much from the cache of a broker that has room for it all. The large cache is twice the default.
func BenchmarkAimReplayMerged(b *testing.B) {
	const valueBytes = 32 << 10
	mib, results := 1024**benchScale, samples{}
	records, s := mib<<20/valueBytes, loopbackStack(b)
	storeFlushes(s, topicLoad{"merged", streamPartitions, valueBytes, "-1"}, records/streamPartitions)
	merging := s.Start("--merge-delay=1h")
	merging.JobsCommand("resume", "merger").Succeeds(b)
	awaitNone(s, time.Duration(mib)*time.Second/10, unmerged+` UNION ALL SELECT 1 FROM objects WHERE refs = 0 AND state <> 'requeued'`)
	merging.JobsCommand("pause", "merger").Succeeds(b)
	merging.Stop()
	addLatency(b, s, realS3(), nearDatabase)

	for b.Loop() {
		warm := s.Start(fmt.Sprintf("--cache-size=%dMiB", 3*mib))
		timeReading(b, warm, records, kgo.ConsumeTopics("merged"))
		cached := timeReading(b, warm, records, kgo.ConsumeTopics("merged"))
		warm.Stop()

		cold := startWithDefaults(s)
		results.addRates(mib, timeReading(b, cold, records, kgo.ConsumeTopics("merged")), "cache", cached)
		results.add("GETs/GiB", perGiB(cold.Metric(storeCalls("get")), mib))
		results.add("read/consumed", cold.Metric(`ebb_objectstore_bytes_total{operation="get"}`)/float64(mib<<20))
		results.add("broker-CPU-s/GiB", perGiB(cold.Metric("process_cpu_seconds_total"), mib))
		cold.Stop()

		large := s.Start("--cache-size=512MiB")
		results.add("large-cache-ebb/cache", cached/timeReading(b, large, records, kgo.ConsumeTopics("merged")))
		results.add("large-cache-GETs/GiB", perGiB(large.Metric(storeCalls("get")), mib))
		large.Stop()
	}
	results.report(b)
}

// BenchmarkAimBehindOnManyPartitions has a consumer ask for 1 MiB at a time of 5,000 partitions, each 128 objects deep.
func BenchmarkAimBehindOnManyPartitions(b *testing.B) {
	const records, rowsRead = 100_000, `SELECT idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'extents'`
	s, results := loopbackStack(b), samples{}
	storeFlushes(s, topicLoad{"wide", 5000, 100, "-1"}, 128**benchScale)
	addLatency(b, s, realS3(), nearDatabase)
	session := s.PostgresConn()
	for b.Loop() {
		before, broker := harness.QueryInt(b, session, rowsRead), startWithDefaults(s)
		results.add("records/s", records/timeReading(b, broker, records, kgo.ConsumeTopics("wide"), kgo.FetchMaxBytes(1<<20)))
		broker.Stop()
		time.Sleep(time.Second) // a session reports what it has read as it ends
		results.add("rows/record", float64(harness.QueryInt(b, session, rowsRead)-before)/records)
	}
	results.report(b)
}

// BenchmarkAimSearchByTime looks for times all over a shallow log and a deep one, in turn.
func BenchmarkAimSearchByTime(b *testing.B) {
	const searches = 50
	s, results := loopbackStack(b), samples{}
	plane, depths := openControlPlane(s), []int{10_000, 1_000_000 * *benchScale}
	var logs []meta.LogID
	for _, depth := range depths {
		logs = append(logs, flushes{topic: fmt.Sprint("depth-", depth), partitions: 1, objects: depth}.write(s).Logs[0])
	}
	timeSQL(s, `UPDATE extents SET max_time = last_offset, running_max_time = last_offset`)
	vacuumAndCheckpoint(s)
	for b.Loop() {
		var took [2][]time.Duration
		for n := range searches {
			for i, log := range logs {
				stamp, began := int64(depths[i]/searches*n*recordsPerExtent), time.Now()
				found, _, err := plane.Logs.ExtentAtTime(b.Context(), log, 0, stamp)
				took[i] = append(took[i], time.Since(began))
				harness.Must(b, err)
				harness.WantEqual(b, "the offset", found.FirstOffset, stamp)
			}
		}
		results.add("deep-ms", millis(median(took[1])))
		results.add("deep/shallow", median(took[1]).Seconds()/median(took[0]).Seconds())
	}
	results.report(b)
}
