package bench

import (
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/s3store"
	"github.com/ebbstream/ebb/test/harness"
)

// bareBucket is the baseline for S3: whole objects of a broker's full size, as many
// at once as it may upload or read, through the same client and so with the same checksums.
type bareBucket struct {
	b     *testing.B
	store objectstore.Store
}

const bareObjectMiB, barePuts, bareGets = 8, 8, 32

func newBareBucket(b *testing.B) bareBucket {
	bucket := testenv.S3(b)
	if *benchLatency {
		bucket = delayed(b, bucket, realS3())
	}
	store, err := s3store.Open(b.Context(), bucket)
	harness.Must(b, err)
	b.Cleanup(func() { store.Close() })
	return bareBucket{b, store}
}

func (bareBucket) eachKey(mib, atOnce int, call func(key string) error) error {
	var calls errgroup.Group
	calls.SetLimit(atOnce)
	for i := range mib / bareObjectMiB {
		calls.Go(func() error { return call(fmt.Sprint("bare-", i)) })
	}
	return calls.Wait()
}

func (k bareBucket) put(mib int) error {
	object := make([]byte, bareObjectMiB<<20)
	_, _ = rand.Read(object) // never fails
	return k.eachKey(mib, barePuts, func(key string) error { return k.store.Put(k.b.Context(), key, object) })
}

func (k bareBucket) get(mib int) error {
	return k.eachKey(mib, bareGets, func(key string) error {
		_, err := k.store.Get(k.b.Context(), key, 0, bareObjectMiB<<20)
		return err
	})
}

func (k bareBucket) copy(mib int) error {
	return k.eachKey(mib, barePuts, func(key string) error {
		object, err := k.store.Get(k.b.Context(), key, 0, bareObjectMiB<<20)
		if err != nil {
			return err
		}
		return k.store.Put(k.b.Context(), key+"-copy", object)
	})
}

func storeCalls(operation string) string {
	return `ebb_objectstore_call_duration_seconds_count{operation="` + operation + `"}`
}

func perGiB(n float64, mib int) float64 { return n * 1024 / float64(mib) }

// BenchmarkAimProduceToS3 has one producer write as fast as it can.
func BenchmarkAimProduceToS3(b *testing.B) {
	mib, results := 512**benchScale, samples{}
	for b.Loop() {
		broker := startWithDefaults(durableStack(b))
		baseline := timed(b, mib, newBareBucket(b).put)

		producer := newTopicStream(b, broker.Kafka)
		harness.Must(b, producer.produce(1))
		puts := broker.Metric(storeCalls("put"))
		results.addRates(mib, timed(b, mib, producer.produce), "bare", baseline)
		results.add("PUTs/GiB", perGiB(broker.Metric(storeCalls("put"))-puts, mib))
		producer.close()
		broker.Stop()
	}
	results.report(b)
}

// BenchmarkAimRequestsShareAFlush has an idempotent producer, which keeps five requests
// in flight, write batches of 16 KiB to one partition. Those never fill a buffer.
func BenchmarkAimRequestsShareAFlush(b *testing.B) {
	const produces = `ebb_kafka_request_duration_seconds_count{api="Produce"}`
	broker, results := startWithDefaults(durableStack(b)), samples{}
	producer := newTopicStream(b, broker.Kafka, kgo.ProducerBatchMaxBytes(16<<10), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer producer.close()
	harness.Must(b, producer.client.ProduceSync(harness.Context(b), kgo.StringRecord("the first request goes alone")).FirstErr())
	for b.Loop() {
		requests, puts, began := broker.Metric(produces), broker.Metric(storeCalls("put")), time.Now()
		harness.Must(b, producer.produce(*benchScale))
		requests = broker.Metric(produces) - requests
		results.add("requests/s", requests/time.Since(began).Seconds())
		results.add("requests/PUT", requests/(broker.Metric(storeCalls("put"))-puts))
	}
	broker.Stop()
	results.report(b)
}

// BenchmarkAimConsumeCold has one consumer read a whole topic from a broker that has
// just started.
func BenchmarkAimConsumeCold(b *testing.B) {
	mib, results := 1024**benchScale, samples{}
	s, bare := durableStack(b), newBareBucket(b)
	harness.Must(b, bare.put(mib))
	broker := startWithDefaults(s)
	producer := newTopicStream(b, broker.Kafka)
	harness.Must(b, producer.produce(mib))
	producer.close()
	broker.Stop()

	for b.Loop() {
		baseline := timed(b, mib, bare.get)
		broker := startWithDefaults(s)
		results.addRates(mib, timed(b, mib, func(mib int) error {
			consumer := newStream(b, broker.Kafka, kgo.ConsumeTopics(streamTopic))
			defer consumer.close()
			return consumer.consume(mib)
		}), "bare", baseline)
		results.add("GETs/GiB", perGiB(broker.Metric(storeCalls("get")), mib))
		results.add("read/consumed", broker.Metric(`ebb_objectstore_bytes_total{operation="get"}`)/float64(mib<<20))
		broker.Stop()
	}
	results.report(b)
}
