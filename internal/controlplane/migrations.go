package controlplane

import (
	"context"
	"embed"

	"github.com/ebbstream/ebb/internal/sqldb"
)

// Migrations run in the order of their names. They only add, so that the
// release before can still use the schema while a cluster rolls. Those that are
// due share one transaction with brokers at work, so they must be quick, and alter
// tables in the lock order.
//
//go:embed migrations/*.sql
var migrationFiles embed.FS

const (
	// schemaVersion is the number of the last migration.
	schemaVersion = 2
	// oldestUser is the oldest schema version whose release can use today's schema.
	oldestUser = 1
)

func migrate(ctx context.Context, db *sqldb.DB) error {
	files, err := migrationFiles.ReadDir("migrations")
	if err != nil {
		return err
	}
	var migrations []sqldb.Migration
	for _, file := range files {
		script, err := migrationFiles.ReadFile("migrations/" + file.Name())
		if err != nil {
			return err
		}
		migrations = append(migrations, sqldb.Migration{Script: string(script), MinCompatibleVersion: oldestUser})
	}
	return db.Migrate(ctx, sqldb.Lock{Class: migrationLocks}, migrations)
}
