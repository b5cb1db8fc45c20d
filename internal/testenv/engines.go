package testenv

import (
	"path/filepath"
	"testing"
)

// OnBothEngines runs test on an empty SQLite database and on an empty PostgreSQL one, in
// parallel with each other and with other tests.
func OnBothEngines(t *testing.T, test func(t *testing.T, dsn string)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, filepath.Join(t.TempDir(), "ebb.db"))
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		test(t, Postgres(t))
	})
}
