// Package schema has the control plane's migrations and the classes of its advisory
// locks, which every package with SQL of its own shares.
package schema

import (
	"context"
	"embed"
	"io/fs"

	"github.com/ebbstream/ebb/internal/sqldb"
)

// Migrations run in the order of their names. They only add, so that the
// release before can still use the schema while a cluster rolls. Those that are
// due share one transaction with brokers at work, so they must be quick, and begin
// with LockTables for the tables that they alter.
//
//go:embed migrations/*.sql
var files embed.FS

//go:embed fence.sql
var fenceScript string

// minCompatibleVersion is the oldest schema version whose release can use today's schema,
// at format level 1.
const minCompatibleVersion = 1

// Classes of advisory locks. The high bytes spell "ebb", to stay clear of other
// programs' locks. Brokers of different releases must agree on them, so add only at the end.
const (
	migrationLocks int32 = 0x65626200 + iota
	CatalogLocks
	PurgeLocks
	TrimLocks // one for each log
	MembershipLocks
	DeliveryLocks
	SweepLocks
	OffsetsLocks // one for each stripe of topics
)

// Version is the number of the last migration.
func Version() int { return len(migrationPaths()) }

func migrationPaths() []string {
	paths, _ := fs.Glob(files, "migrations/*.sql") // fails only for a malformed pattern
	return paths
}

// Migrate creates the schema, or brings it up to date, unless one of checks refuses it.
func Migrate(ctx context.Context, db *sqldb.DB, checks ...sqldb.SchemaCheck) error {
	var migrations []sqldb.Migration
	for _, path := range migrationPaths() {
		script, err := files.ReadFile(path)
		if err != nil {
			return err
		}
		migrations = append(migrations, sqldb.Migration{Script: string(script), MinCompatibleVersion: minCompatibleVersion})
	}
	return db.Migrate(ctx, sqldb.Lock{Class: migrationLocks}, migrations, checks...)
}

// RefuseRelease1 queues the change after which release 1 does not start on the database.
func RefuseRelease1(tx *sqldb.Tx) {
	tx.Queue(`UPDATE schema_versions SET oldest_user = 2 WHERE version = 2`)
}

// FenceRelease1 stops a release 1 broker that has started already. It is for PostgreSQL,
// and sends what is queued.
func FenceRelease1(tx *sqldb.Tx) error { return tx.RunScript(fenceScript) }
