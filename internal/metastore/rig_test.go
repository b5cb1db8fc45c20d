package metastore

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/reports"
	"github.com/ebbstream/ebb/internal/settings"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/jobs/retention"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	testGrace  = time.Minute
	testTTL    = 15 * time.Minute
	testLease  = time.Minute
	testExpiry = 24 * time.Hour
)

// rig is one broker's view of a database, with helpers that fail the test.
type rig struct {
	*Store
	*shared
	t   *testing.T
	dsn string
}

// onBothEngines is the contract suite: every test that it runs holds for both.
func onBothEngines(t *testing.T, test func(t *testing.T, r *rig)) {
	testenv.OnBothEngines(t, func(t *testing.T, dsn string) { test(t, openRig(t, dsn)) })
}

func openRig(t *testing.T, dsn string) *rig {
	t.Helper()
	store, err := Open(t.Context(), Config{DSN: dsn})
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{Store: store, shared: store.Cluster.shared, t: t, dsn: dsn}
	t.Cleanup(func() { r.ok(store.Close()) })
	return r
}

// peer is another broker on the same database. SQLite serves one process, so
// there it is the same store.
func (r *rig) peer() *rig {
	if !r.db.Postgres() {
		return r
	}
	peer := openRig(r.t, r.dsn)
	peer.advance(time.Duration(r.ahead.Load()))
	return peer
}

// restart closes the store and opens it again.
func (r *rig) restart() *rig {
	r.ok(r.Close())
	next := openRig(r.t, r.dsn)
	next.advance(time.Duration(r.ahead.Load()))
	return next
}

// advance moves the clocks of the database and of the broker.
func (r *rig) advance(by time.Duration) { r.AdvanceClock(by) }

// at runs hook the first time that a transaction reaches the named point.
func (r *rig) at(point string, hook func()) {
	r.t.Helper()
	var done atomic.Bool
	r.atEach(point, func() {
		if !done.Swap(true) {
			hook()
		}
	})
}

// atEach runs hook whenever a transaction reaches the named point, until the next
// hook is set. The test fails if none does.
func (r *rig) atEach(point string, hook func()) {
	r.t.Helper()
	var fired atomic.Bool
	r.testHook = func(reached string) {
		if reached == point {
			fired.Store(true)
			hook()
		}
	}
	r.t.Cleanup(func() {
		if !fired.Load() {
			r.t.Errorf("no transaction reached the point %q", point)
		}
	})
}

// cancelAt returns a context that ends when a transaction reaches the named point.
func (r *rig) cancelAt(point string) context.Context {
	ctx, cancel := context.WithCancel(r.t.Context())
	r.at(point, cancel)
	return ctx
}

func (r *rig) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// topic creates a topic with settings given as key, value, key, value.
func (r *rig) topic(name string, partitions int, pairs ...string) meta.Topic {
	r.t.Helper()
	own := map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		own[pair[0]] = pair[1]
	}
	topic, err := r.Topics.Create(r.t.Context(), meta.NewTopic{Name: name, Partitions: partitions, Settings: own})
	r.ok(err)
	return topic
}

func (r *rig) set(policy meta.Policy, key, value string) {
	r.t.Helper()
	r.ok(r.Topics.Configure(r.t.Context(), policy, meta.Update{Changes: []settings.Change{{Key: key, Value: value}}}))
}

// plain is a batch of 1,000 bytes from a producer that is not idempotent.
func plain(log meta.LogID, records int32) meta.Batch {
	return meta.Batch{Log: log, Size: 1000, Records: records, ProducerID: -1}
}

func (r *rig) reserve() meta.Object {
	r.t.Helper()
	object, err := r.Objects.Reserve(r.t.Context(), testTTL)
	r.ok(err)
	return object
}

// layOut places batches one after the other, and returns the object's size.
func layOut(batches []meta.Batch) int {
	var position int32
	for i := range batches {
		batches[i].Position = position
		position += batches[i].Size
		for _, record := range batches[i].Conditionals {
			if record.Delay != nil {
				record.Delay.Position = position
				position += record.Delay.Size
			}
		}
	}
	return int(position)
}

// tryWrite commits batches as one object.
func (r *rig) tryWrite(batches ...meta.Batch) (meta.Committed, error) {
	object, err := r.Objects.Reserve(r.t.Context(), testTTL)
	if err != nil {
		return meta.Committed{}, err
	}
	return r.Objects.Commit(r.t.Context(), object, layOut(batches), batches)
}

func (r *rig) write(batches ...meta.Batch) meta.Committed {
	r.t.Helper()
	committed, err := r.tryWrite(batches...)
	r.ok(err)
	return committed
}

// upTo counts from 0 to n-1.
func upTo(n int) []int {
	serials := make([]int, n)
	for i := range serials {
		serials[i] = i
	}
	return serials
}

