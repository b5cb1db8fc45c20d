// Package jobstore keeps in the control plane what all brokers share about their jobs:
// the pauses, the state of singletons, and the time of the last forced shutdown.
package jobstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ebbstream/ebb/internal/events"
	"github.com/ebbstream/ebb/internal/sqldb"
)

const maxPauseReason = 200

// ErrInvalidReason refuses the reason that was given for a pause.
var ErrInvalidReason = errors.New("invalid reason")

// Pause keeps every broker from running a job.
type Pause struct {
	Since  time.Time
	Reason string
}

// State is what each broker keeps up with for the sake of its jobs.
type State struct {
	Now            time.Time        // by the clock of the other times
	Pauses         map[string]Pause // by job
	ForcedShutdown time.Time        // the last of any broker; zero if there was none
}

// Store is safe for concurrent use.
type Store struct{ db *sqldb.DB }

// New returns the state of the jobs in a database.
func New(db *sqldb.DB) *Store { return &Store{db} }

// State reads a few rows, whatever the cluster's size.
func (s *Store) State(ctx context.Context) (State, error) {
	var (
		pauses      = make(map[string]Pause)
		now, forced int64
	)
	err := s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		var (
			job, reason string
			at          int64
		)
		tx.Queue(`SELECT name, paused_at, reason FROM job_pauses`).
			Into(&job, &at, &reason).Each(func() { pauses[job] = Pause{time.UnixMilli(at), reason} })
		tx.Queue(`SELECT value, now_ms() FROM counters WHERE name = 'forced_shutdown_at'`).Into(&forced, &now)
	})
	if err != nil {
		return State{}, sqldb.Wrap(err, "read the jobs' pauses")
	}
	state := State{Now: time.UnixMilli(now), Pauses: pauses}
	if forced != 0 {
		state.ForcedShutdown = time.UnixMilli(forced)
	}
	return state, nil
}

// Pause pauses all of jobs or none. A job that is paused already keeps its
// time, and its reason unless there is a new one.
func (s *Store) Pause(ctx context.Context, reason string, jobs ...string) error {
	if len(reason) > maxPauseReason || !utf8.ValidString(reason) || strings.ContainsRune(reason, 0) {
		return fmt.Errorf("%w: want up to %d bytes of UTF-8 without NUL", ErrInvalidReason, maxPauseReason)
	}
	return sqldb.Wrap(s.db.Once(ctx, sqldb.Write, func(tx *sqldb.Tx) {
		for _, job := range jobs {
			tx.Queue(`
				INSERT INTO job_pauses (name, paused_at, reason) VALUES ($1, now_ms(), $2)
				ON CONFLICT (name) DO UPDATE SET reason = excluded.reason WHERE excluded.reason <> ''`, job, reason)
			events.Record(tx, events.Change{Action: events.JobPause, Subject: job, Key: "reason", New: reason})
		}
	}), "store a pause")
}

// Resume ends a job's pause, if it has one.
func (s *Store) Resume(ctx context.Context, job string) error {
	return sqldb.Wrap(s.db.Do(ctx, sqldb.Write, func(tx *sqldb.Tx) error {
		var reason string
		paused := tx.Queue(`DELETE FROM job_pauses WHERE name = $1 RETURNING reason`, job).Into(&reason)
		err := tx.Send()
		if paused.Rows() > 0 {
			events.Record(tx, events.Change{Action: events.JobResume, Subject: job, Key: "reason", Old: reason})
		}
		return err
	}), "end a pause")
}

// RecordForcedShutdown notes that a broker has just had to cancel work to stop.
func (s *Store) RecordForcedShutdown(ctx context.Context) error {
	return sqldb.Wrap(s.db.Once(ctx, sqldb.Urgent, func(tx *sqldb.Tx) {
		tx.Queue(`UPDATE counters SET value = now_ms() WHERE name = 'forced_shutdown_at'`)
	}), "record a forced shutdown")
}
