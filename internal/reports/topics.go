package reports

import (
	"context"

	"github.com/ebbstream/ebb/internal/sqldb"
)

// TopicSize is what a topic's logs hold.
type TopicSize struct {
	Name                    string
	Partitions              int
	Records, Bytes, Delayed int64
}

// TopicSizes sums up the topics whose ids follow after, until it has read limit
// partitions or more. next is the after of the following call, and 0 at the end.
func (s *Reports) TopicSizes(ctx context.Context, after int64, limit int) (sizes []TopicSize, next int64, err error) {
	err = s.db.Do(ctx, sqldb.Read, func(tx *sqldb.Tx) error {
		var (
			ids   []int64
			place = make(map[int64]int)
			id    int64
			row   TopicSize
		)
		room := limit
		tx.Queue(`SELECT id, name, partitions FROM topics WHERE id > $1 ORDER BY id LIMIT $2`, after, limit).
			Into(&id, &row.Name, &row.Partitions).Each(func() {
			if room > 0 {
				ids, place[id], sizes = append(ids, id), len(sizes), append(sizes, row)
				if room -= row.Partitions; room <= 0 {
					next = id
				}
			}
		})
		if err := tx.Send(); err != nil {
			return err
		}
		tx.Queue(`
			SELECT topic_id, CAST(sum(end_offset - start_offset) AS bigint), CAST(sum(end_position - start_position) AS bigint),
			       CAST(sum(delayed) AS bigint)
			FROM logs WHERE topic_id IN $1 GROUP BY topic_id`, sqldb.Ints(ids)).
			Into(&id, &row.Records, &row.Bytes, &row.Delayed).Each(func() {
			size := &sizes[place[id]]
			size.Records, size.Bytes, size.Delayed = row.Records, row.Bytes, row.Delayed
		})
		return nil
	})
	return sizes, next, sqldb.Wrap(err, "sum up the topics")
}
