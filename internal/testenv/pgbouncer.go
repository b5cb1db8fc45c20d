package testenv

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"
)

// pgBouncerConfig has fewer server connections than one broker may open, and
// hands them out in turn, so that a client's next transaction seldom gets the
// connection of its last. It wipes each one in between, which makes whatever
// relies on a session fail at once and not by chance.
const pgBouncerConfig = `
[databases]
* = host=%s port=%s
%s = host=%[1]s port=%[2]s dbname=postgres

[pgbouncer]
listen_addr = %[4]s
listen_port = %[5]s
unix_socket_dir =
auth_type = trust
auth_file = users.txt
pool_mode = transaction
default_pool_size = 10
server_round_robin = 1
; By default a login that a test cuts off has the pooler refuse clients for 15 s.
server_login_retry = 0
server_reset_query_always = 1
server_reset_query = RESET ALL; DEALLOCATE ALL; UNLISTEN *
log_connections = 0
log_disconnections = 0
`

// PgBouncer returns a URL for the same database as databaseURL, a URL from
// Postgres, that leads through a pooler in transaction mode until the test ends.
func PgBouncer(t testing.TB, databaseURL string) string {
	t.Helper()
	program, database := Program(t, "pgbouncer"), parseURL(t, databaseURL)
	pooler, err := startServer(serverSpec{
		name:         "pgbouncer",
		unprivileged: true,
		stopSignal:   "KILL",
		command: func(dir, host, port string) []string {
			const script = `printf %s "$1" >pgbouncer.ini && echo '"ebb" ""' >users.txt && exec "$0" pgbouncer.ini`
			config := fmt.Sprintf(pgBouncerConfig, database.Hostname(), database.Port(), filepath.Base(dir), host, port)
			return []string{"/bin/sh", "-c", script, program, config}
		},
		probe: func(ctx context.Context, dir, addr string) error {
			// Only this pooler knows a database of that name.
			_, err := execSQL(ctx, postgresURL(addr, filepath.Base(dir)), "SELECT")
			return err
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pooler.stop)
	database.Host = pooler.addr
	return database.String()
}
