package bench

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/test/harness"
)

const (
	quotaBytes  = 1 << 20
	quotaRecord = 1 << 10
)

// tenant counts what one client id moves, and how often it is throttled.
type tenant struct {
	name             string
	bytes, throttles atomic.Int64
}

func (t *tenant) OnBrokerThrottle(kgo.BrokerMetadata, time.Duration, bool) { t.throttles.Add(1) }

// produce offers some bytes a second, and drops what the client has no room for.
func (t *tenant) produce(ctx context.Context, b *harness.Broker, rate int) {
	const ticks = 100
	client := b.Client(kgo.ClientID(t.name), kgo.WithHooks(t), kgo.DefaultProduceTopic(t.name), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer client.Close()
	value, ticker := make([]byte, quotaRecord), time.NewTicker(time.Second/ticks)
	defer ticker.Stop()
	for ; ctx.Err() == nil; <-ticker.C {
		for range rate / ticks / quotaRecord {
			client.TryProduce(ctx, kgo.SliceRecord(value), func(_ *kgo.Record, err error) {
				if err == nil {
					t.bytes.Add(quotaRecord)
				}
			})
		}
	}
}

func (t *tenant) consume(ctx context.Context, b *harness.Broker, topic string) {
	client := b.Client(kgo.ClientID(t.name), kgo.WithHooks(t), kgo.ConsumeTopics(topic))
	defer client.Close()
	for ctx.Err() == nil {
		t.bytes.Add(int64(client.PollFetches(ctx).NumRecords()) * quotaRecord)
	}
}

// BenchmarkAimQuota has a tenant offer ten times its quota, and another read a topic that grows that
// fast. Their neighbours do the same within a default quota.
func BenchmarkAimQuota(b *testing.B) {
	measured := samples{}
	for b.Loop() {
		broker := durableStack(b).Start("--flush-interval=250ms")
		for _, line := range []string{"--client-id=writer --produce=%d --fetch=%[1]d", "--client-id=reader --fetch=%d", "--default-client-id --produce=%d00 --fetch=%[1]d00"} {
			harness.Ebb(strings.Fields("quota set --admin=" + broker.HTTP + " " + fmt.Sprintf(line, quotaBytes))...).Succeeds(b)
		}
		writer, reader, nextWriter, nextReader := &tenant{name: "writer"}, &tenant{name: "reader"}, &tenant{name: "next"}, &tenant{name: "next-reader"}
		ctx, cancel := context.WithCancel(b.Context())
		var clients sync.WaitGroup
		for _, t := range []*tenant{writer, nextWriter} {
			broker.CreateTopic(t.name, 1)
			clients.Go(func() { t.produce(ctx, broker, 10*quotaBytes) })
		}
		for _, t := range []*tenant{reader, nextReader} {
			clients.Go(func() { t.consume(ctx, broker, nextWriter.name) })
		}
		window := 30 * time.Second * time.Duration(*benchScale)
		time.Sleep(window)
		for unit, t := range map[string]*tenant{"produced/quota": writer, "fetched/quota": reader, "neighbour/quota": nextReader} {
			measured.add(unit, float64(t.bytes.Load())/window.Seconds()/quotaBytes)
		}
		measured.add("tenant-throttles", float64(writer.throttles.Load()+reader.throttles.Load()))
		measured.add("neighbour-throttles", float64(nextWriter.throttles.Load()+nextReader.throttles.Load()))
		cancel()
		clients.Wait()
		broker.Stop()
	}
	measured.report(b)
}
