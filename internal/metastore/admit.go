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
	ids            idSet

	delayed    []delayedRow
	duplicates int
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
		case failed && b.Request > request:
			verdicts[i].err = meta.ErrEarlierRequestFailed
		case b.LeaderEpoch != c.leaderEpoch:
			verdicts[i].err = meta.ErrEpochEnded
			mustRetry[b.Stream] = b.Request
		case log == nil:
			verdicts[i].err = meta.ErrUnknownLog
			mustRetry[b.Stream] = b.Request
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
		return outcome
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

// write queues all that the commit changes. size is that of its object.
func (c *commit) write(tx *sqldb.Tx, size int) {
	c.appender.write(tx)
	c.producers.write(tx, c.now, c.producerExpiry)
	insertDelayed(tx, c.delayed)

	refs := len(c.extents) + len(c.delayed)
	tx.Queue(`
		UPDATE objects SET state = 'committed', size = $2, refs = $3, delete_after = CASE WHEN $3 = 0 THEN now_ms() END
		WHERE id = $1`, c.object.ID, size, refs)

	totals := meta.Totals{Objects: 1, StoredBytes: int64(size), Delayed: int64(len(c.delayed))}
	if refs == 0 {
		totals.DeadBytes = int64(size)
	}
	for _, e := range c.extents {
		totals.LiveBytes += int64(e.Size)
	}
	for _, row := range c.delayed {
		totals.LiveBytes += int64(row.size)
	}
	addTotals(tx, totals)
}
