package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func TestOnlyIdempotenceKeepsLibrdkafkasOrderWhenABrokerJoins(t *testing.T) {
	t.Parallel()
	for setting, expected := range map[string]string{
		"enable.idempotence=true":                 "first second",
		"max.in.flight.requests.per.connection=1": "second first",
	} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			if stored := strings.Join(produceAcrossAJoin(t, setting), " "); stored != expected {
				t.Errorf("got %q, want %q", stored, expected)
			}
			harness.WantText(t, manualSection(t, "operations.md", "Record order"), setting)
		})
	}
}

// produceAcrossAJoin has kcat write one record that stays in flight at the old
// leader, and another once it knows the new one. It returns them as they were stored.
func produceAcrossAJoin(t *testing.T, setting string) []string {
	s := harness.SharedStack(t)
	// After its first upload this broker keeps what it is sent until it stops.
	old := s.Start("--broker-id=1", "--flush-interval=1h")
	s.Start("--broker-id=2") // to answer Metadata meanwhile
	partition := partitionThatMoves(old, "orders")
	fillPartitions(old, "other", 1, 1)

	input, lines, err := os.Pipe()
	harness.Must(t, err)
	defer input.Close()
	defer lines.Close()
	write := func(value string) {
		// kcat reads its input in blocks, and skips empty lines.
		_, err := lines.WriteString(value + strings.Repeat("\n", 4096))
		harness.Must(t, err)
	}
	kcat := old.Kcat("-P", "-t", "orders", "-p", fmt.Sprint(partition), "-X", setting,
		"-X", "topic.metadata.refresh.interval.ms=100", "-X", "enable.sparse.connections=false",
		// By default the client forgets a topic's leaders after three refresh intervals without an answer.
		"-X", "metadata.max.age.ms=600000",
		// The produce must not time out: librdkafka 2.0 can then send the second record
		// before it has queued the first again, and takes the refusal as fatal.
		"-X", "socket.timeout.ms=300000",
		"-d", "topic,eos,protocol,queue")
	kcat.Stdin = input
	producer := kcat.Start(t)
	debugged := func(text string) bool { return strings.Contains(producer.Stderr.String(), text) }

	write("first")
	testenv.Eventually(t, "the first record to be sent", func() bool { return debugged("Sent ProduceRequest") })
	joined := s.Start("--broker-id=3")
	testenv.Eventually(t, "the producer to follow the partition", func() bool {
		return debugged(fmt.Sprintf("orders [%d]: migrating from broker 1 to 3", partition))
	})
	write("second")
	testenv.Eventually(t, "the second record to be stored, or held back", func() bool {
		return debugged("in-flight request(s) to drain") || strings.Contains(joined.Ebb("consume", "orders").Succeeds(t), "second")
	})
	old.Stop()
	harness.Must(t, lines.Close())
	producer.WantExit(0)
	return strings.Fields(joined.Ebb("consume", "orders").Succeeds(t))
}

// partitionThatMoves creates a topic, and returns a partition that goes from broker
// 1 to broker 3 when that joins brokers 1 and 2.
func partitionThatMoves(b *harness.Broker, topic string) int32 {
	b.T.Helper()
	const partitions = 128
	b.CreateTopic(topic, partitions)
	metadata, err := (&kmsg.MetadataRequest{}).RequestWith(harness.Context(b.T), b.Client())
	harness.Must(b.T, err)
	id, brokers := metadata.Topics[0].TopicID, []meta.Broker{{ID: 1}, {ID: 2}, {ID: 3}}
	for partition := range int32(partitions) {
		if membership.Leader(brokers[:2], id, partition) == 1 && membership.Leader(brokers, id, partition) == 3 {
			return partition
		}
	}
	b.T.Fatal("no partition would move")
	return -1
}
