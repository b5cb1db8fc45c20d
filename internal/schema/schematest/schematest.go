// Package schematest gives the tests of a package that has its own SQL a database.
package schematest

import (
	"testing"

	"github.com/ebbstream/ebb/internal/schema"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// Open returns the database at dsn with today's schema, and closes it when the test ends.
func Open(t testing.TB, dsn string) *sqldb.DB {
	t.Helper()
	db, err := sqldb.Open(t.Context(), dsn)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := db.Close(); err != nil {
			t.Error(err)
		}
	})
	if err := schema.Migrate(t.Context(), db); err != nil {
		t.Fatal(err)
	}
	return db
}
