package metastore

import (
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// restoredPrefix begins the transactional id that a restore makes up for a producer that it
// knows only from a footer.
const restoredPrefix = "ebb-restored-"

// recoverTransactions queues what the footers say of the transactions in a recovered log. An aborted
// range whose control record lies beyond the end stays open, for a broker to abort again.
func recoverTransactions(tx *sqldb.Tx, l meta.RecoveredLog) {
	replaced, aborted := sqldb.NewTable("log_id, from_offset, chunk_end"), sqldb.NewTable(abortedColumns)
	open, producers := sqldb.NewTable("producer_id, log_id, first_offset"), []int64{}
	for _, r := range l.Taken {
		replaced.Add(l.Log, r.First, r.Last+1)
	}
	for _, r := range l.Aborted {
		if r.Last < l.End {
			aborted.Add(l.Log, r.Last, r.First, 0, r.ProducerID)
		} else if !slices.Contains(producers, r.ProducerID) { // footers of two leader epochs can end it at two offsets
			open.Add(r.ProducerID, l.Log, r.First)
			producers = append(producers, r.ProducerID)
		}
	}
	dropAborted(tx, replaced)
	insertAborted(tx, aborted)
	tx.Queue(`DELETE FROM transaction_logs WHERE log_id = $1 AND first_offset < $2`, l.Log, l.EndedBelow)
	putTransactionLogs(tx, open)
	tx.Queue(`
		INSERT INTO transactions (name, producer_id, epoch, state, started_at, idle_since)
		SELECT $2 || CAST(item AS text), item, 0, 'Ongoing', now_ms(), CAST($3 AS bigint) FROM $1 AS v
		WHERE NOT EXISTS (SELECT 1 FROM transactions WHERE `+isOpen+` AND producer_id = item)
		ON CONFLICT (name) DO UPDATE SET producer_id = excluded.producer_id, state = excluded.state, idle_since = excluded.idle_since, leader_epoch = -1`,
		sqldb.Ints(producers), restoredPrefix, never)
	tx.Queue(`
		UPDATE logs SET open_from = coalesce((SELECT min(first_offset) FROM transaction_logs WHERE log_id = $1), $2),
			aborted_to = coalesce((SELECT max(last_offset) + 1 FROM aborted_ranges WHERE log_id = $1), 0)
		WHERE id = $1`, l.Log, never)
}