// fill gives each of some new logs one record in each of so many new objects,
// faster than commits could.
func (r *rig) fill(objects int, logs ...meta.LogID) {
	r.t.Helper()
	serials := upTo(objects)
	const firstObject = 1 << 40
	r.ok(r.db.Once(r.t.Context(), sqldb.Long, func(tx *sqldb.Tx) {
		tx.Queue(`INSERT INTO objects (id, nonce, size, refs, state) SELECT $2 + item, item, 1000, CAST($3 AS integer), 'committed' FROM $1 AS v`,
			sqldb.Ints(serials), firstObject, len(logs))
		tx.Queue(`
			INSERT INTO extents (log_id, last_offset, records, end_position, object_id, object_position, size, appended_at, max_time, log_append_time, dropped)
			SELECT l.item, o.item, 1, (o.item + 1) * 1000, $3 + o.item, 0, 1000, now_ms(), 0, false, '' FROM $1 AS o CROSS JOIN $2 AS l`,
			sqldb.Ints(serials), sqldb.Ints(logs), firstObject)
		tx.Queue(`UPDATE logs SET end_offset = $2, end_position = $3, appended_at = now_ms(), due_at = now_ms() WHERE id IN $1`,
			sqldb.Ints(logs), objects, objects*1000)
		addTotals(tx, meta.Totals{Objects: int64(objects), StoredBytes: int64(objects * 1000), LiveBytes: int64(objects * len(logs) * 1000)})
	}))
}

func (r *rig) expectBounds(log meta.LogID, start, end int64) {
	r.t.Helper()
	bounds, err := r.Logs.Bounds(r.t.Context(), []meta.LogID{log})
	r.ok(err)
	if got, ok := bounds[log]; !ok || got.Start != start || got.End != end {
		r.t.Fatalf("log %d has bounds %+v (found: %t), want [%d, %d)", log, got, ok, start, end)
	}
}

func (r *rig) due() []meta.LogID {
	r.t.Helper()
	for more := true; more; {
		var err error
		more, err = r.Retention.MarkDue(r.t.Context(), 100)
		r.ok(err)
	}
	backlog, err := r.Retention.Due(r.t.Context(), 10_000, 0)
	r.ok(err)
	return backlog.Logs
}

// trimDue trims each due log once, with no minimum interval.
func (r *rig) trimDue() (total retention.Trimmed) {
	r.t.Helper()
	for logs := range slices.Chunk(r.due(), 100) {
		all, err := r.Retention.Trim(r.t.Context(), logs, 0)
		r.ok(err)
		for _, trimmed := range all {
			total.ByTime += trimmed.ByTime
			total.BySize += trimmed.BySize
			total.Consumed += trimmed.Consumed
		}
	}
	return total
}

func (r *rig) purgeAll() {
	r.t.Helper()
	for more := true; more; {
		purged, err := r.Retention.Purge(r.t.Context(), 2000)
		r.ok(err)
		more = purged.More
	}
}

// claim returns the keys that are due for deletion, and leases them.
func (r *rig) claim() []string {
	r.t.Helper()
	claim, err := r.Objects.Claim(r.t.Context(), 100_000, testLease)
	r.ok(err)
	var keys []string
	for _, object := range claim.Objects {
		keys = append(keys, object.Key)
	}
	return keys
}

// collect purges, lets the grace pass, and returns the keys that it confirmed.
func (r *rig) collect() []string {
	r.t.Helper()
	r.purgeAll()
	r.advance(testGrace)
	keys := r.claim()
	r.ok(r.Objects.Confirm(r.t.Context(), keys))
	return keys
}

func (r *rig) exec(sql sqldb.SQL, args ...any) {
	r.t.Helper()
	r.ok(r.db.Once(r.t.Context(), sqldb.Write, func(tx *sqldb.Tx) { tx.Queue(sql, args...) }))
}

// count counts the rows of a table, which may be followed by a condition.
func (r *rig) count(table string) (rows int) {
	r.t.Helper()
	r.ok(r.db.Once(r.t.Context(), sqldb.Read, func(tx *sqldb.Tx) { tx.Queue(sqldb.SQL(`SELECT count(*) FROM ` + table)).Into(&rows) }))
	return rows
}

// expectNoTopicLeft checks that the tables hold nothing of any topic.
func (r *rig) expectNoTopicLeft() {
	r.t.Helper()
	left := map[string]int{}
	for _, table := range []string{"topics", "policies WHERE topic_id <> 0", "logs", "extents", "objects", "producers", "purges", "rescans", "delayed", "releases", "offsets", "manifests",
		"aborted_ranges", "transaction_logs", "transaction_offsets"} {
		left[table] = r.count(table)
	}
	maps.DeleteFunc(left, func(_ string, rows int) bool { return rows == 0 })
	if len(left) > 0 {
		r.t.Errorf("rows left: %v", left)
	}
	if totals, err := reports.New(r.db).Totals(r.t.Context()); err != nil || totals != (meta.Totals{}) {
		r.t.Errorf("totals = %+v, %v; want zero", totals, err)
	}
}

func (r *rig) leases() *membership.Leases { return membership.NewLeases(r.db) }
