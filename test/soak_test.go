package test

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
)

var soakFor = flag.Duration("soak", 0, "how long to run the soak test; at least 15m, as the first third is its warm-up")

// TestSoak writes at a steady rate to topics with steady retention, while
// producers, groups and topics come and go. Nothing may go on growing.
func TestSoak(t *testing.T) {
	if *soakFor == 0 {
		t.Skip("make soak runs this")
	}
	onEachStack(t, func(t *testing.T, s *stack) {
		b := s.start("--flush-interval=50ms", "--retention-interval=5s", "--cleaner-grace=10s", "--cache-size=16MiB",
			"--producer-expiry=1m", "--offsets-expiry=1m")
		ctx, stop := context.WithCancel(t.Context())
		var load sync.WaitGroup
		defer load.Wait()
		defer stop()
		startSteadyLoad(ctx, b, &load)

		index := s.rawIndex()
		gauges := []struct {
			name string
			read func() float64
		}{
			{"resident MB", b.residentMB},
			{"goroutines", func() float64 { return b.metric("go_goroutines") }},
			{"database MB", func() float64 { return index.bytes() / 1e6 }},
			{"dedupe ids", func() float64 { return b.metric(`ebb_sweeper_estimated_rows{table="dedupe_ids"}`) }},
			{"objects", func() float64 { return float64(len(s.keys())) }},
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

func startSteadyLoad(ctx context.Context, b *broker, load *sync.WaitGroup) {
	admin, on := b.admin(), new("true")
	create := func(topic string) {
		_, err := admin.CreateTopic(guarded(b.t), 8, -1, map[string]*string{
			"retention.ms": new("30000"), "dedupe.enable": on, "dedupe.retention": new("2m"), "delay.enable": on,
		}, topic)
		must(b.t, err)
	}
	create("steady")

	// Each round has a new producer, a new group and a new topic.
	load.Go(func() {
		value := []byte(strings.Repeat("tide ", 200))
		for round := 0; ctx.Err() == nil; round++ {
			passing := fmt.Sprint("passing-", round)
			create(passing)
			client, err := kgo.NewClient(kgo.SeedBrokers(b.kafka), kgo.ProducerBatchCompression(kgo.NoCompression()),
				kgo.ConsumerGroup(passing), kgo.ConsumeTopics("steady", passing), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()))
			must(b.t, err)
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
				client.Produce(b.t.Context(), record, func(_ *kgo.Record, err error) {
					if err != nil {
						b.t.Error(err)
					}
				})
			}
			pace.Stop()
			must(b.t, client.Flush(guarded(b.t)))
			client.Close()
			_, err = admin.DeleteTopic(guarded(b.t), passing)
			must(b.t, err)
		}
	})
}

// bytes is the size of the tables and their indexes. SQLite's free pages are left
// out, as its file never shrinks from its largest size.
func (r rawIndex) bytes() float64 {
	query := `SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size`
	if r.Postgres() {
		query = `SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables`
	}
	var size int64
	must(r.stack.t, r.Once(r.stack.t.Context(), sqldb.Read, func(tx *sqldb.Tx) { tx.Queue(sqldb.SQL(query)).Into(&size) }))
	return float64(size)
}
