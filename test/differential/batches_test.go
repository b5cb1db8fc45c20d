package differential

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/test/harness"
)

// Where fields of a batch's header begin.
const (
	lengthAt     = 8
	crcAt        = 17
	attributesAt = 21
	producerIDAt = 43
	headerSize   = 61
)

// The attributes of a batch.
const (
	codecBits        = 0x07
	zstdCodec        = 4
	appendTimeBit    = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
)

func checksum(batch []byte) uint32 {
	return crc32.Checksum(batch[attributesAt:], crc32.MakeTable(crc32.Castagnoli))
}

// wholeBatches stops at the first that is cut short.
func wholeBatches(records []byte) (batches [][]byte) {
	for len(records) >= headerSize {
		size := lengthAt + 4 + int(int32(binary.BigEndian.Uint32(records[lengthAt:])))
		if size < headerSize || size > len(records) {
			break
		}
		batches, records = append(batches, records[:size]), records[size:]
	}
	return batches
}

// batchSummary is a batch as it is compared.
type batchSummary struct {
	FirstOffset, FirstTimestamp, MaxTimestamp, ProducerID int64
	LeaderEpoch, LastOffsetDelta, FirstSequence, Count    int32
	Attributes, ProducerEpoch                             int16
	WrongCRC                                              bool
	Contents                                              string
}

func decodeBatches(records []byte) (summaries []batchSummary) {
	for _, data := range wholeBatches(records) {
		var b kmsg.RecordBatch
		_ = b.ReadFrom(data) // it is whole
		summaries = append(summaries, batchSummary{
			b.FirstOffset, b.FirstTimestamp, b.MaxTimestamp, b.ProducerID, b.PartitionLeaderEpoch, b.LastOffsetDelta, b.FirstSequence, b.NumRecords,
			b.Attributes, b.ProducerEpoch, uint32(b.CRC) != checksum(data), fmt.Sprintf("%08x", crc32.ChecksumIEEE(b.Records)),
		})
	}
	return summaries
}

// baseTime is the earliest timestamp of a record. It is well before any append time.
func (s *scenario) baseTime() int64 { return s.rig.began.Add(-time.Hour).UnixMilli() }

// timeSpan is how many milliseconds the timestamps of records span. It is short, so that many are equal.
const timeSpan = 50

// batch returns a valid batch of random records.
func (s *scenario) batch(count int) kmsg.RecordBatch {
	records := make([]kmsg.Record, count)
	for i := range records {
		records[i] = kmsg.Record{
			Key: pick(s, nil, []byte{}, []byte("key")), Value: mostly(s, 8, bytes.Repeat([]byte("v"), s.rand.IntN(40)), nil),
			Headers: mostly(s, 4, nil, []kmsg.Header{{Key: "h", Value: []byte("1")}, {Key: "h"}, {}}),
		}
		if i > 0 {
			records[i].TimestampDelta64 = s.rand.Int64N(10) - 3
		}
	}
	return withTime(batchtest.Of(records...), s.baseTime()+s.rand.Int64N(timeSpan))
}

// withTime moves the timestamps of a batch so that the first is at the given time.
func withTime(b kmsg.RecordBatch, first int64) kmsg.RecordBatch {
	b.FirstTimestamp, b.MaxTimestamp = first, b.MaxTimestamp-b.FirstTimestamp+first
	return b
}

func (s *scenario) compressed(b kmsg.RecordBatch, codec int16) kmsg.RecordBatch {
	if codec == 0 {
		return b
	}
	compressor, err := kgo.DefaultCompressor([]kgo.CompressionCodec{
		kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	}[codec-1])
	harness.Must(s.t, err)
	b.Records, _ = compressor.Compress(new(bytes.Buffer), b.Records)
	b.Attributes |= codec
	return b
}

// damages are the ways in which a producer can get a batch wrong. Each takes a batch of
// at least two records. Null records are not among them, as Kafka never answers that.
func damages() []func(kmsg.RecordBatch) []byte {
	header := func(change func(*kmsg.RecordBatch)) func(kmsg.RecordBatch) []byte {
		return func(b kmsg.RecordBatch) []byte {
			change(&b)
			return batchtest.Encode(b)
		}
	}
	encoded := func(change func([]byte) []byte) func(kmsg.RecordBatch) []byte {
		return func(b kmsg.RecordBatch) []byte { return change(batchtest.Encode(b)) }
	}
	return []func(kmsg.RecordBatch) []byte{
		encoded(func([]byte) []byte { return []byte{} }),
		encoded(func(data []byte) []byte { return data[:10] }),
		encoded(func(data []byte) []byte { return data[:headerSize-1] }),
		encoded(func(data []byte) []byte { return data[:len(data)-1] }),
		encoded(func(data []byte) []byte { return append(data, data...) }),
		encoded(func(data []byte) []byte { data[crcAt] ^= 1; return data }),
		header(func(b *kmsg.RecordBatch) { b.Magic = 1 }),
		header(func(b *kmsg.RecordBatch) { b.Attributes |= controlBit }),
		header(func(b *kmsg.RecordBatch) { b.Attributes |= 5 }),
		header(func(b *kmsg.RecordBatch) { b.NumRecords++ }),
		header(func(b *kmsg.RecordBatch) { b.LastOffsetDelta++ }),
		header(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = b.NumRecords+1, b.LastOffsetDelta+1 }),
		header(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = b.NumRecords-1, b.LastOffsetDelta-1 }),
		header(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta, b.Records = 0, -1, nil }),
		header(func(b *kmsg.RecordBatch) { b.Records = b.Records[:len(b.Records)-1] }),
		header(func(b *kmsg.RecordBatch) { b.ProducerID, b.ProducerEpoch, b.FirstSequence = 1<<40, 0, -1 }),
		header(func(b *kmsg.RecordBatch) { b.PartitionLeaderEpoch = 9 }),
		header(func(b *kmsg.RecordBatch) { b.MaxTimestamp = -1 }),
		header(func(b *kmsg.RecordBatch) { b.MaxTimestamp += 1000 }),
	}
}
