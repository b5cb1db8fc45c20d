package metastore

import (
	"context"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// BoundsSums sums up the bounds of logs, for each block that has one which is not deleted.
// It tells whether [Logs.Bounds] is worth calling, in a fraction of its rows.
func (s *Logs) BoundsSums(ctx context.Context, ids []meta.LogID) (map[meta.LogBlock]meta.BoundsSum, error) {
	sums := make(map[meta.LogBlock]meta.BoundsSum)
	err := s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		var (
			block meta.LogBlock
			sum   meta.BoundsSum
		)
		tx.Queue(`
			SELECT id / $2, count(*), CAST(sum(start_offset + end_offset) AS bigint)
			FROM logs WHERE id IN $1 AND NOT deleted GROUP BY 1`, sqldb.Ints(ids), meta.LogsPerBlock).
			Into(&block, &sum.Logs, &sum.Offsets).Each(func() { sums[block] = sum })
	})
	return sums, sqldb.Wrap(err, "sum up the bounds of logs")
}
