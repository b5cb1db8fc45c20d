package sqldb

import (
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
)

func TestAMigrationGivesWayToATransactionThatItWouldDeadlockWith(t *testing.T) {
	t.Parallel()
	db, err := Open(t.Context(), testenv.Postgres(t))
	ok(t, err)
	defer db.Close()
	migrations := []Migration{
		{Script: `CREATE TABLE a (n integer); CREATE TABLE b (n integer);`},
		// The sleep is the rest of a long migration, after which the other would be the one to find the deadlock.
		{Script: `{{.LockTables "a, b"}} ALTER TABLE a ADD COLUMN m integer; SELECT pg_sleep(0.5); ALTER TABLE b ADD COLUMN m integer;`},
	}
	ok(t, db.Migrate(t.Context(), Lock{}, migrations[:1]))

	migrated := make(chan error, 1)
	ok(t, db.Do(t.Context(), Write, func(tx *Tx) error {
		tx.Queue(`SELECT count(*) FROM b`)
		ok(t, tx.Send())
		go func() { migrated <- db.Migrate(t.Context(), Lock{}, migrations) }()
		testenv.Eventually(t, "the migration to hold the first table", func() (held bool) {
			tx.Queue(`SELECT count(*) > 0 FROM pg_locks WHERE relation = CAST('a' AS regclass) AND mode = 'AccessExclusiveLock' AND granted`).Into(&held)
			ok(t, tx.Send())
			return held
		})
		tx.Queue(`SELECT count(*) FROM a`)
		return nil
	}))
	ok(t, <-migrated)
}
