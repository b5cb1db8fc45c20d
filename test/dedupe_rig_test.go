package test

import (
	"cmp"
	"net"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
)

const droppedDuplicates = "ebb_dedupe_dropped_records_total"

// withID returns a record for partition 0 whose value is its id.
func withID(topic, id string) *kgo.Record {
	return &kgo.Record{Topic: topic, Value: []byte(id), Headers: []kgo.RecordHeader{{Key: "x-dedupe-id", Value: []byte(id)}}}
}

// idProducer returns a client that writes to each record's own partition.
func (b *broker) idProducer(options ...kgo.Opt) *kgo.Client {
	return b.client(append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
}

// writeIDs writes each id in a batch of its own, and returns the offsets that the
// producer is told.
func (b *broker) writeIDs(topic string, ids ...string) (offsets []int64) {
	b.t.Helper()
	producer := b.idProducer()
	defer producer.Close()
	for _, id := range ids {
		record := withID(topic, id)
		must(b.t, producer.ProduceSync(guarded(b.t), record).FirstErr())
		offsets = append(offsets, record.Offset)
	}
	return offsets
}

func (b *broker) wantDropped(records int) {
	b.t.Helper()
	b.awaitMetric(droppedDuplicates, float64(records))
	wantEqual(b.t, droppedDuplicates, int(b.metric(droppedDuplicates)), records)
}

// partitionsLedBy creates a topic, and returns for each broker a partition that
// all of them say it leads.
func partitionsLedBy(topic string, brokers ...*broker) []int32 {
	t := brokers[0].t
	t.Helper()
	brokers[0].createTopic(topic, 32)
	led := make([]int32, len(brokers))
	for _, asked := range brokers {
		admin := asked.admin()
		testenv.Eventually(t, "each broker to lead a partition", func() bool {
			metadata, err := admin.Metadata(guarded(t), topic)
			must(t, err)
			addresses := make(map[int32]string)
			for _, b := range metadata.Brokers {
				addresses[b.NodeID] = net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))
			}
			var leaders []string
			for _, partition := range metadata.Topics[topic].Partitions.Sorted() {
				leaders = append(leaders, addresses[partition.Leader])
			}
			for i, b := range brokers {
				led[i] = int32(slices.Index(leaders, b.kafka))
			}
			return !slices.Contains(led, -1)
		})
	}
	return led
}

// rawIndex reaches into a control plane of either kind. On SQLite, write only
// while no broker runs.
type rawIndex struct {
	*sqldb.DB
	stack *stack
}

func (s *stack) dsn() string { return cmp.Or(s.database, filepath.Join(s.dataDir, "ebb.db")) }

func (s *stack) rawIndex() rawIndex {
	s.t.Helper()
	db, err := sqldb.Open(s.t.Context(), s.dsn())
	must(s.t, err)
	s.t.Cleanup(func() { db.Close() })
	return rawIndex{db, s}
}

func (r rawIndex) exec(statement string, args ...any) {
	r.stack.t.Helper()
	must(r.stack.t, r.Once(r.stack.t.Context(), sqldb.Long, func(tx *sqldb.Tx) { tx.Queue(sqldb.SQL(statement), args...) }))
}

func (r rawIndex) count(query string) (n int) {
	r.stack.t.Helper()
	must(r.stack.t, r.Once(r.stack.t.Context(), sqldb.Read, func(tx *sqldb.Tx) { tx.Queue(sqldb.SQL(query)).Into(&n) }))
	return n
}

// rowCounts counts the rows of every table in the schema.
func (r rawIndex) rowCounts() map[string]int {
	r.stack.t.Helper()
	list := `SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'`
	if r.Postgres() {
		list = `SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema()`
	}
	counts := make(map[string]int)
	must(r.stack.t, r.Do(r.stack.t.Context(), sqldb.Read, func(tx *sqldb.Tx) error {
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
