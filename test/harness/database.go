package harness

import (
	"cmp"
	"context"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/ebbstream/ebb/internal/sqldb"
)

// RawDB runs SQL on a control plane of either kind. On SQLite, write only
// while no broker runs.
type RawDB struct {
	*sqldb.DB
	Stack *Stack
}

// DSN is the control plane's URL, or the path of its SQLite file.
func (s *Stack) DSN() string { return cmp.Or(s.Database, filepath.Join(s.DataDir, "ebb.db")) }

// OpenRawDB opens the control plane until the test ends.
func (s *Stack) OpenRawDB() RawDB {
	s.T.Helper()
	db, err := sqldb.Open(s.T.Context(), s.DSN())
	Must(s.T, err)
	s.T.Cleanup(func() { db.Close() })
	return RawDB{db, s}
}

// Exec runs one statement in a transaction of its own.
func (r RawDB) Exec(statement sqldb.SQL, args ...any) {
	r.Stack.T.Helper()
	Must(r.Stack.T, r.Once(r.Stack.T.Context(), sqldb.Long, func(tx *sqldb.Tx) { tx.Queue(statement, args...) }))
}

// PostgresConn connects to the PostgreSQL database until the test ends.
func (s *Stack) PostgresConn() *pgx.Conn {
	s.T.Helper()
	conn, err := pgx.Connect(s.T.Context(), s.Database)
	Must(s.T, err)
	s.T.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

// QueryInt runs a query that returns one integer.
func QueryInt(t testing.TB, conn *pgx.Conn, query string) int {
	t.Helper()
	var n int
	Must(t, conn.QueryRow(t.Context(), query).Scan(&n))
	return n
}
