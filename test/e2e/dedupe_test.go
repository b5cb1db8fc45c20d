package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func TestTwoBrokersThatRaceDeliverEachIDOnce(t *testing.T) {
	t.Parallel()
	const ids, perRound = 100_000, 5000
	s := harness.SharedStack(t)
	brokers := []*harness.Broker{s.Start(), s.Start()}
	brokers[0].RunConfig("set --cluster dedupe.enable=true")
	partitions := partitionsLedBy("orders", brokers...)
	producers := []*kgo.Client{brokers[0].ManualPartitionClient(), brokers[1].ManualPartitionClient()}

	// Rounds keep the two level, and opposite orders invite a deadlock.
	for first := 0; first < ids; first += perRound {
		var race errgroup.Group
		for i, producer := range producers {
			records, ctx := make([]*kgo.Record, perRound), harness.Context(t)
			for n := range records {
				records[n] = harness.RecordWithID("orders", strconv.Itoa(first+n))
				records[n].Partition = partitions[i]
			}
			if i == 1 {
				slices.Reverse(records)
			}
			race.Go(func() error { return producer.ProduceSync(ctx, records...).FirstErr() })
		}
		harness.Must(t, race.Wait())
	}

	harness.WantEqual(t, "offsets taken", brokers[0].SumOfEndOffsets("orders"), ids)
	distinct := make(map[string]bool)
	for _, record := range brokers[1].Read("orders", ids) {
		distinct[string(record.Value)] = true
	}
	harness.WantEqual(t, "ids delivered", len(distinct), ids)
	harness.WantEqual(t, "duplicates", brokers[0].Metric(droppedDuplicates)+brokers[1].Metric(droppedDuplicates), ids)
	for _, b := range brokers {
		b.Stop()
	}
}

func TestARecordWithoutAnIDPassesUnlessOneIsRequired(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		b.CreateTopic("orders", 1)
		b.RunConfig("set --topic orders dedupe.enable=true dedupe.id.header=order")
		b.Write("orders", "a", "a")

		b.RunConfig("set --topic orders dedupe.require.id=true")
		b.Ebb("produce", "orders", "-H", "order=").WithInput("b\n").Fails(t, 1, "INVALID_RECORD")
		producer := b.ManualPartitionClient(kgo.ManualFlushing())
		good := &kgo.Record{Topic: "orders", Headers: []kgo.RecordHeader{{Key: "order", Value: []byte("1")}}}
		if err := flushAsOneBatch(t, producer, good, harness.RecordWithID("orders", "in the wrong header")); !errors.Is(err, kerr.InvalidRecord) {
			t.Errorf("a batch with a record that has no id: got %v", err)
		}

		// The id of the refused batch is still new.
		b.Ebb("produce", "orders", "-H", "order=1").WithInput("c\nd\n").Succeeds(t)
		b.Kcat("-P", "-t", "orders", "-H", "order=1").WithInput("e\n").Succeeds(t)
		wantDropped(b, 2)
		harness.WantEqual(t, "offsets taken", b.SumOfEndOffsets("orders"), 3)
		harness.WantEqual(t, "read", asLines(b.Read("orders", 3)), "a\na\nc\n")
		b.Stop()
	})
}

// flushAsOneBatch needs a producer with [kgo.ManualFlushing].
func flushAsOneBatch(t *testing.T, producer *kgo.Client, records ...*kgo.Record) error {
	ctx := harness.Context(t)
	promise := kgo.AbortingFirstErrPromise(producer)
	for _, record := range records {
		producer.Produce(ctx, record, promise.Promise())
	}
	return errors.Join(producer.Flush(ctx), promise.Err())
}

func TestAnIDOutlivesItsRecordAndARestartButNotItsRetention(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		const noSweeper = "--jobs=retention,cleaner" // an id expires whether or not it is swept
		b := s.Start(noSweeper)
		b.CreateTopic("orders", 1)
		b.RunConfig("set --topic orders dedupe.enable=true dedupe.retention=2h")
		writeIDs(b, "orders", "short")
		b.RunConfig("set --topic orders dedupe.retention=1d")
		writeIDs(b, "orders", "long")
		b.RunConfig("set --topic orders retention.ms=1")
		testenv.Eventually(t, "the records to be deleted", func() bool { return len(s.DataKeys()) == 0 })
		b.RunConfig("unset --topic orders retention.ms")

		index := s.OpenRawDB()
		restartAfter := func(pause time.Duration) {
			b.Stop()
			index.Exec(`UPDATE dedupe_ids SET expires_at = expires_at - $1`, pause.Milliseconds())
			b = s.Start(noSweeper)
		}
		restartAfter(time.Hour)
		harness.WantEqual(t, "offsets within both retentions", fmt.Sprint(writeIDs(b, "orders", "short", "long")), "[-1 -1]")
		restartAfter(time.Hour)
		harness.WantEqual(t, "offsets past the shorter", fmt.Sprint(writeIDs(b, "orders", "short", "long", "short")), "[2 -1 -1]")
		harness.WantEqual(t, "read", asLines(b.Read("orders", 1)), "short\n")
		b.Stop()
	})
}
