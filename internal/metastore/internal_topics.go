package metastore

import (
	"context"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// InternalInUse names the internal topics that Kafka would have created by now. It names none
// while a release 1 broker runs: a client that asked that one for such a topic could create it.
func (s *Topics) InternalInUse(ctx context.Context) (names []string, err error) {
	var older *sqldb.Statement
	err = s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		names = nil
		ifAny := func(rows *sqldb.Statement, name string) {
			rows.Into(new(int)).Each(func() { names = append(names, name) })
		}
		ifAny(tx.Queue(`SELECT 1 FROM groups LIMIT 1`), meta.OffsetsTopic)
		ifAny(tx.Queue(`SELECT 1 FROM transactions LIMIT 1`), meta.TransactionsTopic)
		older = tx.Queue(selectRelease1Brokers).Into(new(int32))
	})
	if err != nil || older.Rows() > 0 {
		return nil, sqldb.Wrap(err, "look for internal topics in use")
	}
	return names, nil
}
