package metastore

import (
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// commit is the state of one call to [Objects.Commit]. It first admits batches by
// their order and sequence numbers, then inserts the ids of those admitted, and
// only then knows which records take offsets.
type commit struct {
	appender
	object         meta.Object
	leaderEpoch    int32
	producerExpiry int64 // ms
	producers      producerSet
	transactions   *transactionSet
	ids            idSet

	delayed    []delayedRow
	duplicates int
	eraseBy    *int64 // nil unless the object has bytes that were not appended
}

// verdict says whether a batch is accepted, before its records are looked at.
type verdict struct {
	err   error
	retry bool
	sent  *sentBatch // its entry in the producer's state; nil unless that is idempotent
}

func (v verdict) admitted() bool { return v.err == nil && !v.retry }

func (c *commit) admit(batches []meta.Batch) []verdict {
	verdicts := make([]verdict, len(batches))
	mustRetry := make(map[uint64]uint64) // by stream, the first such request
	for i, b := range batches {
		log := c.logs[b.Log]
		switch request, failed := mustRetry[b.Stream]; {
		case b.Withdrawn || failed && b.Request > request:
			verdicts[i].err = meta.ErrEarlierRequestFailed
		case b.LeaderEpoch != c.leaderEpoch:
			verdicts[i].err = meta.ErrEpochEnded
			mustRetry[b.Stream] = b.Request
		case log == nil:
			verdicts[i].err = meta.ErrUnknownLog
			mustRetry[b.Stream] = b.Request
		case b.TransactionalID != "":
			verdicts[i] = c.admitTransactional(log, b)
		case b.ProducerID >= 0:
			verdicts[i] = c.admitSequenced(log, b)
		}
	}
	return verdicts
}

func (c *commit) admitSequenced(log *logRow, b meta.Batch) verdict {
	// An old producer's state may have expired, or gone with an earlier topic of
	// the same name.
	issuedAt := b.ProducerID >> producerTimeShift
	mayHaveHistory := issuedAt < log.createdAt || c.now-issuedAt >= c.producerExpiry

	original, err := c.producers.check(b, mayHaveHistory)
	if err != nil || original != nil {
		return verdict{err: err, retry: original != nil, sent: original}
	}
	return verdict{sent: c.producers.remember(b)}
}

// apply carries a verdict out. Batches come in order, so the original of a
// retry has its offset by now.
func (c *commit) apply(b meta.Batch, v verdict) meta.Outcome {
	outcome := meta.Outcome{Offset: -1, LogStart: -1, AppendTime: -1, Err: v.err}
	log := c.logs[b.Log]
	if log != nil {
		outcome.LogStart = log.start
	}
	if v.retry {
		outcome.Offset = v.sent.offset
	}
	if !v.admitted() {
		c.erase(log, b)
		return outcome
	}

	if b.TransactionalID != "" {
		c.beginInLog(log, b)
	}
	p := c.withhold(log, b)
	if p.records == b.Records {
		outcome.Offset = log.end
	}
	if v.sent != nil {
		v.sent.offset = outcome.Offset
	}
	if p.records > 0 {
		c.extend(log, p)
		outcome.AppendTime = log.appendedAt
	}
	return outcome
}

// erase notes that the object has bytes of a batch that nobody will read. Its log may be nil.
func (c *commit) erase(log *logRow, b meta.Batch) {
	if deadline := meta.Deadline(c.now, b.EraseMs); c.eraseBy == nil || deadline < *c.eraseBy {
		c.eraseBy = &deadline
	}
	if log != nil {
		log.unreadableAt = c.now
		c.touch(log)
	}
}

// withhold drops a batch's duplicates and sets its delayed records aside. It
// returns what is left.
func (c *commit) withhold(log *logRow, b meta.Batch) storedBatch {
	p := storedBatch{
		object: c.object, position: b.Position, size: b.Size, records: b.Records, maxTime: b.MaxTime, logAppendTime: b.LogAppendTime,
	}
	for _, record := range b.Conditionals {
		switch duplicate := record.HasID && !c.ids.take(log.topic, record.ID); {
		case duplicate:
			p.records--
			c.duplicates++
			c.erase(log, b)
			if record.Delay == nil {
				p.dropped = p.dropped.With(record.Record)
			}
		case record.Delay != nil:
			p.records--
			c.delay(log, b, record)
		default:
			p.maxTime = max(p.maxTime, record.Time)
		}
	}
	return p
}

func (c *commit) delay(log *logRow, b meta.Batch, record meta.ConditionalRecord) {
	d := record.Delay
	c.delayed = append(c.delayed, delayedRow{
		log: log.id, topic: log.topic, dueAt: dueAt(d.Due, c.now), producedAt: c.now, keyHash: d.KeyHash,
		storedBatch: storedBatch{object: c.object, position: d.Position, size: d.Size, maxTime: record.Time, logAppendTime: b.LogAppendTime},
	})
	log.delayed++
	c.touch(log)
}

// write queues all that the commit changes. size is that of its object. It sends what is
// queued if there are delayed records, to learn their ids.
func (c *commit) write(tx *sqldb.Tx, size int, mergeDelay int64) error {
	c.appender.write(tx)
	c.producers.write(tx, c.now, c.producerExpiry)
	c.transactions.write(tx, c.now)
	entries, err := insertDelayed(tx, c.delayed)
	if err != nil {
		return err
	}

	totals := meta.Totals{Objects: 1, StoredBytes: int64(size), Delayed: int64(len(c.delayed))}
	for _, e := range c.extents {
		totals.LiveBytes += int64(e.Size)
		entries = append(entries, entryOf(e))
	}
	var mergeAt *int64
	if totals.LiveBytes < int64(len(c.extents))*meta.SmallExtentBytes {
		mergeAt = new(c.now + mergeDelay)
	}
	for _, row := range c.delayed {
		totals.LiveBytes += int64(row.size)
	}
	var eraseAt, reclaimAt *int64
	if len(entries) == 0 {
		totals.DeadBytes = int64(size)
	} else if c.eraseBy != nil {
		times := reclaimTimesFor(c.now, *c.eraseBy, mergeDelay)
		eraseAt, reclaimAt = &times.eraseAt, &times.reclaimAt
	}
	tx.Queue(`
		UPDATE objects SET state = 'committed', size = $2, refs = $3, delete_after = CASE WHEN $3 = 0 THEN now_ms() END,
			merge_at = $4, reclaim_at = $5, erase_at = $6, erase_by = $7
		WHERE id = $1`, c.object.ID, size, len(entries), mergeAt, reclaimAt, eraseAt, c.eraseBy)
	manifests{c.object.ID: entries}.insert(tx)
	addTotals(tx, totals)
	return nil
}
