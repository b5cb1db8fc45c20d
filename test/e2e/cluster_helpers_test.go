package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// allAtOnce runs subtests that mostly wait for a lease or a timeout. t.Parallel
// would run only one for each core.
func allAtOnce[Case any](t *testing.T, cases map[string]Case, test func(*testing.T, Case)) {
	var running sync.WaitGroup
	for name, c := range cases {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, c) }) })
	}
	running.Wait()
}

// untilStopped runs work on a goroutine until stop is called or the test ends.
func untilStopped(t testing.TB, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// routedStack returns a shared stack, and the URL by which its brokers reach the
// database: through PgBouncer, if pooled.
func routedStack(t testing.TB, pooled bool) (s *harness.Stack, route string) {
	s = harness.SharedStack(t)
	if route = s.Database; pooled {
		route = testenv.PgBouncer(t, s.Database)
	}
	s.Flags = append(s.Flags, "--control-plane", route)
	return s, route
}

// mustExec runs SQL on a session of the test's own.
func mustExec(t testing.TB, session *pgx.Conn, sql string) {
	t.Helper()
	_, err := session.Exec(t.Context(), sql)
	harness.Must(t, err)
}

func awaitReadiness(b *harness.Broker, ready bool) {
	b.T.Helper()
	testenv.Eventually(b.T, fmt.Sprint("readiness to be ", ready), func() bool {
		status, _, err := b.Get("/readyz")
		harness.Must(b.T, err)
		return (status == http.StatusOK) == ready
	})
}

// wantNoFailedCycle expects every cycle of every job to have ended well.
func wantNoFailedCycle(b *harness.Broker) {
	b.T.Helper()
	for _, job := range []string{"retention", "cleaner", "sweeper", "delivery"} {
		for _, outcome := range []string{"error", "panic", "cancelled"} {
			series := fmt.Sprintf("ebb_job_cycles_total{name=%q,outcome=%q}", job, outcome)
			harness.WantEqual(b.T, series, b.Metric(series), 0)
		}
	}
}

func sumOfMetric(series string, brokers ...*harness.Broker) (sum float64) {
	for _, b := range brokers {
		sum += b.Metric(series)
	}
	return sum
}

// fillPartitions makes a topic of so many objects, each with a record of every partition.
func fillPartitions(b *harness.Broker, topic string, partitions int32, objects int) {
	b.T.Helper()
	b.CreateTopic(topic, partitions)
	direct := newDirectClient(b)
	for i := range objects {
		harness.Must(b.T, direct.produce(topic, partitions, strconv.Itoa(i)))
	}
}

// directClient sends requests to one broker, whatever the metadata says, and never
// repeats one. Its methods return the error that the broker answered with.
type directClient struct {
	t      testing.TB
	broker *kgo.Broker
}

func newDirectClient(b *harness.Broker) directClient {
	return directClient{b.T, b.Direct(kgo.RequestTimeoutOverhead(harness.WaitTimeout))}
}

// produceRequestFor has one record for each of a topic's first partitions.
func produceRequestFor(topic string, partitions int32, value string) *kmsg.ProduceRequest {
	request := kmsg.NewPtrProduceRequest()
	request.Acks, request.Topics = -1, []kmsg.ProduceRequestTopic{{Topic: topic}}
	for partition := range partitions {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions,
			kmsg.ProduceRequestTopicPartition{Partition: partition, Records: batchtest.Encode(batchtest.Values(value))})
	}
	return request
}

func (d directClient) produce(topic string, partitions int32, value string) error {
	response, err := produceRequestFor(topic, partitions, value).RequestWith(harness.Context(d.t), d.broker)
	if err != nil {
		return err
	}
	for _, p := range response.Topics[0].Partitions {
		if p.ErrorCode != 0 {
			return kerr.ErrorForCode(p.ErrorCode)
		}
	}
	return nil
}

// fetchRequestFor asks for partition 0 from its beginning.
func fetchRequestFor(topic string) *kmsg.FetchRequest {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.PartitionMaxBytes = 1 << 20
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	return request
}

func (d directClient) fetch(topic string) error {
	response, err := fetchRequestFor(topic).RequestWith(harness.Context(d.t), d.broker)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}

// members counts the brokers in the metadata.
func (d directClient) members() int {
	d.t.Helper()
	response, err := kmsg.NewPtrMetadataRequest().RequestWith(harness.Context(d.t), d.broker)
	harness.Must(d.t, err)
	return len(response.Brokers)
}

// configure sets settings of a topic, given as names and values in turn.
func (d directClient) configure(topic string, settings ...string) {
	d.t.Helper()
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}
	for i := 0; i < len(settings); i += 2 {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: settings[i], Value: &settings[i+1]})
	}
	request := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
	response, err := request.RequestWith(harness.Context(d.t), d.broker)
	harness.Must(d.t, err)
	harness.Must(d.t, kerr.ErrorForCode(response.Resources[0].ErrorCode))
}
