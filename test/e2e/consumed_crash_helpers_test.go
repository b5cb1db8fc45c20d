package e2e

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/jackc/pgx/v5"
	_ "modernc.org/sqlite" // for the triggers of the embedded stack

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// A killPoint is a change of rows that only one kind of transaction makes, when it
// has written some of its work and not yet all. A trigger there stalls a broker.
type killPoint struct{ name, event, condition string }

var killPoints = []killPoint{
	{"trim", "UPDATE OF start_offset ON logs", "NEW.start_offset > OLD.start_offset"},
	{"purge", "UPDATE OF refs ON objects", "NEW.refs < OLD.refs"},
	{"delivery", "DELETE ON delayed", "true"},
}

// killInsidePostgres starts a broker, and kills it while its transaction waits at the
// kill point, which is then rolled back. With inCommit it waits in its COMMIT instead,
// which takes effect though the broker never learns of that.
func killInsidePostgres(s *harness.Stack, at killPoint, inCommit bool, start func(flags ...string) *harness.Broker) {
	t, conn := s.T, s.PostgresConn()
	exec := func(sql string) {
		t.Helper()
		_, err := conn.Exec(t.Context(), sql)
		harness.Must(t, err)
	}
	// The trigger stays, as to drop it would lock its table. It knows the broker by name.
	name, when, outcome := at.name+"_midway", "IMMEDIATE", "aborted"
	if inCommit {
		name, when, outcome = at.name+"_in_commit", "DEFERRED", "committed"
	}
	exec(`CREATE OR REPLACE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
		AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END'`)
	exec(fmt.Sprintf(`CREATE CONSTRAINT TRIGGER %[1]s AFTER %[2]s INITIALLY %[3]s FOR EACH ROW
		WHEN (%[4]s AND current_setting('application_name') = '%[1]s') EXECUTE FUNCTION stall()`, name, at.event, when, at.condition))

	b := start("--control-plane", s.Database+"&application_name="+name)
	exec(`SELECT pg_advisory_lock(1)`)
	var pid, transaction string
	testenv.Eventually(t, "a stall at "+name, func() bool {
		err := conn.QueryRow(t.Context(), `
			SELECT pid::text, backend_xid::text FROM pg_stat_activity JOIN pg_locks USING (pid)
			WHERE datname = current_database() AND locktype = 'advisory' AND classid = 0 AND objid = 1 AND NOT granted`).Scan(&pid, &transaction)
		if !errors.Is(err, pgx.ErrNoRows) {
			harness.Must(t, err)
		}
		return err == nil
	})
	status := func() (status string) {
		harness.Must(t, conn.QueryRow(t.Context(), `SELECT pg_xact_status('`+transaction+`')`).Scan(&status))
		return status
	}
	b.Kill()
	harness.WantEqual(t, name+" after the kill", status(), "in progress")

	if inCommit {
		exec(`SELECT pg_advisory_unlock(1)`)
	} else {
		exec(`SELECT pg_terminate_backend(` + pid + `)`) // or it would go on with what it was sent
	}
	testenv.Eventually(t, "the transaction to end", func() bool { return status() != "in progress" })
	harness.WantEqual(t, name+" in the end", status(), outcome)
	exec(`SELECT pg_advisory_unlock_all()`)
	expireLease(s, b)
}

// killInsideSQLite starts the one broker, and kills it while its transaction spins at
// the kill point. Before that it writes more than SQLite caches, so that the half-done
// work is in the write-ahead log, where the test sees it and recovery must pass it over.
func killInsideSQLite(s *harness.Stack, at killPoint, start func(flags ...string) *harness.Broker) {
	fill := at.name[:1]
	alterDatabase(s, fmt.Sprintf(`
		CREATE TABLE ballast (data);
		CREATE TRIGGER stall AFTER %s WHEN %s BEGIN
			INSERT INTO ballast VALUES (printf('%%.*c', 4000000, '%s'));
			SELECT count(*) FROM (WITH RECURSIVE spin(n) AS (SELECT 1 UNION ALL SELECT n FROM spin) SELECT n FROM spin);
		END`, at.event, at.condition, fill))

	b := start()
	testenv.Eventually(s.T, "a stall in a "+at.name, func() bool {
		log, err := os.ReadFile(filepath.Join(s.DataDir, "ebb.db-wal"))
		harness.Must(s.T, err)
		return bytes.Contains(log, bytes.Repeat([]byte(fill), 1000))
	})
	b.Kill()
	alterDatabase(s, `DROP TRIGGER stall; DROP TABLE ballast`)
}

// alterDatabase runs statements on the control plane. On the embedded stack, no
// broker may be running.
func alterDatabase(s *harness.Stack, statements string) {
	s.T.Helper()
	if s.Database != "" {
		_, err := s.PostgresConn().Exec(s.T.Context(), statements)
		harness.Must(s.T, err)
		return
	}
	db, err := sql.Open("sqlite", filepath.Join(s.DataDir, "ebb.db"))
	harness.Must(s.T, err)
	defer db.Close()
	_, err = db.ExecContext(s.T.Context(), statements)
	harness.Must(s.T, err)
}
