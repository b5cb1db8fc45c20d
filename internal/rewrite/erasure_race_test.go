package rewrite

import (
	"strings"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
)

func TestADeadlineShortenedDuringARewriteAppliesToItsCopies(t *testing.T) {
	r := sqliteRig(t)
	stays, gone := r.topic("stays", 1), r.topic("gone", 1)
	for range 4 {
		r.flush(r.values(stays, strings.Repeat("x", 1000)), r.values(gone, secret))
	}
	r.advance(delay)
	r.store.beforePut = func() error {
		r.set(gone, "retention.erase.ms", "1000")
		r.ok(r.plane.Topics.Delete(r.Context(), gone.ID))
		_, err := r.newMerger(DefaultMemory).Step(r.Context())
		return err
	}
	r.merge()
	r.pass(time.Hour, delay)
	want(r, "extents", r.count("extents"), 1)
	want(r, "objects with the secret", len(r.holding(secret)), 0)
}

func TestADeadlineShortenedDuringAPurgeReachesTheObject(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.Postgres(t))
	stays, topic := r.topic("stays", 1), r.topic("t", 1)
	r.flush(r.values(stays, strings.Repeat("c", 500_000)), r.values(topic, secret))
	_, err := r.plane.Logs.DeleteRecords(r.Context(), topic.Logs[0], -1)
	r.ok(err)
	// A lock on the extent stops the purger between its read of purges and its update of objects.
	purged := make(chan error)
	r.ok(r.plane.DB.Do(r.Context(), sqldb.Long, func(tx *sqldb.Tx) error {
		tx.Queue(`SELECT 1 FROM extents WHERE log_id = $1 FOR UPDATE`, topic.Logs[0]).Into(new(int))
		r.ok(tx.Send())
		go func() {
			_, err := r.plane.Retention.Purge(r.Context(), 5000)
			purged <- err
		}()
		testenv.Eventually(t, "the purger to wait", func() bool {
			return r.count("pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") > 0
		})
		r.set(topic, "retention.erase.ms", "1000")
		_, err := r.plane.Rewrites.Shorten(r.Context())
		return err
	}))
	r.ok(<-purged)
	r.pass(time.Hour, delay)
	want(r, "objects with the secret", len(r.holding(secret)), 0)
}

func TestASwapBeforeThePurgeKeepsTheDeadlineOfAPartialTrim(t *testing.T) {
	r := sqliteRig(t)
	topic, brief := r.topic("t", 1, "retention.erase.ms=600000"), r.topic("brief", 1, "retention.ms=2400000")
	r.flush(r.values(topic, secret, "a"), r.values(brief, strings.Repeat("b", 1000)))
	r.fill(3, topic)
	_, err := r.plane.Logs.DeleteRecords(r.Context(), topic.Logs[0], 1)
	r.ok(err)
	r.advance(delay)
	r.merge()
	r.purge()
	e := r.erasureOf(topic)
	want(r, "gone", e.Gone(), false)
}

func TestAShortenedDeadlineReachesACommitThatWentByTheOldPolicy(t *testing.T) {
	onBothEngines(t, func(r *rig) {
		topic := r.topic("t", 1, "dedupe.enable=true")
		buffered, ballast := r.batch(topic, 0, batchtest.Of(record("first", "x-dedupe-id=1"), record(secret, "x-dedupe-id=1"))), r.ballast()
		r.set(topic, "retention.erase.ms", "1000")
		r.merge()
		r.flush(buffered, ballast)
		want(r, "objects with the secret at first", len(r.holding(secret)), 1)
		r.pass(2*grace, 10*time.Second)
		want(r, "objects with the secret", len(r.holding(secret)), 0)
		want(r, "gone", r.erasureOf(topic).Gone(), true)
	})
}
