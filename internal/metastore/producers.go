package metastore

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

const (
	// A producer id is its time of issue, shifted left by this to make room for
	// the others of the same millisecond.
	producerTimeShift = 20

	// rememberedBatches is as many as a Kafka producer has in flight.
	rememberedBatches = 5
	sentBatchSize     = 16
)

// NewProducerID issues an id that was never issued before. Its epoch is 0.
func (s *Cluster) NewProducerID(ctx context.Context) (id int64, err error) {
	err = s.db.Once(ctx, sqldb.Write, func(tx *sqldb.Tx) { issueProducerID(tx, &id) })
	return id, sqldb.Wrap(err, "issue a producer id")
}

func issueProducerID(tx *sqldb.Tx, id *int64) {
	tx.Queue(`UPDATE counters SET value = greatest(value + 1, now_ms() * $1) WHERE name = 'producer_id' RETURNING value`, 1<<producerTimeShift).Into(id)
}

type producerKey struct {
	log meta.LogID
	id  int64
}

// producer is what a log remembers of an idempotent producer (KIP-98).
type producer struct {
	epoch   int16
	recent  []*sentBatch // oldest first; never empty
	changed bool

	// These are of its row, and zero if it has none.
	address   sqldb.Address
	expiresAt int64
}

type sentBatch struct {
	sequence, records int32
	offset            int64 // -1 if a record was withheld
}

// next is the sequence number that follows the batch. Sequences wrap to 0.
func (b sentBatch) next() int32 {
	return int32((int64(b.sequence) + int64(b.records)) & math.MaxInt32)
}

func (b sentBatch) last() int32 { return (b.next() - 1) & math.MaxInt32 }

// producerSet holds the producers of one commit.
type producerSet map[producerKey]*producer

// readProducers queues a read of the producers of batches. It must follow the
// statement that locks their logs.
func readProducers(tx *sqldb.Tx, batches []meta.Batch) producerSet {
	keys, seen := sqldb.NewTable("log, producer").Grow(len(batches)), make(map[producerKey]bool, len(batches))
	for _, b := range batches {
		if key := (producerKey{b.Log, b.ProducerID}); b.ProducerID >= 0 && !seen[key] {
			seen[key] = true
			keys.Add(key.log, key.id)
		}
	}

	set := make(producerSet, len(seen))
	var (
		key    producerKey
		p      producer
		packed []byte
	)
	tx.Queue(readingProducers.For(tx), keys).
		Into(&p.address, &key.log, &key.id, &p.epoch, &p.expiresAt, &packed).
		Each(func() {
			p.recent = unpackBatches(packed)
			set[key] = new(p)
		})
	return set
}

// check decides on a batch of an idempotent producer. One whose state has expired may
// go on at any sequence number (KIP-360). For a retry it returns
// the batch as it was first stored. mayHaveHistory tells whether the producer
// can have had state on this partition that is now gone.
func (set producerSet) check(b meta.Batch, mayHaveHistory bool) (original *sentBatch, err error) {
	var want int32
	switch p := set[producerKey{b.Log, b.ProducerID}]; {
	case p == nil && mayHaveHistory:
		return nil, nil
	case p == nil || b.ProducerEpoch > p.epoch:
	case b.ProducerEpoch < p.epoch:
		return nil, fmt.Errorf("%w: producer %d sent epoch %d after %d", meta.ErrStaleEpoch, b.ProducerID, b.ProducerEpoch, p.epoch)
	default:
		for _, sent := range p.recent {
			if sent.sequence == b.BaseSequence && sent.records == b.Records {
				return sent, nil
			}
		}
		want = p.recent[len(p.recent)-1].next()
	}
	if b.BaseSequence != want {
		return nil, fmt.Errorf("%w: producer %d sent %d, want %d", meta.ErrOutOfOrderSequence, b.ProducerID, b.BaseSequence, want)
	}
	return nil, nil
}

// remember notes a batch that passed check. The caller fills in its offset.
func (set producerSet) remember(b meta.Batch) *sentBatch {
	key := producerKey{b.Log, b.ProducerID}
	p := set[key]
	if p == nil || p.epoch != b.ProducerEpoch {
		p = &producer{epoch: b.ProducerEpoch}
		set[key] = p
	}
	sent := &sentBatch{sequence: b.BaseSequence, records: b.Records}
	p.recent = append(p.recent, sent)
	p.recent = p.recent[max(len(p.recent)-rememberedBatches, 0):]
	p.changed = true
	return sent
}

// write queues the changed producers, to be kept for at least expiry ms.
func (set producerSet) write(tx *sqldb.Tx, now, expiry int64) {
	// Rounding up leaves the column, and so its index, alone on most commits.
	grain := max(expiry/16, 1)
	expiresAt := (now + expiry + grain) / grain * grain

	rows := sqldb.NewTable("log_id, producer_id, epoch, expires_at, batches bytea")
	updates := sqldb.NewTable("log, producer, address tid, batches bytea").Grow(len(set))
	for key, p := range set {
		switch {
		case !p.changed:
		case p.expiresAt == expiresAt:
			// The row is not locked, but only the sweeper could take it, and then just as well after the update.
			updates.Add(key.log, key.id, p.address, packBatches(p.recent))
		default:
			rows.Add(key.log, key.id, p.epoch, expiresAt, packBatches(p.recent))
		}
	}
	tx.Queue(updatingProducers.For(tx), updates)
	tx.Queue(`
		INSERT INTO producers (log_id, producer_id, epoch, expires_at, batches) SELECT * FROM $1 AS v WHERE true
		ON CONFLICT (log_id, producer_id) DO UPDATE
		SET epoch = excluded.epoch, expires_at = excluded.expires_at, batches = excluded.batches`, rows)
}

// packBatches gives each batch as its sequence, record count and offset, big-endian.
func packBatches(batches []*sentBatch) []byte {
	packed := make([]byte, 0, len(batches)*sentBatchSize)
	for _, b := range batches {
		packed = binary.BigEndian.AppendUint32(packed, uint32(b.sequence))
		packed = binary.BigEndian.AppendUint32(packed, uint32(b.records))
		packed = binary.BigEndian.AppendUint64(packed, uint64(b.offset))
	}
	return packed
}

func unpackBatches(packed []byte) []*sentBatch {
	batches := make([]*sentBatch, 0, rememberedBatches+1)
	values := make([]sentBatch, len(packed)/sentBatchSize)
	for i := range values {
		b := packed[i*sentBatchSize:]
		values[i] = sentBatch{
			sequence: int32(binary.BigEndian.Uint32(b)),
			records:  int32(binary.BigEndian.Uint32(b[4:])),
			offset:   int64(binary.BigEndian.Uint64(b[8:])),
		}
		batches = append(batches, &values[i])
	}
	return batches
}
