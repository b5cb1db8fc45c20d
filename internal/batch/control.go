package batch

import "encoding/binary"

// ControlSize is the size of a batch of one control record.
const ControlSize = 78

// Control is a control record, which ends a transaction in one log (KIP-98): the producer's id
// (8 bytes) and epoch (2), and 1 for a commit or 0 for an abort. It is a stored format.
type Control []byte

// NewControl returns the control record of a producer.
func NewControl(producerID int64, epoch int16, commit bool) Control {
	c := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64(nil, uint64(producerID)), uint16(epoch))
	if commit {
		return append(c, 1)
	}
	return append(c, 0)
}

// Batch builds the record's batch, with a timestamp.
func (c Control) Batch(time int64) Batch {
	// The key is a version and the type, and the value a version and the coordinator's epoch.
	var w Builder
	w.Add(Record{Time: time, Key: []byte{0, 0, 0, c[10]}, Value: make([]byte, 6)})
	b := w.Finish(None)
	b.setTransaction(transactionalBit|controlBit, int64At(c, 0), int16At(c, 8))
	return b
}

// IsTransactional reports whether the batch belongs to a transaction, or ends one.
func (b Batch) IsTransactional() bool { return int16At(b.data, attributesAt)&transactionalBit != 0 }

// IsControl reports whether it holds a control record.
func (b Batch) IsControl() bool { return int16At(b.data, attributesAt)&controlBit != 0 }

// setTransaction changes a batch that a [Builder] has just made.
func (b Batch) setTransaction(bits int16, producerID int64, epoch int16) {
	binary.BigEndian.PutUint16(b.data[attributesAt:], uint16(int16At(b.data, attributesAt)|bits))
	binary.BigEndian.PutUint64(b.data[producerIDAt:], uint64(producerID))
	binary.BigEndian.PutUint16(b.data[producerEpochAt:], uint16(epoch))
	setMaxTime(b.data, b.maxTime)
}
