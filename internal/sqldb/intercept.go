package sqldb

import (
	"context"
	"slices"
)

// RoundTrip is what a transaction sends at once.
type RoundTrip struct {
	SQL string // of its first statement, if it has one
	// Open says that the transaction has the write lock or a snapshot already, for which others may wait.
	Open bool
	// Commits says that it ends the transaction.
	Commits bool
	// Writes says that the transaction changes or locks rows, in this round trip or before.
	Writes bool
}

// An Interceptor decides whether and when a round trip is sent, and what its caller is told.
type Interceptor func(ctx context.Context, trip RoundTrip, send func(context.Context) error) error

// Intercept returns a DB on the connections of a SQLite one, which stay open when it is closed.
// It does not wait for the disk. It lets tests simulate several processes on one database.
func (db *DB) Intercept(around Interceptor) *DB {
	return &DB{engine: interceptedEngine{db.engine, around}, dialect: db.dialect}
}

type interceptedEngine struct {
	engine
	around Interceptor
}

func (interceptedEngine) close() error { return nil }

func (e interceptedEngine) begin(ctx context.Context, mode Mode) (session, error) {
	inner, err := e.engine.begin(ctx, mode)
	if err != nil {
		return nil, err
	}
	s := interceptedSession{inner.(*sqliteSession), e.around}
	s.unsynced = true
	return s, nil
}

type interceptedSession struct {
	*sqliteSession
	around Interceptor
}

func (s interceptedSession) send(ctx context.Context, statements []*Statement, commit bool) error {
	writes := s.conn == s.db.writer || slices.ContainsFunc(statements, func(s *Statement) bool { return s.writes })
	trip := RoundTrip{Open: s.open, Commits: commit, Writes: writes}
	if len(statements) > 0 {
		trip.SQL = statements[0].sql
	}
	return s.around(ctx, trip, func(ctx context.Context) error {
		err := s.sqliteSession.send(ctx, statements, commit)
		if !s.open { // so that a caller which is held up keeps no connection
			s.releaseConn(ctx)
		}
		return err
	})
}
