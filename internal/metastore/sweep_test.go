package metastore

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/jobs/sweeper"
)

const offsetsExpiry = 7 * 24 * time.Hour

func (r *rig) expectSweep(table string, limit int, want sweeper.Swept) {
	r.t.Helper()
	if got, err := r.Expiry.Sweep(r.t.Context(), table, limit); got != want || err != nil {
		r.t.Errorf("a sweep of %s = %+v, %v; want %+v", table, got, err, want)
	}
}

func (r *rig) expectCount(table string, want int) {
	r.t.Helper()
	if got := r.count(table); got != want {
		r.t.Errorf("%d rows in %s, want %d", got, table, want)
	}
}

func TestFiveBatchesRemoveExactlyTheExpiredIDs(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		rows := sqldb.NewTable("hash bytea, ttl")
		for i := range 50_000 {
			rows.Add([]byte{byte(i >> 8), byte(i)}, i%2*3_600_000)
		}
		r.exec(`INSERT INTO dedupe_ids (topic_id, hash, expires_at) SELECT 1, hash, now_ms() + ttl FROM $1 AS v`, rows)
		if r.db.Postgres() {
			r.exec(`ANALYZE dedupe_ids`)
		}
		if estimates, err := r.Expiry.EstimateRows(t.Context()); err != nil || estimates["dedupe_ids"] != 50_000 || len(estimates) != len(r.Expiry.SweptTables()) {
			t.Errorf("estimates = %v, %v", estimates, err)
		}

		for range 5 {
			r.expectSweep("dedupe_ids", 5000, sweeper.Swept{Rows: 5000, More: true})
		}
		r.expectSweep("dedupe_ids", 5000, sweeper.Swept{})
		r.expectCount("dedupe_ids", 25_000)
		r.expectCount("dedupe_ids WHERE expires_at > now_ms()", 25_000)
	})
}

func TestOnSQLiteACommitWaitsOnlyForAStepOfABatch(t *testing.T) {
	t.Parallel()
	const expired = 4 * minSweepStep
	r := openRig(t, filepath.Join(t.TempDir(), "ebb.db"))
	log, rows := r.topic("t", 1).Logs[0], sqldb.NewTable("hash bytea")
	for i := range expired {
		rows.Add([]byte{byte(i)})
	}
	r.exec(`INSERT INTO dedupe_ids (topic_id, hash, expires_at) SELECT 1, hash, 0 FROM $1 AS v`, rows)

	// The second step is cancelled, after a commit has got in before it.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.at("sweep deleted", func() {
		r.at("sweep looked", func() {
			r.write(plain(log, 1))
			cancel()
		})
	})
	if swept, err := r.Expiry.Sweep(ctx, "dedupe_ids", expired); swept.Rows != minSweepStep || !errors.Is(err, context.Canceled) {
		t.Errorf("the sweep = %+v, %v; want one step and a cancellation", swept, err)
	}
	r.expectSweep("dedupe_ids", 5000, sweeper.Swept{Rows: expired - minSweepStep})
}

func TestOnSQLiteCommitsCannotOutrunTheSweeper(t *testing.T) {
	t.Parallel()
	r := openRig(t, filepath.Join(t.TempDir(), "ebb.db"))
	log := r.topic("t", 1).Logs[0]
	r.write(identified(log, 1, 2, 3, 4))

	r.advance(time.Hour)
	r.write(identified(log, 5))
	r.expectCount("dedupe_ids", 5) // the sweeper is not late yet

	r.advance(sweepMargin)
	r.write(plain(log, 1))
	r.expectDuplicates(1, identified(log, 5, 6, 7))
	r.expectCount("dedupe_ids", 5)

	// Once the late ones are gone it grows again, and no live id makes room.
	r.expectDuplicates(0, identified(log, 8, 9, 10))
	r.expectCount("dedupe_ids", 6)
	r.expectDuplicates(6, identified(log, 5, 6, 7, 8, 9, 10))
}

func TestAnIDThatIsCommittedAgainDuringASweepStays(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		log := r.topic("t", 1).Logs[0]
		r.write(identified(log, 1, 2))
		r.advance(time.Hour)
		peer := r.peer()
		r.at("sweep looked", func() { peer.expectDuplicates(0, identified(log, 1)) })
		r.expectSweep("dedupe_ids", 10, sweeper.Swept{Rows: 1})
		r.expectDuplicates(1, identified(log, 1))
	})
}

func TestASweepNeitherWaitsForNorDeletesAnIDThatIsBeingCommitted(t *testing.T) {
	t.Parallel()
	r := openRig(t, testenv.Postgres(t))
	log := r.topic("t", 1).Logs[0]
	r.write(identified(log, 1, 2))
	r.advance(time.Hour)
	peer := r.peer()
	r.at("commit inserted ids", func() { peer.expectSweep("dedupe_ids", 10, sweeper.Swept{Rows: 1}) })
	r.expectDuplicates(0, identified(log, 1))
	r.expectDuplicates(1, identified(log, 1))
}

