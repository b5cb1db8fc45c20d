package metastore

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
)

func TestCommitsUnderAnOldSnapshotVisitFewOfTheDeadVersions(t *testing.T) {
	t.Parallel()
	const partitions, commits = 40, 100
	dsn, observer := observedPostgres(t)
	r := openRig(t, dsn)
	logs := r.topic("t", partitions).Logs
	holder, err := pgx.Connect(t.Context(), dsn)
	r.ok(err)
	defer holder.Close(context.WithoutCancel(t.Context()))
	_, err = holder.Exec(t.Context(), `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM logs`)
	r.ok(err)

	for n := range commits {
		var batches []meta.Batch
		for _, log := range logs {
			batches = append(batches, sequenced(log, 1, int32(n), 1))
		}
		r.write(batches...)
	}
	r.expectBounds(logs[0], 0, commits)
	r.ok(holder.Close(t.Context()))
	r.closeAndCountReads(observer)

	for _, table := range []string{"logs", "producers"} {
		var pages, moves int
		r.ok(observer.QueryRow(t.Context(), `
			SELECT heap_blks_read + heap_blks_hit, n_tup_upd - n_tup_hot_upd
			FROM pg_statio_user_tables JOIN pg_stat_user_tables AS t USING (relid) WHERE t.relname = $1`, table).Scan(&pages, &moves))
		if moves < partitions {
			t.Errorf("%d rows of %s left their pages, so the snapshot kept no versions", moves, table)
		}
		if each := pages / (partitions * commits); each > 8 {
			t.Errorf("a commit visited %d pages of %s for each partition", each, table)
		}
	}
}

func TestAnUpdateSparesTheRowThatTookTheAddressOfASweptProducer(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log := r.topic("t", 1).Logs[0]
		first := sequenced(log, 1, 0, 1)
		r.write(first)
		r.ok(r.db.Do(t.Context(), sqldb.Write, func(tx *sqldb.Tx) error {
			set := readProducers(tx, []meta.Batch{first})
			r.ok(tx.Send())
			rows := sqldb.NewTable("log, producer, address tid, batches bytea")
			rows.Add(log, 2, set[producerKey{log, 1}].address, []byte{})
			tx.Queue(updatingProducers.For(tx), rows)
			return nil
		}))
		if r.count(`producers WHERE length(batches) > 0`) != 1 {
			t.Error("another producer's row was changed")
		}
	})
}

func TestACommitThatWaitedForALogUpdatesItsLatestVersion(t *testing.T) {
	t.Parallel()
	dsn, observer := observedPostgres(t)
	r := openRig(t, dsn)
	log := r.topic("t", 1).Logs[0]
	other, err := observer.Begin(t.Context())
	r.ok(err)
	_, err = other.Exec(t.Context(), `UPDATE logs SET end_offset = 5`)
	r.ok(err)
	object, committed := r.reserve(), make(chan error)
	go func() {
		_, err := r.Objects.Commit(t.Context(), object, 1000, []meta.Batch{plain(log, 2)})
		committed <- err
	}()
	testenv.Eventually(t, "the commit to wait", func() (waits bool) {
		r.ok(other.QueryRow(t.Context(), `
			SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid)))`).Scan(&waits))
		return waits
	})
	r.ok(other.Commit(t.Context()))
	r.ok(<-committed)
	r.expectBounds(log, 0, 7)
}

func TestAnUpdateByAnOutdatedAddressFailsItsTransaction(t *testing.T) {
	t.Parallel()
	r := openRig(t, testenv.Postgres(t))
	log := r.topic("t", 1).Logs[0]
	err := r.db.Do(t.Context(), sqldb.Write, func(tx *sqldb.Tx) error {
		a := appender{logs: lockLogs(tx, log)}
		tx.Queue(`UPDATE logs SET due_at = 0`)
		r.ok(tx.Send())
		a.touch(a.logs[log])
		a.write(tx)
		return nil
	})
	if err == nil || !strings.Contains(err.Error(), "updated since it was locked") {
		t.Errorf("got %v", err)
	}
}
