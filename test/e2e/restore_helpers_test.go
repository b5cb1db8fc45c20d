package e2e

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	_ "modernc.org/sqlite" // the driver "sqlite"

	"github.com/ebbstream/ebb/internal/restore"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// pgTool is a client program of the same installation as the server.
func pgTool(s *harness.Stack, name string, args ...string) harness.Command {
	return harness.Command{Program: testenv.PostgresProgram(s.T, name), Args: args}
}

func sqliteFile(s *harness.Stack) string { return filepath.Join(s.DataDir, "ebb.db") }

// execSQL runs a statement behind the brokers' backs, on either engine.
func execSQL(s *harness.Stack, statement string) {
	s.T.Helper()
	if s.Database != "" {
		_, err := s.PostgresConn().Exec(s.T.Context(), statement)
		harness.Must(s.T, err)
		return
	}
	db, err := sql.Open("sqlite", sqliteFile(s)+"?_pragma=busy_timeout(60000)")
	harness.Must(s.T, err)
	defer db.Close()
	_, err = db.ExecContext(s.T.Context(), statement)
	harness.Must(s.T, err)
}

// backUp copies the database as the manual says, while brokers may run.
func backUp(s *harness.Stack) (file string) {
	s.T.Helper()
	file = filepath.Join(s.T.TempDir(), "backup")
	if s.Database == "" {
		execSQL(s, "VACUUM INTO '"+file+"'")
	} else {
		pgTool(s, "pg_dump", "--format=custom", "--file", file, s.Database).Succeeds(s.T)
	}
	return file
}

// loadBackup leads later commands to a database that holds the backup.
func loadBackup(s *harness.Stack, file string) {
	s.T.Helper()
	if s.Database != "" {
		s.Database = testenv.Postgres(s.T)
		s.Flags = append(s.Flags, "--control-plane", s.Database)
		pgTool(s, "pg_restore", "--single-transaction", "--no-owner", "--dbname", s.Database, file).Succeeds(s.T)
		return
	}
	data, err := os.ReadFile(file)
	harness.Must(s.T, err)
	harness.Must(s.T, errors.Join(os.RemoveAll(sqliteFile(s)+"-wal"), os.RemoveAll(sqliteFile(s)+"-shm"), os.WriteFile(sqliteFile(s), data, 0o600)))
}

func restoreCommand(s *harness.Stack, flags ...string) harness.Command {
	return harness.Ebb(slices.Concat([]string{"restore"}, s.Flags, flags)...)
}

func restoreReport(s *harness.Stack, flags ...string) (report restore.Report) {
	s.T.Helper()
	harness.Must(s.T, json.Unmarshal([]byte(restoreCommand(s, append(flags, "--json")...).Succeeds(s.T)), &report))
	return report
}

// stableAddress gives clients one address that outlives brokers, and lets a test
// choose when they find the next.
type stableAddress struct {
	to atomic.Pointer[harness.Broker]
}

func (w *stableAddress) client(b *harness.Broker, options ...kgo.Opt) *kgo.Client {
	w.to.Store(b)
	// A broker that stops may close a connection before its first answer, which the client would take for missing TLS.
	options = append(options, kgo.AlwaysRetryEOF())
	return b.Client(append(options, kgo.MetadataMinAge(100*time.Millisecond), kgo.Dialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
		if b := w.to.Load(); b != nil {
			return new(net.Dialer).DialContext(ctx, network, b.Kafka)
		}
		return nil, &net.OpError{Op: "dial", Net: network, Err: errors.New("no broker")}
	}))...)
}
