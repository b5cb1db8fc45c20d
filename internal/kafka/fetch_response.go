package kafka

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch"
)

// A fetchResponse is a response that copies its batches straight from the reader's cache
// into its frame. kmsg would need them in one slice first, which is a second copy.
type fetchResponse struct {
	*kmsg.FetchResponse // without records
	records             map[*kmsg.FetchResponseTopicPartition]batch.Run
}

func newFetchResponse(req *kmsg.FetchRequest) *fetchResponse {
	return &fetchResponse{req.ResponseKind().(*kmsg.FetchResponse), map[*kmsg.FetchResponseTopicPartition]batch.Run{}}
}

func (a *fetchResponse) recordBytes() (size int) {
	for _, run := range a.records {
		size += run.Size()
	}
	return size
}

// frameSize is enough for the frame in any version.
func (a *fetchResponse) frameSize() int {
	const (
		fields      = 64 // of the whole, a topic or a partition
		abortedSize = 17
	)
	size := fields + a.recordBytes()
	for _, t := range a.Topics {
		size += fields + len(t.Topic) + fields*len(t.Partitions)
		for i := range t.Partitions {
			size += abortedSize * len(t.Partitions[i].AbortedTransactions)
		}
	}
	return size
}

// AppendTo encodes the response and drops its batches. They pin whole objects in memory,
// which must not last while a slow client reads.
func (a *fetchResponse) AppendTo(dst []byte) []byte {
	dst = kbin.AppendInt32(dst, a.ThrottleMillis)
	if a.Version >= 7 {
		dst = kbin.AppendInt16(dst, a.ErrorCode)
		dst = kbin.AppendInt32(dst, a.SessionID)
	}
	dst = a.appendLength(dst, len(a.Topics))
	for _, t := range a.Topics {
		switch {
		case a.Version >= 13:
			dst = kbin.AppendUuid(dst, t.TopicID)
		case a.IsFlexible():
			dst = kbin.AppendCompactString(dst, t.Topic)
		default:
			dst = kbin.AppendString(dst, t.Topic)
		}
		dst = a.appendLength(dst, len(t.Partitions))
		for i := range t.Partitions {
			dst = a.appendPartition(dst, &t.Partitions[i])
		}
		dst = a.appendNoTags(dst)
	}
	clear(a.records)
	return a.appendNoTags(dst)
}

func (a *fetchResponse) appendPartition(dst []byte, p *kmsg.FetchResponseTopicPartition) []byte {
	dst = kbin.AppendInt32(dst, p.Partition)
	dst = kbin.AppendInt16(dst, p.ErrorCode)
	dst = kbin.AppendInt64(dst, p.HighWatermark)
	dst = kbin.AppendInt64(dst, p.LastStableOffset)
	if a.Version >= 5 {
		dst = kbin.AppendInt64(dst, p.LogStartOffset)
	}
	if p.AbortedTransactions == nil {
		dst = a.appendLength(dst, -1)
	} else {
		dst = a.appendLength(dst, len(p.AbortedTransactions))
	}
	for _, aborted := range p.AbortedTransactions {
		dst = a.appendNoTags(kbin.AppendInt64(kbin.AppendInt64(dst, aborted.ProducerID), aborted.FirstOffset))
	}
	if a.Version >= 11 {
		dst = kbin.AppendInt32(dst, p.PreferredReadReplica)
	}
	run := a.records[p]
	dst = a.appendLength(dst, run.Size()) // some clients can't read null records
	return a.appendNoTags(run.AppendTo(dst))
}

// appendLength begins an array or bytes.
func (a *fetchResponse) appendLength(dst []byte, n int) []byte {
	if a.IsFlexible() {
		return kbin.AppendUvarint(dst, uint32(n+1))
	}
	return kbin.AppendInt32(dst, int32(n))
}

func (a *fetchResponse) appendNoTags(dst []byte) []byte {
	if a.IsFlexible() {
		return append(dst, 0)
	}
	return dst
}
