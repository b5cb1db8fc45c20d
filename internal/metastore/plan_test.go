package metastore

import (
	"context"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/jobs/sweeper"
)

// Vacuum leaves a drained table with its pages and a row count of zero, and the
// planner goes on believing that after the table has filled again.
func TestNoTableIsReadWholeAfterItWasVacuumedEmpty(t *testing.T) {
	t.Parallel()
	const rows = 5000
	dsn, observer := observedPostgres(t)
	r := openRig(t, dsn)
	fill := func(name string) meta.Topic {
		topic := r.topic(name, rows)
		r.fill(rows, topic.Logs[0])
		r.exec(`INSERT INTO producers (log_id, producer_id, epoch, expires_at, batches) SELECT item, 1, 0, now_ms() + 1000000000, $2 FROM $1 AS v`,
			sqldb.Ints(topic.Logs), packBatches([]*sentBatch{{records: 1}}))
		return topic
	}
	r.ok(r.Topics.Delete(t.Context(), fill("drained").ID))
	r.collect()
	_, err := observer.Exec(t.Context(), "VACUUM ANALYZE")
	r.ok(err)
	topic := fill("refilled")
	r.set(meta.Policy{Topic: topic.ID}, "retention.bytes", "4900000")
	before := r.closeAndCountReads(observer)

	r = openRig(t, dsn)
	var batches []meta.Batch
	for _, log := range topic.Logs[1:21] {
		batches = append(batches, meta.Batch{Log: log, Size: 100, Records: 1, ProducerID: 1, BaseSequence: 1})
	}
	r.write(batches...)
	r.advance(2 * time.Minute)
	_, err = r.Retention.Trim(t.Context(), []meta.LogID{topic.Logs[0]}, 0)
	r.ok(err)
	if keys := r.collect(); len(keys) != 100 {
		t.Fatalf("collected %d objects, want 100", len(keys))
	}
	for table, reads := range r.closeAndCountReads(observer) {
		reads -= before[table]
		if reads >= rows/2 {
			t.Errorf("%d rows of %s were read", reads, table)
		}
	}
}

// These tables are mostly near empty, and then the planner takes any of their indexes to be as good as the key.
func TestATransactionReadsNoRowOfTheOthersInItsPartitionOrGroup(t *testing.T) {
	t.Parallel()
	const others = 1000
	dsn, observer := observedPostgres(t)
	r := openRig(t, dsn)
	log, claim := r.topic("t", 1).Logs[0], r.claimGroup("g", r.liveBroker(1, time.Hour))
	fill := func() {
		producers := sqldb.Ints(upTo(others))
		r.exec(`INSERT INTO transaction_logs (producer_id, log_id, first_offset) SELECT p.item, l.item, CAST($3 AS bigint) FROM $1 AS p CROSS JOIN $2 AS l`,
			producers, sqldb.Ints([]meta.LogID{log, meta.GroupLog("g")}), never)
		r.exec(`
			INSERT INTO transaction_offsets (producer_id, group_id, log_id, next_offset, topic_id, leader_epoch, metadata)
			SELECT item, CAST($2 AS bigint), CAST($3 AS integer), 0, 1, 0, '' FROM $1 AS v`, producers, claim.Group, log)
	}
	fill()
	_, err := observer.Exec(t.Context(), "DELETE FROM transaction_logs; DELETE FROM transaction_offsets")
	r.ok(err)
	_, err = observer.Exec(t.Context(), "VACUUM ANALYZE")
	r.ok(err)
	fill()
	before := r.closeAndCountReads(observer)

	r = openRig(t, dsn)
	p := r.transactor("p")
	for next := range int64(2) {
		p.send(log)
		r.ok(p.sendOffset(claim, log, next))
	}
	r.ok(p.tryEnd(true))
	for table, reads := range r.closeAndCountReads(observer) {
		if reads -= before[table]; reads >= others/2 {
			t.Errorf("%d rows of %s were read", reads, table)
		}
	}
}

// observedPostgres returns a new database, and a connection to it that is none of a rig's.
func observedPostgres(t *testing.T) (dsn string, observer *pgx.Conn) {
	t.Helper()
	dsn = testenv.Postgres(t)
	observer, err := pgx.Connect(t.Context(), dsn)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { observer.Close(context.WithoutCancel(t.Context())) })
	return dsn, observer
}

// closeAndCountReads tells how many rows of each table have been read so far. A
// server process reports that as it ends.
func (r *rig) closeAndCountReads(observer *pgx.Conn) map[string]int {
	r.t.Helper()
	r.ok(r.Close())
	testenv.Eventually(r.t, "the connections to end", func() bool {
		var others int
		r.ok(observer.QueryRow(r.t.Context(), `
			SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()`).Scan(&others))
		return others == 0
	})
	var (
		counts = make(map[string]int)
		table  string
		reads  int
	)
	result, _ := observer.Query(r.t.Context(), `SELECT relname, seq_tup_read + coalesce(idx_tup_fetch, 0) FROM pg_stat_user_tables`)
	_, err := pgx.ForEachRow(result, []any{&table, &reads}, func() error {
		counts[table] = reads
		return nil
	})
	r.ok(err)
	return counts
}

func TestOnSQLiteNoJobOrCommitReadsWhatIsNotDue(t *testing.T) {
	t.Parallel()
	const rows = 5000
	r := openRig(t, filepath.Join(t.TempDir(), "ebb.db"))
	logs := r.topic("t", 2).Logs
	r.write(plain(logs[1], 1))
	id := rows
	steps := map[string]func(){
		"retention": func() { r.trimDue(); r.purgeAll() },
		"cleaner":   func() { r.claim() },
		"delivery":  func() { r.deliverAll() },
		"sweeper": func() {
			for _, table := range r.Expiry.SweptTables() {
				r.expectSweep(table, 100, sweeper.Swept{})
			}
		},
		"commit": func() { id++; r.write(identified(logs[1], id)) },
	}
	pagesOf := func(step func()) (pages int) {
		for range 5 { // at first it may find work, or a connection that has yet to read the schema
			_, err := r.db.TakePageCount()
			r.ok(err)
			step()
			pages, err = r.db.TakePageCount()
			r.ok(err)
		}
		return pages
	}
	before := make(map[string]int)
	for name, step := range steps {
		before[name] = pagesOf(step)
	}

	serials := upTo(rows)
	r.fill(rows, logs[0])
	r.write(identified(logs[1], serials...), delayed(logs[1], slices.Repeat([]int64{3600}, rows)...))
	r.exec(`INSERT INTO producers (log_id, producer_id, epoch, expires_at, batches) SELECT $2, item, 0, now_ms() + 3600000, '' FROM $1 AS v`,
		sqldb.Ints(serials), logs[1])
	for name, step := range steps {
		// Each tree has grown by a level, which at most doubles the way to a row.
		if pages := pagesOf(step); pages > 2*before[name] {
			t.Errorf("%s read %d pages, and %d while the tables were empty", name, pages, before[name])
		}
	}
}