func TestOfTwoSweepersOneSkipsAndOneCutShortLeavesNoLock(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		r.write(identified(r.topic("t", 1).Logs[0], 1, 2, 3))
		r.advance(time.Hour)
		peer := r.peer()
		r.at("sweep deleted", func() { peer.expectSweep("producers", 1, sweeper.Swept{Busy: true}) })
		r.expectSweep("dedupe_ids", 1, sweeper.Swept{Rows: 1, More: true})

		if _, err := r.Expiry.Sweep(r.cancelAt("sweep deleted"), "dedupe_ids", 1); err == nil {
			t.Fatal("a cancelled sweep succeeded")
		}
		var swept sweeper.Swept
		testenv.Eventually(t, "the lock to be free", func() bool {
			var err error
			swept, err = peer.Expiry.Sweep(t.Context(), "dedupe_ids", 10)
			return err != nil || !swept.Busy
		})
		if swept.Rows != 2 {
			t.Errorf("the next sweep = %+v, want both rows", swept)
		}
	})
}

func TestNothingIsSweptWhileTheClocksDiffer(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log := r.topic("t", 1).Logs[0]
		r.write(identified(log, 1))
		r.db.AdvanceClock(time.Hour + sweepMargin)
		if _, err := r.Expiry.Sweep(t.Context(), "dedupe_ids", 10); !errors.Is(err, meta.ErrClockSkew) {
			t.Errorf("got %v", err)
		}
		r.write(identified(log, 2))
		r.expectCount("dedupe_ids", 2)
	})
}

func TestADeletedTopicsIDsAreSweptThoughTheyNeverExpire(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		var batches []meta.Batch
		for _, name := range []string{"gone", "kept"} {
			b := identified(r.topic(name, 1).Logs[0], 1, 2, 3)
			b.DedupeMs = settings.NoLimit
			batches = append(batches, b)
		}
		r.write(batches...)
		topics, err := r.Topics.List(t.Context())
		r.ok(err)
		r.ok(r.Topics.Delete(t.Context(), topics[0].ID))

		r.expectSweep("dedupe_ids", 2, sweeper.Swept{Rows: 2, More: true})
		r.expectSweep("dedupe_ids", 2, sweeper.Swept{Rows: 1})
		r.expectCount("dropped_topics", 0)
		r.expectDuplicates(3, batches[1])
		r.expectDuplicates(0, identified(r.topic("gone", 1).Logs[0], 1))
	})
}

func TestIdleProducersAndDeadBrokersAreSwept(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		log, idle, busy := r.topic("t", 1).Logs[0], r.producerID(), r.producerID()
		r.write(sequenced(log, idle, 0, 1), sequenced(log, busy, 0, 1))
		r.liveBroker(1, time.Second)
		r.liveBroker(2, 2*testExpiry)
		r.advance(time.Minute)
		r.expectSweep("brokers", 10, sweeper.Swept{})

		r.advance(testExpiry - 2*time.Minute)
		r.expectSweep("producers", 10, sweeper.Swept{})
		r.write(sequenced(log, busy, 1, 1))
		r.advance(testExpiry / 8)
		r.expectSweep("producers", 10, sweeper.Swept{Rows: 1})
		r.expectSweep("brokers", 10, sweeper.Swept{Rows: 1})
		r.expectCount("brokers WHERE id = 2", 1)
		r.expectOutcome(sequenced(log, busy, 1, 1), 2, nil)
		r.expectOutcome(sequenced(log, idle, 1, 1), 3, nil)
	})
}

func TestOffsetsExpireOnlyForAnEmptyGroupThatHoldsNothingBack(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		logs := r.topic("plain", 3).Logs
		queue := r.topic("queue", 1, "retention.consumed.enable", "true", "retention.consumed.groups", "holding").Logs[0]
		broker := r.liveBroker(1, 10*offsetsExpiry)
		claims := make(map[string]meta.GroupClaim)
		for _, name := range []string{"abandoned", "active", "holding", "revived"} {
			claims[name] = r.claimGroup(name, broker)
			for _, log := range slices.Concat(logs, []meta.LogID{queue}) {
				r.commitOffset(claims[name], log, 1)
			}
		}
		r.ok(r.Groups.Save(t.Context(), claims["active"], withMembers))
		r.advance(offsetsExpiry - time.Minute)
		r.expectSweep("offsets", 3, sweeper.Swept{})

		r.advance(time.Minute)
		peer := r.peer()
		r.at("sweep looked", func() { peer.commitOffset(claims["revived"], logs[0], 2) })
		r.expectSweep("offsets", 3, sweeper.Swept{Rows: 3, More: true})
		r.expectSweep("offsets", 3, sweeper.Swept{Rows: 1})
		r.expectCount("groups WHERE name = 'abandoned'", 0)
		r.expectCount("groups", 3)
		r.expectCount("offsets", 12)
	})
}
