package bench

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/ebbstream/ebb/objectstore/dirstore"
	"github.com/ebbstream/ebb/test/harness"
)

// againstKfake has kfake, an embedded broker and one of release 1 take turns, so that all meet the same
// noise. In a turn, measure takes the seconds for so many MiB on a new topic.
//
// Each topic is deleted after its turn, and the first turns don't count. Otherwise
// kfake would spend most of its time on getting new memory from the system.
func againstKfake(b *testing.B, turns, mib int, measure func(address string, producer stream) (seconds float64)) {
	const warmUp = 3
	fake, broker := startKfake(b), startWithDefaults(harness.EmbeddedStack(b))
	old := startProgramWithDefaults(harness.EmbeddedStack(b), harness.Release1(b))
	turn := func(address string) float64 {
		producer := newTopicStream(b, address)
		defer producer.close()
		seconds := measure(address, producer)
		_, err := kadm.NewClient(producer.client).DeleteTopic(harness.Context(b), streamTopic)
		harness.Must(b, err)
		return seconds
	}
	for range warmUp {
		turn(fake)
		turn(old.Kafka)
		turn(broker.Kafka)
	}
	results := samples{}
	for b.Loop() {
		var baseline, oldSeconds, seconds float64
		for range turns {
			baseline += turn(fake)
			oldSeconds += turn(old.Kafka)
			seconds += turn(broker.Kafka)
		}
		results.addRates(turns*mib, seconds, "kfake", baseline)
		results.add("ebb/release-1", oldSeconds/seconds)
	}
	old.Stop()
	broker.Stop()
	results.report(b)
}

// BenchmarkAimProduceEmbedded has one producer write as fast as it can.
func BenchmarkAimProduceEmbedded(b *testing.B) {
	const mib = 256
	againstKfake(b, 4**benchScale, mib, func(_ string, producer stream) float64 {
		harness.Must(b, producer.produce(1))
		return timed(b, mib, producer.produce)
	})
}

// BenchmarkAimDisk is what bounds that: the directory store alone, with as many uploads at once as a broker has.
func BenchmarkAimDisk(b *testing.B) {
	mib, results := 1024**benchScale, samples{}
	for b.Loop() {
		store, err := dirstore.Open(b.TempDir())
		harness.Must(b, err)
		results.add("MiB/s", float64(mib)/timed(b, mib, bareBucket{b, store}.put))
	}
	results.report(b)
}

// BenchmarkAimConsumeTail has a new consumer read what was written just before.
func BenchmarkAimConsumeTail(b *testing.B) {
	const mib = 96 // the default cache keeps the last 128 MiB that were written
	againstKfake(b, 8**benchScale, mib, func(address string, producer stream) float64 {
		harness.Must(b, producer.produce(mib))
		consumer := newStream(b, address, kgo.ConsumeTopics(streamTopic))
		defer consumer.close()
		return timed(b, mib, consumer.consume)
	})
}

// BenchmarkAimConsumeLive has a consumer follow a producer that writes as fast as it
// can, from the first write to the last read.
func BenchmarkAimConsumeLive(b *testing.B) {
	const mib = 256
	againstKfake(b, 3**benchScale, mib, func(address string, producer stream) float64 {
		consumer := newStream(b, address, kgo.ConsumeTopics(streamTopic))
		defer consumer.close()
		both := func(mib int) error {
			var clients errgroup.Group
			clients.Go(func() error { return producer.produce(mib) })
			clients.Go(func() error { return consumer.consume(mib) })
			return clients.Wait()
		}
		harness.Must(b, both(1))
		return timed(b, mib, both)
	})
}
