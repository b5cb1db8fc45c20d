package bench

import (
	"crypto/rand"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

const (
	mergerWritten = `ebb_merger_bytes_total{operation="written"}`
	mergerCycles  = `ebb_job_cycle_duration_seconds_count{name="merger"}`
	mergerSeconds = `ebb_job_cycle_duration_seconds_sum{name="merger"}`
	mergerOff     = "--jobs=retention,cleaner,sweeper,delivery"
)

// topicLoad is one record of valueBytes for each partition of a topic, in every flush.
type topicLoad struct {
	topic                  string
	partitions, valueBytes int
	retention              string
}

func thinLoad() topicLoad { return topicLoad{"thin", 1000, 100, "-1"} }

// flusher sends one request after another, so that each is a flush of a broker that has no
// flush interval.
type flusher struct {
	broker  *harness.Broker
	seed    *kgo.Broker
	request *kmsg.ProduceRequest
	bytes   int // of a flush
}

// newFlusher creates the topics.
func newFlusher(b *harness.Broker, loads ...topicLoad) *flusher {
	f := &flusher{broker: b, seed: b.Direct(), request: kmsg.NewPtrProduceRequest()}
	f.request.Acks = -1
	for _, load := range loads {
		b.CreateTopicWith(load.topic, int32(load.partitions), "retention.ms="+load.retention)
		topic, value := kmsg.ProduceRequestTopic{Topic: load.topic}, make([]byte, load.valueBytes)
		_, _ = rand.Read(value) // never fails
		batch := batchtest.Encode(batchtest.Of(kmsg.Record{Value: value}))
		for p := range int32(load.partitions) {
			topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: batch})
		}
		f.request.Topics, f.bytes = append(f.request.Topics, topic), f.bytes+load.partitions*len(batch)
	}
	return f
}

// flush sends n requests, at most one in each interval, and returns how long each took.
func (f *flusher) flush(n int, interval time.Duration) (latencies []time.Duration) {
	t := f.broker.T
	for range n {
		began := time.Now()
		response, err := f.request.RequestWith(t.Context(), f.seed)
		harness.Must(t, err)
		latencies = append(latencies, time.Since(began))
		for _, topic := range response.Topics {
			for _, p := range topic.Partitions {
				err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode))
			}
		}
		harness.Must(t, err)
		time.Sleep(interval - time.Since(began))
	}
	return latencies
}

// awaitNone waits until a query of the control plane finds no row, which is known to take delay.
func awaitNone(s *harness.Stack, delay time.Duration, query string) {
	index := s.OpenRawDB()
	defer index.Close()
	testenv.EventuallyAfter(s.T, delay, "no row of: "+query, func() bool {
		time.Sleep(100 * time.Millisecond)
		return queryInt(index, `SELECT count(*) FROM (`+query+` LIMIT 1) AS found`) == 0
	})
}

func bucketBytes(s *harness.Stack) (bytes float64) {
	for object, err := range s.OpenStore().List(s.T.Context(), "") {
		harness.Must(s.T, err)
		bytes += float64(object.Size)
	}
	return bytes
}
