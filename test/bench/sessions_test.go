//go:build linux

package bench

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// fetchTraffic is a hook that counts a client's fetches and their bytes, both ways.
type fetchTraffic struct{ fetches, bytes atomic.Int64 }

func (f *fetchTraffic) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if key == kmsg.Fetch.Int16() {
		f.fetches.Add(1)
		f.bytes.Add(int64(e2e.BytesWritten + e2e.BytesRead))
	}
}

// BenchmarkAimFetchSessions has one franz-go consumer at the end of 5,000 partitions, with
// Java's wait of 500 ms. It takes the cost of an idle second, and that of a record which is
// produced and then consumed, less the cost of the same without a consumer.
func BenchmarkAimFetchSessions(b *testing.B) {
	const idleSeconds, records = 10, 200
	partitions := int32(5000 * *benchScale)
	onNewStacks(b, func(b *testing.B, s *harness.Stack, results samples) {
		broker := s.Start()
		broker.CreateTopic("wide", partitions)
		producer := broker.ManualPartitionClient(kgo.ProducerLinger(0))
		var traffic fetchTraffic
		cost := func(units float64, work func()) map[string]float64 {
			read := func() map[string]float64 {
				return map[string]float64{
					"cpu-ms":     1000 * broker.Metric("process_cpu_seconds_total"),
					"alloc-KB":   broker.Metric("go_memstats_alloc_bytes_total") / 1000,
					"reads":      broker.Metric(`ebb_controlplane_transaction_duration_seconds_count{kind="read"}`),
					"wire-bytes": float64(traffic.bytes.Load()),
				}
			}
			before := read()
			work()
			after := read()
			for unit := range after {
				after[unit] = (after[unit] - before[unit]) / units
			}
			return after
		}
		measure := func(consume func()) map[string]map[string]float64 {
			return map[string]map[string]float64{
				"idle": cost(idleSeconds, func() { time.Sleep(idleSeconds * time.Second) }),
				"record": cost(records, func() {
					for i := range int32(records) {
						harness.Must(b, producer.ProduceSync(b.Context(), &kgo.Record{Topic: "wide", Partition: i * 97 % partitions}).FirstErr())
						consume()
					}
				}),
			}
		}
		withConsumer := func(options ...kgo.Opt) map[string]map[string]float64 {
			consumer := broker.Client(append(options, kgo.ConsumeTopics("wide"), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()),
				kgo.FetchMaxWait(500*time.Millisecond), kgo.WithHooks(&traffic))...)
			defer consumer.Close()
			settled := traffic.fetches.Load() + 4
			testenv.Eventually(b, "the consumer to fetch", func() bool { return traffic.fetches.Load() >= settled })
			return measure(func() { harness.Must(b, consumer.PollFetches(harness.Context(b)).Err()) })
		}
		harness.Must(b, producer.ProduceSync(b.Context(), &kgo.Record{Topic: "wide"}).FirstErr())
		alone, full, inSession := measure(func() {}), withConsumer(kgo.DisableFetchSessions()), withConsumer()
		for load, costs := range alone {
			for unit, base := range costs {
				results.add(load+"-"+unit, inSession[load][unit]-base)
				results.add(load+"-"+unit+"/full", (inSession[load][unit]-base)/(full[load][unit]-base))
			}
		}
		broker.Stop()
	})
}
