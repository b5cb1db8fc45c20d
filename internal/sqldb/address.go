package sqldb

import "github.com/jackc/pgx/v5/pgtype"

// Address is the ctid of a row's version on PostgreSQL, by which an update finds it without an
// index. It is valid until the row is next changed, by this transaction too. A [Table] holds it
// in a column of type tid.
type Address int64

const offsetBits = 16

// ScanTID implements [pgtype.TIDScanner].
func (a *Address) ScanTID(tid pgtype.TID) error {
	*a = Address(tid.BlockNumber)<<offsetBits | Address(tid.OffsetNumber)
	return nil
}

func tidsOf(addresses []int64) pgtype.FlatArray[pgtype.TID] {
	tids := make([]pgtype.TID, len(addresses))
	for i, a := range addresses {
		tids[i] = pgtype.TID{BlockNumber: uint32(a >> offsetBits), OffsetNumber: uint16(a), Valid: true}
	}
	return tids
}

// ByEngine is a statement that has a text for each engine, such as one that uses an [Address].
type ByEngine struct{ Postgres, SQLite SQL }

// For returns the text that tx can run.
func (s ByEngine) For(tx *Tx) SQL {
	if tx.dialect.postgres {
		return s.Postgres
	}
	return s.SQLite
}
