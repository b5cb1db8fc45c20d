package e2e

import (
	"fmt"
	"net"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// newBatcher is an idempotent producer that sends nothing before [broker.sendTogether].
func newBatcher(b *harness.Broker, topic string) *kgo.Client {
	return b.Client(kgo.DefaultProduceTopic(topic), kgo.ManualFlushing(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
}

// sendTogether writes the records of each partition as one batch, if they fit.
func sendTogether(b *harness.Broker, batcher *kgo.Client, records ...*kgo.Record) {
	b.T.Helper()
	ctx := harness.Context(b.T)
	var first kgo.FirstErrPromise
	for _, record := range records {
		batcher.Produce(ctx, record, first.Promise())
	}
	harness.Must(b.T, batcher.Flush(ctx))
	harness.Must(b.T, first.Err())
}

// partitionBounds gives "start-end" for each partition of a topic.
func partitionBounds(b *harness.Broker, topic string) string {
	b.T.Helper()
	admin := b.Admin()
	defer admin.Close()
	starts, err := admin.ListStartOffsets(harness.Context(b.T), topic)
	harness.Must(b.T, err)
	ends, err := admin.ListEndOffsets(harness.Context(b.T), topic)
	harness.Must(b.T, err)
	var bounds []string
	for p := range int32(len(starts[topic])) {
		bounds = append(bounds, fmt.Sprintf("%d-%d", starts[topic][p].Offset, ends[topic][p].Offset))
	}
	return strings.Join(bounds, " ")
}

// awaitWholeCycle waits for a cycle of the job that began after the call.
func awaitWholeCycle(b *harness.Broker, job string) {
	b.T.Helper()
	series := fmt.Sprintf(`ebb_job_cycles_total{name=%q,outcome="ok"}`, job)
	b.AwaitMetric(series, b.Metric(series)+2)
}

func awaitOrdersBounds(b *harness.Broker, want string) {
	b.T.Helper()
	testenv.Eventually(b.T, "orders to hold the offsets "+want, func() bool { return partitionBounds(b, "orders") == want })
}

// expireLease spares clients the wait until a killed broker leaves the broker list.
// On the embedded stack, the next start does that.
func expireLease(s *harness.Stack, dead *harness.Broker) {
	s.T.Helper()
	if s.Database == "" {
		return
	}
	_, port, err := net.SplitHostPort(dead.Kafka)
	harness.Must(s.T, err)
	result, err := s.PostgresConn().Exec(s.T.Context(), "UPDATE brokers SET expires_at = 0 WHERE port = $1", port)
	harness.Must(s.T, err)
	harness.WantEqual(s.T, "leases of the dead broker", result.RowsAffected() > 0, true)
}
