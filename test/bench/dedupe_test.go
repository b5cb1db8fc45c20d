package bench

import (
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/test/harness"
)

// atEachFlushInterval gives bench a new stack that syncs its commits, with each
// default flush interval. The longer hides much, so S3 also runs with the shorter.
func atEachFlushInterval(b *testing.B, bench func(*testing.B, *harness.Stack)) {
	embedded := func(b *testing.B) *harness.Stack { return harness.EmbeddedStack(b) }
	for _, setup := range []struct {
		name, flush string
		create      func(*testing.B) *harness.Stack
	}{{"embedded", "5ms", embedded}, {"postgres", "250ms", durableStack}, {"postgres", "5ms", durableStack}} {
		b.Run(setup.name+"/flush="+setup.flush, func(b *testing.B) {
			s := setup.create(b)
			s.Flags = append(s.Flags, "--flush-interval="+setup.flush)
			bench(b, s)
			b.ReportMetric(0, "ns/op")
		})
	}
}

// withUnsweptTopic leaves the stack with one deduplicated topic, the sweeper paused
// and no broker running.
func withUnsweptTopic(s *harness.Stack) harness.RawDB {
	setUp := s.Start()
	setUp.CreateTopic("orders", 1)
	setUp.RunConfig("set --topic orders dedupe.enable=true dedupe.retention=1d")
	setUp.JobsCommand("pause", "sweeper").Succeeds(s.T)
	setUp.Stop()
	return s.OpenRawDB()
}

// BenchmarkProduceDuringSweep has a producer write to a deduplicated topic at a
// fixed rate: first with the sweeper paused, then while it deletes a million of that
// topic's ids on its usual schedule, and then with it paused again.
func BenchmarkProduceDuringSweep(b *testing.B) {
	const (
		expired = 1_000_000
		quiet   = 12 * time.Second
	)
	atEachFlushInterval(b, func(b *testing.B, s *harness.Stack) {
		index := withUnsweptTopic(s)
		var (
			baseline, sweeping []time.Duration
			took               time.Duration
		)
		longEnough := func(since time.Duration) bool { return since > quiet }
		for b.Loop() {
			addIDs(index, expired, time.Now())
			broker := s.Start()
			baseline = append(baseline, pacedLatencies(broker, longEnough)...)

			began := time.Now()
			broker.JobsCommand("resume", "sweeper").Succeeds(b)
			sweeping = append(sweeping, pacedLatencies(broker, func(time.Duration) bool { return idsSwept(index) })...)
			took += time.Since(began)

			broker.JobsCommand("pause", "sweeper").Succeeds(b)
			baseline = append(baseline, pacedLatencies(broker, longEnough)...)
			broker.Stop()
		}
		b.ReportMetric(p99Millis(baseline), "quiet-p99-ms")
		b.ReportMetric(p99Millis(sweeping), "sweep-p99-ms")
		b.ReportMetric(p99Millis(sweeping)/p99Millis(baseline), "sweep/quiet")
		b.ReportMetric(float64(b.N*expired)/took.Seconds(), "swept/s")
	})
}

func idsSwept(r harness.RawDB) bool {
	return queryInt(r, `
		SELECT count(*) FROM (
			SELECT 1 FROM dedupe_ids WHERE expires_at <> 9223372036854775807 AND expires_at <= now_ms() ORDER BY expires_at LIMIT 1) AS work`) == 0
}

// addIDs gives the only topic random ids, of which a hundred expire in each
// millisecond from a time on.
func addIDs(r harness.RawDB, n int, from time.Time) {
	const insert = `
		WITH RECURSIVE serial(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM serial WHERE n < $1)
		INSERT INTO dedupe_ids (expires_at, topic_id, hash) SELECT CAST($2 AS bigint) + n / 100, (SELECT id FROM topics), `
	if !r.Postgres() {
		r.Exec(insert+`randomblob(16) FROM serial`, n, from.UnixMilli())
		return
	}
	r.Exec(insert+`uuid_send(gen_random_uuid()) FROM serial`, n, from.UnixMilli())
	// What the load leaves to do would otherwise fall into a measurement.
	for _, statement := range []string{`VACUUM ANALYZE dedupe_ids`, `CHECKPOINT`} {
		_, err := r.Stack.PostgresConn().Exec(r.Stack.T.Context(), statement)
		harness.Must(r.Stack.T, err)
	}
}

