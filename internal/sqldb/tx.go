package sqldb

import (
	"cmp"
	"context"
	"slices"
)

// Tx is an open transaction. It belongs to the function that was given it.
type Tx struct {
	ctx     context.Context
	dialect *dialect
	session session
	queued  []*Statement
	refused error // for the first statement that could not be translated
	failed  bool  // whether the database returned an error; not set by an error of the body

	afterCommit []func()
}

// Context is the one with which the transaction was begun.
func (tx *Tx) Context() context.Context { return tx.ctx }

// AfterCommit has f called if the commit is known to have succeeded.
func (tx *Tx) AfterCommit(f func()) { tx.afterCommit = append(tx.afterCommit, f) }

// Statement is a queued statement. Its results are there once it has been sent.
type Statement struct {
	*translation
	args []any
	into []any
	each func()
	rows int
	lock *advisory
}

// SQL is the text of one statement. The compiler converts only constants to it:
// values go in arguments.
type SQL string

// Queue adds a statement to the next round trip. One that is given an empty
// [Table] is left out, as it has no rows to work on. If the statement can't be
// translated, nothing more is sent: [Tx.Send] and the commit fail with the reason.
func (tx *Tx) Queue(sql SQL, args ...any) *Statement {
	translation, err := tx.dialect.translate(sql, args)
	statement := &Statement{translation: translation}
	if err != nil {
		tx.refused = cmp.Or(tx.refused, err)
	} else if !slices.ContainsFunc(args, isEmptyTable) {
		statement.args = tx.dialect.bind(args)
		tx.queued = append(tx.queued, statement)
	}
	return statement
}

// Into has each row scanned into the variables that columns point to.
func (s *Statement) Into(columns ...any) *Statement {
	s.into = columns
	return s
}

// Each has row called after each row is scanned.
func (s *Statement) Each(row func()) *Statement {
	s.each = row
	return s
}

// Rows is the number of rows that the statement returned or changed.
func (s *Statement) Rows() int { return s.rows }

// SkipSync lets the transaction commit without waiting for the disk, so that a crash
// may undo it, though only together with all later ones. It is for work that would
// be done again. Call it before the first write or lock.
func (tx *Tx) SkipSync() {
	if s, ok := tx.session.(*sqliteSession); ok {
		s.unsynced = true
	} else if tx.dialect.postgres {
		tx.Queue(`SELECT set_config('synchronous_commit', 'off', true)`)
	}
}

// Send runs the queued statements in order, in one round trip.
func (tx *Tx) Send() error {
	if len(tx.queued) == 0 {
		return tx.refused
	}
	return tx.send(false)
}

func (tx *Tx) send(commit bool) error {
	if tx.refused != nil {
		return tx.refused
	}
	statements := tx.queued
	tx.queued = nil
	err := tx.session.send(tx.ctx, statements, commit)
	tx.failed = tx.failed || err != nil
	return err
}

// cursor is what the two drivers' results have in common.
type cursor interface {
	Next() bool
	Scan(into ...any) error
	Err() error
}

func (s *Statement) scan(rows cursor) error {
	for rows.Next() {
		if err := rows.Scan(s.into...); err != nil {
			return err
		}
		s.rows++
		if s.each != nil {
			s.each()
		}
	}
	return rows.Err()
}

// Lock names an advisory lock. Whoever takes one holds it until the
// transaction ends.
type Lock struct{ Class, ID int32 }

// advisory is what SQLite needs to know of a statement that takes locks.
type advisory struct {
	tries []Lock // none if the statement waits for its lock
	won   func(Lock)
}

// Lock queues a wait for an exclusive lock.
func (tx *Tx) Lock(lock Lock) {
	tx.Queue(`SELECT pg_advisory_xact_lock($1, $2)`, lock.Class, lock.ID).lock = &advisory{}
}

// LockShared queues a wait for a shared lock.
func (tx *Tx) LockShared(lock Lock) {
	tx.Queue(`SELECT pg_advisory_xact_lock_shared($1, $2)`, lock.Class, lock.ID).lock = &advisory{}
}

// TryLock queues an attempt at an exclusive lock, without waiting. A lock that is taken this
// way must never be taken with [Tx.Lock] or [Tx.LockShared].
func (tx *Tx) TryLock(lock Lock, won *bool) {
	*won = false
	tx.Queue(`SELECT pg_try_advisory_xact_lock($1, $2)`, lock.Class, lock.ID).Into(won).
		lock = &advisory{[]Lock{lock}, func(Lock) { *won = true }}
}

// TryLocks is [Tx.TryLock] for many locks of one class, whose ids fit an int32.
// The result holds those that were won, once the statement is sent.
func TryLocks[ID ~int32 | ~int64](tx *Tx, class int32, ids []ID) map[ID]bool {
	var (
		won   = make(map[ID]bool, len(ids))
		tries = make([]Lock, len(ids))
		id    ID
	)
	for i, id := range ids {
		tries[i] = Lock{class, int32(id)}
	}
	tx.Queue(`SELECT item FROM $2 AS v WHERE pg_try_advisory_xact_lock($1, item::integer)`, class, Ints(ids)).
		Into(&id).Each(func() { won[id] = true }).
		lock = &advisory{tries, func(lock Lock) { won[ID(lock.ID)] = true }}
	return won
}
