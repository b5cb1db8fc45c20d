// Package reports sums up the control plane for the status: the sizes of topics, the lag
// of groups, and the objects that wait for the cleaner. Each call reads a bounded number
// of rows from one snapshot, and locks nothing.
package reports

import "github.com/ebbstream/ebb/internal/sqldb"

// Reports is safe for concurrent use.
type Reports struct{ db *sqldb.DB }

// New returns the reports on a database.
func New(db *sqldb.DB) *Reports { return &Reports{db} }
