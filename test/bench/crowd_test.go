package bench

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// A crowd is many consumers that poll until it is stopped.
type crowd struct {
	records, served atomic.Int64 // the second counts the consumers that have had a record
	stop            func()
}

func startCrowd(b *testing.B, address string, consumers int, options func(i int) []kgo.Opt) *crowd {
	var running sync.WaitGroup
	ctx, cancel := context.WithCancel(b.Context())
	c := &crowd{stop: func() { cancel(); running.Wait() }}
	for i := range consumers {
		client := newStream(b, address, options(i)...).client
		running.Go(func() {
			defer client.Close()
			served := sync.OnceFunc(func() { c.served.Add(1) })
			for ctx.Err() == nil {
				if n := client.PollFetches(ctx).NumRecords(); n > 0 {
					c.records.Add(int64(n))
					served()
				}
			}
		})
	}
	return c
}

func fromStartOf(topic string, partition int) kgo.Opt {
	return kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {int32(partition): kgo.NewOffset().AtStart()}})
}

// await returns the time until a count has reached least, and fails the benchmark past two minutes.
func await(b *testing.B, what string, count *atomic.Int64, least int) time.Duration {
	began := time.Now()
	for count.Load() < int64(least) {
		if time.Since(began) > 2*time.Minute {
			b.Fatalf("%d %s, want %d", count.Load(), what, least)
		}
		time.Sleep(5 * time.Millisecond)
	}
	return time.Since(began)
}

// BenchmarkAimGroupsJoinAtOnce starts 800 consumers, each in a new group, with a distant database. A
// group has formed when its consumer has read a record.
func BenchmarkAimGroupsJoinAtOnce(b *testing.B) {
	groups, results := 800**benchScale, samples{}
	for b.Loop() {
		broker := startWithDefaults(distantStack(b, steadyS3(), farDatabase))
		broker.Write("t", "record")
		c := startCrowd(b, broker.Kafka, groups, func(i int) []kgo.Opt {
			return []kgo.Opt{kgo.ConsumerGroup(fmt.Sprint("group-", i)), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit()}
		})
		results.add("all-formed-s", await(b, "groups have formed", &c.served, groups).Seconds())
		c.stop()
		broker.Stop()
	}
	results.report(b)
}

// medianProduce writes 21 records, one after the other.
func medianProduce(b *testing.B, client *kgo.Client) time.Duration {
	var took []time.Duration
	for range 21 {
		began := time.Now()
		harness.Must(b, client.ProduceSync(harness.Context(b), kgo.StringRecord("record")).FirstErr())
		took = append(took, time.Since(began))
	}
	return median(took)
}

// BenchmarkAimIdleConsumers has 1,000 consumers wait at the ends of 100 partitions, 500 ms at a time, with a
// distant database. Half have no fetch session, like librdkafka's.
func BenchmarkAimIdleConsumers(b *testing.B) {
	const (
		partitions = 100
		reads      = `ebb_controlplane_transaction_duration_seconds_count{kind="read"}`
		cycles     = `ebb_job_cycle_duration_seconds_count{name="retention"}`
	)
	consumers, results := 1000**benchScale, samples{}
	for b.Loop() {
		broker := startWithDefaults(distantStack(b, steadyS3(), farDatabase))
		broker.CreateTopic("idle", partitions)
		writeToEach(b, broker.ManualPartitionClient(), "idle", partitions, 100)
		producer := newTopicStream(b, broker.Kafka)
		measure := func() (produce time.Duration, readRate, cycleRate float64) {
			readsBefore, cyclesBefore, began := broker.Metric(reads), broker.Metric(cycles), time.Now()
			produce = medianProduce(b, producer.client)
			seconds := time.Since(began).Seconds()
			return produce, (broker.Metric(reads) - readsBefore) / seconds, (broker.Metric(cycles) - cyclesBefore) / seconds
		}
		quiet, _, quietCycles := measure()
		c := startCrowd(b, broker.Kafka, consumers, func(i int) []kgo.Opt {
			return slices.Concat([]kgo.Opt{fromStartOf("idle", i%partitions), kgo.FetchMaxWait(500 * time.Millisecond)},
				slices.Repeat([]kgo.Opt{kgo.DisableFetchSessions()}, i/partitions%2))
		})
		await(b, "consumers are at the end", &c.served, consumers)
		crowded, readRate, crowdedCycles := measure()
		results.add("produce-ms", millis(crowded))
		results.add("produce/quiet", crowded.Seconds()/quiet.Seconds())
		results.add("retention-cycles/quiet", crowdedCycles/quietCycles)
		results.add("reads/s", readRate)
		c.stop()
		producer.close()
		broker.Stop()
	}
	results.report(b)
}

// writeToEach stores one record of some size in each partition, all at once.
func writeToEach(b *testing.B, client *kgo.Client, topic string, partitions, size int) {
	records := make([]*kgo.Record, partitions)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Partition: int32(i), Value: make([]byte, size)}
	}
	harness.Must(b, client.ProduceSync(harness.Context(b), records...).FirstErr())
}

// BenchmarkAimConsumerForEachPartition has 200 consumers follow a partition each, on a broker in
// another zone than the one that takes the writes.
func BenchmarkAimConsumerForEachPartition(b *testing.B) {
	const rounds = 60
	partitions, results := 200**benchScale, samples{}
	for b.Loop() {
		s := distantStack(b, steadyS3(), nearDatabase)
		writer, reader := s.Start("--zone=a", "--flush-interval=250ms"), s.Start("--zone=b", "--broker-id=2")
		writer.CreateTopic("t", int32(partitions))
		testenv.Eventually(b, "the first broker to know the second", func() bool {
			known, err := writer.Admin().ListBrokers(harness.Context(b))
			return err == nil && len(known) == 2
		})
		producer := writer.ManualPartitionClient(kgo.ClientID("diskless_az=a"), kgo.ProducerBatchCompression(kgo.NoCompression()))
		writeToEach(b, producer, "t", partitions, 5000)
		c := startCrowd(b, reader.Kafka, partitions, func(i int) []kgo.Opt { return []kgo.Opt{fromStartOf("t", i), kgo.ClientID("diskless_az=b")} })
		await(b, "consumers are at the end", &c.served, partitions)

		gets, puts := reader.Metric(storeCalls("get")), writer.Metric(storeCalls("put"))
		for range rounds {
			writeToEach(b, producer, "t", partitions, 5000)
		}
		results.add("last-lag-ms", millis(await(b, "records were read", &c.records, (rounds+1)*partitions)))
		results.add("GETs/object", (reader.Metric(storeCalls("get"))-gets)/(writer.Metric(storeCalls("put"))-puts))
		c.stop()
		reader.Stop()
		writer.Stop()
	}
	results.report(b)
}
