package metastore

import (
	"context"
	"fmt"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// Commit appends the batches of an uploaded object to their logs, in the order
// given. It takes two round trips, one to lock and read and one to write, and another
// for records with an id and for those with a delay.
//
// An object without an accepted batch is queued for deletion. So is one that the
// cleaner has claimed as an orphan, and its commit fails. After any other error the
// commit may or may not have happened.
func (s *Objects) Commit(ctx context.Context, object meta.Object, size int, batches []meta.Batch) (meta.Committed, error) {
	id, nonce, err := s.parseKey(object.Key)
	if err != nil {
		return meta.Committed{}, err
	}
	object.ID = id
	logs := make([]meta.LogID, len(batches))
	for i, b := range batches {
		logs[i] = b.Log
	}

	var (
		result   meta.Committed
		reserved *sqldb.Statement
		repeated *sqldb.Statement
	)
	err = s.db.Do(ctx, sqldb.Urgent, func(tx *sqldb.Tx) error {
		c := commit{object: object, producerExpiry: s.config.ProducerExpiry.Milliseconds()}
		c.transactions = lockTransactionsOf(tx, batches)
		c.logs = lockLogs(tx, logs...)
		c.producers = readProducers(tx, batches)
		reserved = tx.Queue(`SELECT id FROM objects WHERE id = $1 AND nonce = $2 AND state = 'reserved' FOR UPDATE`,
			id, nonce).Into(&id)
		tx.Queue(`SELECT now_ms(), leader_epoch FROM cluster`).Into(&c.now, &c.leaderEpoch)
		if err := tx.Send(); err != nil {
			return err
		}
		s.testHook("commit locked")
		if reserved.Rows() == 0 {
			repeated = tx.Queue(`SELECT id FROM objects WHERE id = $1 AND nonce = $2 AND size > 0`, id, nonce).Into(&id)
			issued, err := s.wasIssued(tx, id)
			if issued {
				requeue(tx, id, nonce)
			}
			return err
		}

		verdicts := c.admit(batches)
		c.ids = c.insertIDs(tx, batches, verdicts)
		if err := tx.Send(); err != nil {
			return err
		}
		s.testHook("commit inserted ids")
		s.makeRoomForIDs(tx, c.now, len(c.ids))
		outcomes := make([]meta.Outcome, len(batches))
		for i, b := range batches {
			outcomes[i] = c.apply(b, verdicts[i])
		}
		result = meta.Committed{Outcomes: outcomes, Extents: c.extents, Duplicates: c.duplicates}
		return c.write(tx, size, s.config.MergeDelay.Milliseconds())
	})
	if err == nil && reserved.Rows() == 0 {
		err = meta.ErrReservationLost
		if repeated.Rows() > 0 {
			err = fmt.Errorf("%w: %w", err, meta.ErrAlreadyCommitted)
		}
	}
	if err != nil {
		return meta.Committed{}, fmt.Errorf("commit object %s: %w", object.Key, err)
	}
	return result, nil
}
