package sqldb

import "testing"

func TestOnlyTheTransactionThatAsksSkipsItsSync(t *testing.T) {
	onBothEngines(t, func(t *testing.T, db *DB) {
		query := `SELECT synchronous < 2 FROM pragma_synchronous`
		if db.Postgres() {
			query = `SELECT current_setting('synchronous_commit') = 'off'`
		}
		for i, want := range []bool{false, true, false, true, true, false} {
			var got bool
			err := db.Once(t.Context(), Write, func(tx *Tx) {
				if want {
					tx.SkipSync()
				}
				tx.Lock(Lock{})
				tx.Queue(SQL(query)).Into(&got)
			})
			if err != nil || got != want {
				t.Errorf("transaction %d: skips its sync = %t, %v; want %t", i, got, err, want)
			}
		}
	})
}
