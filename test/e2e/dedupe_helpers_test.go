package e2e

import (
	"net"
	"slices"
	"strconv"

	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

const droppedDuplicates = "ebb_dedupe_dropped_records_total"

// writeIDs writes each id in a batch of its own, and returns the offsets that the
// producer is told.
func writeIDs(b *harness.Broker, topic string, ids ...string) (offsets []int64) {
	b.T.Helper()
	producer := b.ManualPartitionClient()
	defer producer.Close()
	for _, id := range ids {
		record := harness.RecordWithID(topic, id)
		harness.Must(b.T, producer.ProduceSync(harness.Context(b.T), record).FirstErr())
		offsets = append(offsets, record.Offset)
	}
	return offsets
}

func wantDropped(b *harness.Broker, records int) {
	b.T.Helper()
	b.AwaitMetric(droppedDuplicates, float64(records))
	harness.WantEqual(b.T, droppedDuplicates, int(b.Metric(droppedDuplicates)), records)
}

// partitionsLedBy creates a topic, and returns for each broker a partition that
// all of them say it leads.
func partitionsLedBy(topic string, brokers ...*harness.Broker) []int32 {
	t := brokers[0].T
	t.Helper()
	brokers[0].CreateTopic(topic, 32)
	led := make([]int32, len(brokers))
	for _, asked := range brokers {
		admin := asked.Admin()
		testenv.Eventually(t, "each broker to lead a partition", func() bool {
			metadata, err := admin.Metadata(harness.Context(t), topic)
			harness.Must(t, err)
			addresses := make(map[int32]string)
			for _, b := range metadata.Brokers {
				addresses[b.NodeID] = net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))
			}
			var leaders []string
			for _, partition := range metadata.Topics[topic].Partitions.Sorted() {
				leaders = append(leaders, addresses[partition.Leader])
			}
			for i, b := range brokers {
				led[i] = int32(slices.Index(leaders, b.Kafka))
			}
			return !slices.Contains(led, -1)
		})
	}
	return led
}

// rowCounts counts the rows of every table in the schema.
func rowCounts(r harness.RawDB) map[string]int {
	r.Stack.T.Helper()
	list := `SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'`
	if r.Postgres() {
		list = `SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema()`
	}
	counts := make(map[string]int)
	harness.Must(r.Stack.T, r.Do(r.Stack.T.Context(), sqldb.Read, func(tx *sqldb.Tx) error {
		var (
			name string
			rows int
		)
		tx.Queue(sqldb.SQL(list)).Into(&name).Each(func() { counts[name] = 0 })
		err := tx.Send()
		for table := range counts {
			tx.Queue(sqldb.SQL(`SELECT count(*) FROM ` + table)).Into(&rows).Each(func() { counts[table] = rows })
		}
		return err
	}))
	return counts
}
