package testenv

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

// Postgres returns the URL of an empty database that is dropped when the test
// ends. Its user is a superuser and needs no password.
func Postgres(t testing.TB) string {
	t.Helper()
	addr := shared.postgres.addr(t, postgresSpec(t))

	name := "test_" + strings.ToLower(rand.Text())
	administer := func(sql string) {
		ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
		defer cancel()
		if _, err := execSQL(ctx, postgresURL(addr, "postgres"), sql); err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
	}
	administer("CREATE DATABASE " + name)
	t.Cleanup(func() { administer("DROP DATABASE IF EXISTS " + name + " WITH (FORCE)") })
	return postgresURL(addr, name)
}

// LogicalPostgres starts a server with wal_level=logical until the test ends, and
// returns the URL of an empty database. Its user is as for [Postgres].
func LogicalPostgres(t testing.TB) string {
	t.Helper()
	spec := postgresSpec(t)
	command := spec.command
	spec.command = func(dir, host, port string) []string { return append(command(dir, host, port), "--wal_level=logical") }
	return postgresURL(startOwn(t, spec).addr, "postgres")
}

func postgresURL(addr, database string) string {
	return "postgres://ebb@" + addr + "/" + database + "?sslmode=disable"
}

// PostgresProgram returns the path of a program such as pg_dump, of the same
// installation as the server. Only postgres itself may be linked to.
func PostgresProgram(t testing.TB, name string) string {
	t.Helper()
	server, err := filepath.EvalSymlinks(Program(t, "postgres"))
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(filepath.Dir(server), name)
}

// startOwn starts a server that lives until the test ends.
func startOwn(t testing.TB, spec serverSpec) *server {
	t.Helper()
	own, err := startServer(spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(own.stop)
	return own
}

func postgresSpec(t testing.TB) serverSpec {
	t.Helper()
	program := PostgresProgram(t, "postgres")
	fsync := strconv.FormatBool(os.Getenv("EBB_TEST_FSYNC") == "true")
	return serverSpec{
		name:         "postgres",
		unprivileged: true,
		stopSignal:   "QUIT", // Ends every session and frees shared memory, with no checkpoint.
		env:          []string{"LC_ALL=C"},
		setup: []string{
			PostgresProgram(t, "initdb"),
			"--pgdata=data", "--username=ebb", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync",
		},
		command: func(dir, host, port string) []string {
			return []string{
				program, "-D", "data", "-h", host, "-p", port,
				"--unix_socket_directories=", "--max_connections=300",
				"--cluster_name=" + filepath.Base(dir),
				"--fsync=" + fsync, "--full_page_writes=" + fsync,
			}
		},
		probe: func(ctx context.Context, dir, addr string) error {
			results, err := execSQL(ctx, postgresURL(addr, "postgres"), "SHOW cluster_name")
			if err != nil {
				return err
			}
			if name := string(results[0].Rows[0][0]); name != filepath.Base(dir) {
				return fmt.Errorf("%s belongs to the server %q", addr, name)
			}
			return nil
		},
	}
}

// execSQL runs sql on a connection of its own.
func execSQL(ctx context.Context, url, sql string) ([]*pgconn.Result, error) {
	conn, err := pgconn.Connect(ctx, url)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	return conn.Exec(ctx, sql).ReadAll()
}
