package bench

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// BenchmarkAimCreateATopicUnderLoad counts the queries for topics that follow a creation, while
// 64 producers write to 16 other topics through two brokers.
func BenchmarkAimCreateATopicUnderLoad(b *testing.B) {
	const topics, producers = 16, 64
	var loads atomic.Int64
	s := loopbackStack(b)
	database := s.ProxyDatabase()
	database.Delay(nearDatabase)
	database.Rewrite(func(request []byte) []byte {
		const execute = "E\x00\x00\x00\x09" // a new connection also sends the text to have it described
		if bytes.Contains(request, []byte("topic_id, partition_index, id FROM logs")) && bytes.Contains(request, []byte(execute)) {
			loads.Add(1)
		}
		return request
	})
	brokers := []*harness.Broker{startWithDefaults(s), startWithDefaults(s)}
	for i := range topics {
		brokers[0].CreateTopic(fmt.Sprint("load-", i), 8)
	}
	ctx, stop := context.WithCancel(b.Context())
	var producing sync.WaitGroup
	defer producing.Wait()
	defer stop()
	rounds := make([]atomic.Int64, producers**benchScale)
	for i := range rounds {
		client := brokers[0].Client(kgo.DefaultProduceTopic(fmt.Sprint("load-", i%topics)), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
		producing.Go(func() {
			for ctx.Err() == nil {
				records := make([]*kgo.Record, 8)
				for j := range records {
					records[j] = kgo.StringRecord("value")
				}
				if err := client.ProduceSync(b.Context(), records...).FirstErr(); err != nil {
					b.Error(err)
					return
				}
				rounds[i].Add(1)
			}
		})
	}
	admin, results, created := brokers[0].Admin(), samples{}, 0
	awaitRounds := func() { // for longer than a broker goes without checking the catalog's version
		for i := range rounds {
			rounds[i].Store(0)
		}
		for i := range rounds {
			testenv.Eventually(b, "each producer to go on", func() bool { return rounds[i].Load() >= 4 })
		}
	}
	awaitRounds()
	for b.Loop() {
		before := loads.Load()
		created++
		_, err := admin.CreateTopic(harness.Context(b), 8, -1, nil, fmt.Sprint("new-", created))
		harness.Must(b, err)
		awaitRounds()
		if loads.Load() == before {
			b.Fatal("no load was counted: has the statement changed?")
		}
		results.add("loads/broker", float64(loads.Load()-before)/float64(len(brokers)))
	}
	results.report(b)
}

// BenchmarkAimMetadataAtOnce has 2,000 clients ask for Metadata together, 20 ms from the database.
func BenchmarkAimMetadataAtOnce(b *testing.B) {
	broker := startWithDefaults(distantStack(b, steadyS3(), farDatabase))
	broker.CreateTopic("known", 8)
	connections := make([]*kgo.Broker, 2000)
	for i := range connections {
		connections[i] = broker.Direct()
		_, err := connections[i].Request(harness.Context(b), kmsg.NewPtrApiVersionsRequest())
		harness.Must(b, err)
	}
	transactions := func() (sum float64) {
		for _, kind := range []string{"read", "write", "urgent"} {
			sum += broker.Metric(`ebb_controlplane_transaction_duration_seconds_count{kind="` + kind + `"}`)
		}
		return sum
	}
	results := samples{}
	for b.Loop() {
		for name, topics := range map[string][]kmsg.MetadataRequestTopic{"all": nil, "unknown": {{Topic: new("unknown")}}} {
			before, began := transactions(), time.Now()
			var requests errgroup.Group
			for _, connection := range connections {
				requests.Go(func() error {
					req := kmsg.NewPtrMetadataRequest()
					req.Topics = topics
					_, err := connection.Request(b.Context(), req)
					return err
				})
			}
			harness.Must(b, requests.Wait())
			results.add(name+"-ms", time.Since(began).Seconds()*1000)
			results.add(name+"-transactions", transactions()-before)
		}
	}
	results.report(b)
}
