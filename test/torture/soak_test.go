package torture

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/test/harness"
)

var soakFor = flag.Duration("soak", 0, "how long to run the soak test; at least 15m, as the first third is its warm-up")

// TestSoak writes at a steady rate to topics with steady retention, while
// producers, groups and topics come and go. Nothing may go on growing.
func TestSoak(t *testing.T) {
	if *soakFor == 0 {
		t.Skip("make soak runs this")
	}
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start("--flush-interval=50ms", "--retention-interval=5s", "--cleaner-grace=10s", "--cache-size=16MiB",
			"--producer-expiry=1m", "--offsets-expiry=1m")
		ctx, stop := context.WithCancel(t.Context())
		var load sync.WaitGroup
		defer load.Wait()
		defer stop()
		startSteadyLoad(ctx, b, &load)

		index := s.OpenRawDB()
		gauges := []struct {
			name string
			read func() float64
		}{
			{"resident MB", b.ResidentMB},
			{"goroutines", func() float64 { return b.Metric("go_goroutines") }},
			{"database MB", func() float64 { return databaseBytes(index) / 1e6 }},
			{"dedupe ids", func() float64 { return b.Metric(`ebb_sweeper_estimated_rows{table="dedupe_ids"}`) }},
			{"objects", func() float64 { return float64(len(s.Keys())) }},
		}
		const samples = 30 // in each third
		means := make([][3]float64, len(gauges))
		for sample := range 3 * samples {
			time.Sleep(*soakFor / (3 * samples))
			for i, gauge := range gauges {
				means[i][sample/samples] += gauge.read() / samples
			}
		}
		for i, gauge := range gauges {
			t.Logf("%-12s by thirds: %.1f", gauge.name, means[i])
			if means[i][2] > 1.1*means[i][1] {
				t.Errorf("%s grew by over a tenth from the second third to the last", gauge.name)
			}
		}
	})
}

func startSteadyLoad(ctx context.Context, b *harness.Broker, load *sync.WaitGroup) {
	admin, on := b.Admin(), new("true")
	create := func(topic string) {
		_, err := admin.CreateTopic(harness.Context(b.T), 8, -1, map[string]*string{
			"retention.ms": new("30000"), "dedupe.enable": on, "dedupe.retention": new("2m"), "delay.enable": on,
		}, topic)
		harness.Must(b.T, err)
	}
	create("steady")

	// Each round has a new producer, a new group and a new topic.
	load.Go(func() {
		value := []byte(strings.Repeat("tide ", 200))
		for round := 0; ctx.Err() == nil; round++ {
			passing := fmt.Sprint("passing-", round)
			create(passing)
			client, err := kgo.NewClient(kgo.SeedBrokers(b.Kafka), kgo.ProducerBatchCompression(kgo.NoCompression()),
				kgo.ConsumerGroup(passing), kgo.ConsumeTopics("steady", passing), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()))
			harness.Must(b.T, err)
			pace := time.NewTicker(50 * time.Millisecond)
			for i := range 5000 {
				record := &kgo.Record{Topic: "steady", Key: fmt.Append(nil, round, i), Value: value}
				record.Headers = []kgo.RecordHeader{{Key: "x-dedupe-id", Value: record.Key}}
				switch i % 25 {
				case 0:
					<-pace.C
					client.PollFetches(nil) //nolint:staticcheck // a nil context asks for what is buffered
					record.Topic = passing
				case 1:
					record.Headers = append(record.Headers, kgo.RecordHeader{Key: "x-delay", Value: []byte("5000")})
				}
				client.Produce(b.T.Context(), record, func(_ *kgo.Record, err error) {
					if err != nil {
						b.T.Error(err)
					}
				})
			}
			pace.Stop()
			harness.Must(b.T, client.Flush(harness.Context(b.T)))
			client.Close()
			_, err = admin.DeleteTopic(harness.Context(b.T), passing)
			harness.Must(b.T, err)
		}
	})
}

// databaseBytes is the size of the tables and their indexes. SQLite's free pages are left
// out, as its file never shrinks from its largest size.
func databaseBytes(r harness.RawDB) float64 {
	query := `SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size`
	if r.Postgres() {
		query = `SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables`
	}
	var size int64
	harness.Must(r.Stack.T, r.Once(r.Stack.T.Context(), sqldb.Read, func(tx *sqldb.Tx) { tx.Queue(sqldb.SQL(query)).Into(&size) }))
	return float64(size)
}
