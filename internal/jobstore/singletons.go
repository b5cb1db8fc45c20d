package jobstore

import (
	"context"
	"time"

	"github.com/ebbstream/ebb/internal/dbclass"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// Singletons implements [scheduler.SingletonStore]. It is safe for concurrent use.
type Singletons struct{ db *sqldb.DB }

// NewSingletons returns the singletons of a database.
func NewSingletons(db *sqldb.DB) *Singletons { return &Singletons{db} }

// Load returns a job's value and the database's time.
func (s *Singletons) Load(ctx context.Context, job string) (value []byte, now time.Time, err error) {
	var millis int64
	err = s.db.Once(dbclass.With(ctx, dbclass.Jobs), sqldb.Read, func(tx *sqldb.Tx) {
		tx.Queue(`SELECT state FROM singletons WHERE name = $1`, job).Into(&value)
		tx.Queue(`SELECT now_ms()`).Into(&millis)
	})
	return value, time.UnixMilli(millis).UTC(), sqldb.Wrap(err, "read a singleton's state")
}

// CompareAndSwap stores next if the job's value is still old.
func (s *Singletons) CompareAndSwap(ctx context.Context, job string, old, next []byte) (swapped bool, err error) {
	var written *sqldb.Statement
	err = s.db.Once(dbclass.With(ctx, dbclass.Jobs), sqldb.Write, func(tx *sqldb.Tx) {
		if len(old) == 0 {
			written = tx.Queue(`INSERT INTO singletons (name, state) VALUES ($1, $2) ON CONFLICT DO NOTHING`, job, next)
		} else {
			written = tx.Queue(`UPDATE singletons SET state = $3 WHERE name = $1 AND state = $2`, job, old, next)
		}
	})
	return err == nil && written.Rows() == 1, sqldb.Wrap(err, "store a singleton's state")
}
