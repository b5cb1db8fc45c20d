package sqldb

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/jobmetrics/metricstest"
	"github.com/ebbstream/ebb/internal/testenv"
)

// The servers are the test's own, since a transaction in any database holds back all of them.
func TestAnOldSnapshotIsReportedWithItsHolderToARoleWithoutPrivileges(t *testing.T) {
	t.Parallel()
	const gauge = "ebb_controlplane_oldest_snapshot_age_seconds"
	servers := testenv.ReplicatePostgres(t)
	connect := func(url string) *pgx.Conn {
		conn, err := pgx.Connect(t.Context(), url)
		ok(t, err)
		t.Cleanup(func() { conn.PgConn().Conn().Close() })
		return conn
	}
	exec := func(conn *pgx.Conn, statements ...string) {
		for _, sql := range statements {
			_, err := conn.Exec(t.Context(), sql)
			ok(t, err)
		}
	}
	admin, dump, standby := connect(servers.Primary()), connect(servers.Primary()+"&application_name=pg_dump"), connect(servers.Standby())
	await := func(condition string) {
		testenv.Eventually(t, condition, func() (holds bool) {
			ok(t, admin.QueryRow(t.Context(), `SELECT `+condition).Scan(&holds))
			return holds
		})
	}
	exec(admin, `CREATE ROLE plain LOGIN`, `GRANT CREATE ON SCHEMA public TO plain`, `ALTER SYSTEM SET autovacuum = off`, `SELECT pg_reload_conf()`)
	db := open(t, strings.Replace(servers.Primary(), "ebb@", "plain@", 1))

	const snapshot = `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`
	session := fmt.Sprintf("pid %d, application 'pg_dump', user 'ebb'", dump.PgConn().PID())
	for _, c := range []struct {
		holder, remedy string
		hold, release  func()
	}{
		{session, "pg_terminate_backend", func() { exec(dump, snapshot) }, func() { exec(dump, `ROLLBACK`) }},
		{
			session, "pg_terminate_backend", // and not the later snapshot, which has the same xmin
			func() { exec(dump, `BEGIN; SELECT pg_current_xact_id()`); exec(connect(servers.Primary()), snapshot) },
			func() {
				exec(dump, `ROLLBACK`)
				exec(admin, `SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE state = 'idle in transaction' AND usename = 'ebb'`)
			},
		},
		{
			"the standby 'ebb-test", "hot_standby_feedback",
			func() {
				exec(standby, `ALTER SYSTEM SET hot_standby_feedback = on`, `SELECT pg_reload_conf()`, snapshot)
				await(`backend_xmin IS NOT NULL FROM pg_stat_replication`)
			},
			func() {
				exec(standby, `ROLLBACK`, `ALTER SYSTEM SET hot_standby_feedback = off`, `SELECT pg_reload_conf()`)
				await(`backend_xmin IS NULL FROM pg_stat_replication`)
			},
		},
		{
			"the replication slot 'forgotten'", "pg_drop_replication_slot('forgotten')",
			func() {
				exec(admin, `SELECT pg_create_physical_replication_slot('forgotten')`)
				exec(standby, `ALTER SYSTEM SET hot_standby_feedback = on`, `ALTER SYSTEM SET primary_slot_name = forgotten`, `SELECT pg_reload_conf()`)
				await(`xmin IS NOT NULL FROM pg_replication_slots`)
				servers.Link.Refuse()
				await(`NOT active FROM pg_replication_slots`)
			},
			func() { exec(admin, `SELECT pg_drop_replication_slot('forgotten')`) },
		},
	} {
		var logs testenv.Logs
		registry, now := prometheus.NewRegistry(), time.Now()
		w, err := db.WatchSnapshots(logs.Logger(), registry)
		ok(t, err)
		w.Close() // the test makes the checks
		checkAfter := func(wait time.Duration, wantAge float64, wantWarnings int) {
			t.Helper()
			exec(admin, `SELECT pg_current_xact_id()`)
			now = now.Add(wait)
			ok(t, w.check(t.Context(), now))
			metricstest.Expect(t, registry, gauge, wantAge)
			if len(logs.AtLeast(slog.LevelWarn)) != wantWarnings || len(logs.Find(slog.LevelWarn, c.holder, c.remedy)) != wantWarnings {
				t.Fatalf("want %d warnings of %s, got:\n%s", wantWarnings, c.holder, &logs)
			}
		}
		checkAfter(0, 0, 0)
		c.hold()
		checkAfter(time.Hour, 0, 0)
		checkAfter(59*time.Second, 59, 0)
		checkAfter(time.Second, 60, 1)
		checkAfter(9*time.Minute, 600, 1)
		checkAfter(time.Minute, 660, 2)
		c.release()
		checkAfter(time.Second, 0, 2)
		if len(logs.Find(slog.LevelInfo, "has ended")) != 1 {
			t.Errorf("the end of %s was not logged:\n%s", c.holder, &logs)
		}
	}
}