// pacedLatencies writes 500 records a second until done. It waits for no answer
// before the next, so a stall counts for every record that it holds up.
func pacedLatencies(b *harness.Broker, done func(since time.Duration) bool) (latencies []time.Duration) {
	producer := b.ManualPartitionClient(kgo.ProducerLinger(0))
	defer producer.Close()
	harness.Must(b.T, producer.ProduceSync(harness.Context(b.T), harness.RecordWithID("orders", rand.Text())).FirstErr())

	var (
		sending sync.WaitGroup
		stop    = make(chan struct{})
		failed  error
	)
	sending.Go(func() {
		pace := time.NewTicker(2 * time.Millisecond)
		defer pace.Stop()
		for {
			select {
			case <-stop:
				return
			case sent := <-pace.C:
				sending.Add(1)
				// The client calls these one at a time.
				producer.Produce(b.T.Context(), harness.RecordWithID("orders", rand.Text()), func(_ *kgo.Record, err error) {
					defer sending.Done()
					latencies, failed = append(latencies, time.Since(sent)), errors.Join(failed, err)
				})
			}
		}
	})
	func() {
		defer close(stop)
		began := time.Now()
		for now := range time.Tick(200 * time.Millisecond) {
			if done(now.Sub(began)) {
				return
			}
		}
	}()
	sending.Wait()
	harness.Must(b.T, failed)
	return latencies
}

func p99Millis(latencies []time.Duration) float64 {
	slices.Sort(latencies)
	return latencies[len(latencies)*99/100].Seconds() * 1000
}

// BenchmarkDedupeThroughput writes the same load, records of 1 KiB with a random id
// each, to a topic with dedupe off and to one with it on.
func BenchmarkDedupeThroughput(b *testing.B) {
	const records = 200_000
	atEachFlushInterval(b, func(b *testing.B, s *harness.Stack) {
		broker := s.Start()
		broker.CreateTopic("off", 8)
		broker.CreateTopic("on", 8)
		broker.RunConfig("set --topic on dedupe.enable=true dedupe.retention=1d")
		producer := broker.Client(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(50_000))
		value := make([]byte, 1<<10)

		took := make(map[string]time.Duration)
		for b.Loop() {
			for _, topic := range []string{"off", "on", "on", "off"} {
				began, promise := time.Now(), kgo.AbortingFirstErrPromise(producer)
				for range records / 2 {
					record := harness.RecordWithID(topic, rand.Text())
					record.Value = value
					producer.Produce(b.Context(), record, promise.Promise())
				}
				harness.Must(b, promise.Err())
				took[topic] += time.Since(began)
			}
		}
		for topic, took := range took {
			harness.WantEqual(b, "records in "+topic, broker.SumOfEndOffsets(topic), b.N*records)
			b.ReportMetric(float64(b.N*records)/took.Seconds(), topic+"-records/s")
		}
		b.ReportMetric(took["off"].Seconds()/took["on"].Seconds(), "on/off")
		broker.Stop()
	})
}

// BenchmarkIDFlood writes new ids at full speed while the sweeper is an hour behind
// with a million. The table shrinks only if more go than come.
func BenchmarkIDFlood(b *testing.B) {
	const expired, added = 1_000_000, 200_000
	atEachFlushInterval(b, func(b *testing.B, s *harness.Stack) {
		index := withUnsweptTopic(s)
		const countIDs = `SELECT count(*) FROM dedupe_ids`
		measured := samples{}
		for b.Loop() {
			index.Exec(`DELETE FROM dedupe_ids`)
			addIDs(index, expired, time.Now().Add(-time.Hour))
			broker := s.Start()
			producer := broker.ManualPartitionClient(kgo.MaxBufferedRecords(50_000))
			broker.JobsCommand("resume", "sweeper").Succeeds(b)

			before := queryInt(index, countIDs)
			began, promise := time.Now(), kgo.AbortingFirstErrPromise(producer)
			for range added {
				producer.Produce(b.Context(), harness.RecordWithID("orders", rand.Text()), promise.Promise())
			}
			harness.Must(b, promise.Err())
			measured.add("added/s", added/time.Since(began).Seconds())
			measured.add("gone/added", float64(before+added-queryInt(index, countIDs))/added)

			producer.Close()
			broker.JobsCommand("pause", "sweeper").Succeeds(b)
			broker.Stop()
		}
		measured.report(b)
	})
}
