package bench

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/ebbstream/ebb/test/harness"
)

// againstKfake has kfake and an embedded broker take turns, so that both meet the same
// noise. In a turn, measure takes the seconds for so many MiB on a new topic.
//
// Each topic is deleted after its turn, and the first turns don't count. Otherwise
// kfake would spend most of its time on getting new memory from the system.
func againstKfake(b *testing.B, turns, mib int, measure func(address string, producer stream) (seconds float64)) {
	const warmUp = 3
	fake, broker := startKfake(b), startWithDefaults(harness.EmbeddedStack(b))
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
		turn(broker.Kafka)
	}
	results := samples{}
	for b.Loop() {
		var baseline, seconds float64
		for range turns {
			baseline += turn(fake)
			seconds += turn(broker.Kafka)
		}
		results.addRates(turns*mib, seconds, "kfake", baseline)
	}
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
