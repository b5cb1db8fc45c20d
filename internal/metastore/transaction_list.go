package metastore

import (
	"cmp"
	"context"
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// isOpen selects the open rows of transactions through their index.
const isOpen = `idle_since = 9223372036854775807`

// Expired lists up to limit transactions that are to be aborted, the oldest first.
func (s *Transactions) Expired(ctx context.Context, limit int) (expired meta.ExpiredTransactions, err error) {
	err = s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		var id string
		tx.Queue(`SELECT coalesce(max(now_ms() - started_at), 0) FROM transactions WHERE ` + isOpen).Into(&expired.OldestMs)
		tx.Queue(`
			SELECT name FROM transactions
			WHERE `+isOpen+` AND (started_at + timeout_ms <= now_ms() OR leader_epoch <> (SELECT leader_epoch FROM cluster))
			ORDER BY started_at LIMIT $1`, limit).Into(&id).Each(func() { expired.IDs = append(expired.IDs, id) })
	})
	return expired, sqldb.Wrap(err, "look for expired transactions")
}

// List returns up to limit transactional ids that follow one, in the database's order, and its time.
// With onlyOpen it does not read the idle ones.
func (s *Transactions) List(ctx context.Context, onlyOpen bool, after string, limit int) (page []meta.Transaction, now int64, err error) {
	query := sqldb.SQL(selectTransactions + ` WHERE name > $1 ORDER BY name LIMIT $2`)
	if onlyOpen {
		query = selectTransactions + ` WHERE ` + isOpen + ` AND name > $1 ORDER BY name LIMIT $2`
	}
	err = s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		readClock(tx, &now)
		scanTransactions(tx.Queue(query, after, limit), func(t meta.Transaction) { page = append(page, t) })
	})
	return page, now, sqldb.Wrap(err, "list transactions")
}

// Describe fails with [meta.ErrUnknownTransactionalID] for an id that has no row. It leaves out
// the partitions of deleted topics.
func (s *Transactions) Describe(ctx context.Context, id string) (described meta.DescribedTransaction, err error) {
	if err := meta.CheckTransactionalID(id); err != nil {
		return described, err
	}
	err = s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		var (
			log meta.LogID
			p   meta.TopicPartition
		)
		scanTransactions(tx.Queue(selectTransactions+` WHERE name = $1`, id), func(t meta.Transaction) { described.Transaction = t })
		tx.Queue(`
			SELECT log_id, coalesce((SELECT name FROM topics WHERE id = (SELECT topic_id FROM logs WHERE id = log_id)), ''),
			       coalesce((SELECT partition_index FROM logs WHERE id = log_id), 0)
			FROM transaction_logs WHERE producer_id = (SELECT producer_id FROM transactions WHERE name = $1)`, id).
			Into(&log, &p.Topic, &p.Partition).Each(func() {
			if meta.IsInternalLog(log) {
				p = meta.InternalPartition(log)
			}
			if p.Topic != "" {
				described.Partitions = append(described.Partitions, p)
			}
		})
	})
	if err == nil && described.ID == "" {
		return described, meta.ErrUnknownTransactionalID
	}
	slices.SortFunc(described.Partitions, func(a, b meta.TopicPartition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return described, sqldb.Wrap(err, "describe a transaction")
}

// Open lists the producers that have records of an open transaction in some logs, the oldest of each
// log first. It reads up to limit for each, and leaves their sequence numbers at -1.
func (s *Transactions) Open(ctx context.Context, logs []meta.LogID, limit int) (open map[meta.LogID][]meta.ActiveProducer, err error) {
	err = s.db.Do(ctx, sqldb.Read, func(tx *sqldb.Tx) (err error) {
		open, err = readOpen(tx, logs, limit)
		return err
	})
	return open, sqldb.Wrap(err, "look for open transactions")
}

func readOpen(tx *sqldb.Tx, logs []meta.LogID, limit int) (map[meta.LogID][]meta.ActiveProducer, error) {
	var (
		open      = map[meta.LogID][]meta.ActiveProducer{}
		producers []int64
		log       meta.LogID
		p         = meta.ActiveProducer{LastSequence: -1}
	)
	tx.Queue(`
		SELECT t.log_id, t.producer_id, t.first_offset FROM $1 AS v CROSS JOIN transaction_logs AS t
		WHERE t.log_id == v.item AND t.first_offset <= coalesce(
			(SELECT nullif(first_offset, $3) FROM transaction_logs WHERE log_id = v.item ORDER BY first_offset LIMIT 1 OFFSET $2 - 1), $3 - 1)
		ORDER BY t.first_offset`, sqldb.Ints(logs), limit, never).
		Into(&log, &p.ID, &p.FirstOffset).Each(func() { open[log], producers = append(open[log], p), append(producers, p.ID) })
	if err := tx.Send(); err != nil || len(producers) == 0 {
		return open, err
	}
	byProducer := map[int64]meta.Transaction{}
	scanTransactions(tx.Queue(selectTransactions+` WHERE `+isOpen), func(t meta.Transaction) { byProducer[t.Producer.ID] = t })
	err := tx.Send()
	for _, some := range open {
		for i := range some {
			t := byProducer[some[i].ID]
			some[i].Epoch, some[i].TransactionalID, some[i].StartedAt = t.Producer.Epoch, t.ID, t.StartedAt
		}
	}
	return open, err
}

// Producers lists up to limit of a log's producers, those with an open transaction first.
func (s *Transactions) Producers(ctx context.Context, log meta.LogID, limit int) (all []meta.ActiveProducer, err error) {
	err = s.db.Do(ctx, sqldb.Read, func(tx *sqldb.Tx) error {
		open, err := readOpen(tx, []meta.LogID{log}, limit)
		var (
			p      = meta.ActiveProducer{FirstOffset: -1, StartedAt: -1}
			packed []byte
			places = map[int64]int{}
		)
		all = open[log]
		for i, p := range all {
			places[p.ID] = i
		}
		tx.Queue(`SELECT producer_id, epoch, batches FROM producers WHERE log_id = $1 ORDER BY producer_id DESC LIMIT $2`, log, limit).
			Into(&p.ID, &p.Epoch, &packed).Each(func() {
			sent := unpackBatches(packed)
			p.LastSequence = sent[len(sent)-1].last()
			if i, isOpen := places[p.ID]; isOpen {
				all[i].LastSequence = p.LastSequence
			} else if len(all) < limit {
				all = append(all, p)
			}
		})
		return err
	})
	return all, sqldb.Wrap(err, "list a partition's producers")
}
