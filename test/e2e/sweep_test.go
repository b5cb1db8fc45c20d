package e2e

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func sweptRows(table string) string { return fmt.Sprintf("ebb_sweeper_rows_total{table=%q}", table) }

func offsetsKeptFor(b *harness.Broker, group string) int {
	b.T.Helper()
	admin := b.Admin()
	defer admin.Close()
	offsets, err := admin.FetchOffsets(harness.Context(b.T), group)
	harness.Must(b.T, errors.Join(err, offsets.Error()))
	return len(offsets["orders"])
}

func commitWithoutJoining(b *harness.Broker, group string) {
	b.T.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, 1, -1)
	harness.Must(b.T, b.Admin().CommitAllOffsets(harness.Context(b.T), group, offsets))
}

func TestOffsetsExpireOnlyOnceTheirGroupIsEmpty(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start("--offsets-expiry=1s")
		b.CreateTopic("orders", groupPartitions)
		member := joinReaders(b)
		awaitRead(b, writeRound(b, "a"), member)

		// The member only heartbeats from now on, so its offsets are older than this one.
		commitWithoutJoining(b, "abandoned")
		b.AwaitMetric(sweptRows("offsets"), 1)
		harness.WantEqual(t, "offsets of the empty group", offsetsKeptFor(b, "abandoned"), 0)
		harness.WantEqual(t, "offsets of the group that heartbeats", offsetsKeptFor(b, "readers"), groupPartitions)
		groups, err := b.Admin().ListGroups(harness.Context(t))
		harness.Must(t, err)
		harness.WantEqual(t, "groups", fmt.Sprint(groups.Groups()), "[readers]")

		member.stop()
		commitWithoutJoining(b, "abandoned") // its name can be used again
		b.AwaitMetric(sweptRows("offsets"), 2+groupPartitions)
		harness.WantEqual(t, "offsets of the group that left", offsetsKeptFor(b, "readers"), 0)
		b.Stop()
	})
}

func TestTheSweeperTakesWhatExpiredAndNoTableKeepsARowOfDeletedTopics(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start("--jobs=none")
		b.RunConfig("set --cluster dedupe.enable=true delay.enable=true")
		index := s.OpenRawDB()
		fresh := rowCounts(index)
		for _, topic := range []string{"orders", "brief", "deleted"} {
			b.CreateTopic(topic, 1)
		}
		b.RunConfig("set --topic brief dedupe.retention=1h")
		writeIDs(b, "orders", "a", "b")
		writeIDs(b, "brief", "a", "b", "c")
		writeIDs(b, "deleted", "a", "b", "c", "d")
		b.DeleteTopic("deleted")
		commitWithoutJoining(b, "abandoned")
		b.Stop()
		index.Exec(`UPDATE dedupe_ids SET expires_at = now_ms() WHERE expires_at <= now_ms() + 3600000`)
		index.Exec(`INSERT INTO brokers (id, incarnation, host, port, zone, expires_at) VALUES (77, 77, '127.0.0.1', 1, '', now_ms() - 3600000)`)

		b = s.Start("--producer-expiry=1s", "--offsets-expiry=1s", "--sweeper-batch-size=2")
		b.Ebb("produce", "orders", "-H", "x-delay=3600000").WithInput("from a producer that goes idle\n").Succeeds(t)
		b.AwaitMetric(sweptRows("dedupe_ids"), 3+4)
		if index.Postgres() {
			index.Exec(`ANALYZE dedupe_ids`) // as autovacuum does after more changes
		}
		testenv.Eventually(t, "the estimate to settle", func() bool { return b.Metric(`ebb_sweeper_estimated_rows{table="dedupe_ids"}`) == 2 })
		b.AwaitMetric(sweptRows("producers"), 1)
		harness.WantEqual(t, "ids swept", b.Metric(sweptRows("dedupe_ids")), 3+4)
		harness.WantEqual(t, "offsets of live ids", fmt.Sprint(writeIDs(b, "orders", "a", "b")), "[-1 -1]")

		b.DeleteTopic("orders")
		b.DeleteTopic("brief")
		var grown []string
		defer func() { harness.WantEqual(t, "tables that stay larger than when new", fmt.Sprint(grown), "[]") }()
		testenv.Eventually(t, "the tables to drain", func() bool {
			counts := rowCounts(index)
			maps.DeleteFunc(counts, func(table string, rows int) bool {
				return rows <= fresh[table] || slices.Contains([]string{"totals", "marker_tokens", "deleted_topics", "events"}, table) // which have a bound of their own
			})
			grown = slices.Sorted(maps.Keys(counts))
			return len(grown) == 0
		})
		b.Stop()
	})
}

func TestTheSweeperLogsWhatItDeleted(t *testing.T) {
	t.Parallel()
	b := harness.SharedStack(t).Start("--offsets-expiry=1s")
	b.CreateTopic("orders", 1)
	commitWithoutJoining(b, "gone")
	b.AwaitMetric(sweptRows("offsets"), 1)
	b.Stop()
	harness.WantText(t, b.Logged(slog.LevelInfo), `"msg":"deleted expired rows","job":"sweeper","rows":{"offsets":1}`)
}
