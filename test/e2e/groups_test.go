package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func TestFranzGoSharesPartitionsAndResumes(t *testing.T) {
	t.Parallel()
	for name, balancer := range map[string]kgo.GroupBalancer{"eager": kgo.RangeBalancer(), "cooperative": kgo.CooperativeStickyBalancer()} {
		t.Run(name, func(t *testing.T) {
			harness.OnEachStack(t, func(_ *testing.T, s *harness.Stack) {
				b := s.Start()
				b.CreateTopic("orders", groupPartitions)
				written := writeRound(b, "a")
				first := joinReaders(b, kgo.Balancers(balancer))
				awaitRead(b, written, first)

				second := joinReaders(b, kgo.Balancers(balancer))
				awaitOwners(b, first, second)
				awaitRead(b, append(written, writeRound(b, "b")...), first, second)
				first.stop()
				second.stop()

				b.Stop()
				b = s.Start()
				awaitRead(b, writeRound(b, "c"), joinReaders(b, kgo.Balancers(balancer)))
			})
		})
	}
}

func TestAStaticMemberRestartsUnnoticed(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopic("orders", groupPartitions)
	static := func(id string) *groupReader {
		return joinReaders(b, kgo.InstanceID(id), kgo.Balancers(kgo.RangeBalancer()))
	}
	leader := static("leader")
	awaitOwners(b, leader)
	other := static("other")
	awaitOwners(b, leader, other)
	written := writeRound(b, "a")
	awaitRead(b, written, leader, other)
	before := other.timesAssigned()

	leader.stop()
	restarted := static("leader")
	awaitRead(b, append(written, writeRound(b, "b")...), leader, restarted, other)
	harness.WantEqual(t, "assignments of the other member", other.timesAssigned(), before)
}

func TestAKilledLeaderLeavesOneOwnerPerPartition(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopic("orders", groupPartitions)
	admin := b.Admin()
	awaitMembers := func(n int) {
		testenv.Eventually(t, "the group to settle", func() bool {
			group := describeReaders(b, admin)
			return group.State == "Stable" && len(group.Members) == n
		})
	}
	leader := b.Kcat("-X", "session.timeout.ms=6000", "-X", "heartbeat.interval.ms=200", "-G", "readers", "orders").Start(t)
	awaitMembers(1)
	var rest []*groupReader
	for range 3 {
		rest = append(rest, joinReaders(b, kgo.Balancers(kgo.RangeBalancer())))
	}
	awaitMembers(4)

	leader.Kill()
	awaitOwners(b, rest...)
	awaitRead(b, writeRound(b, "a"), rest...)
}

func TestKcatResumesInAGroup(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		b.CreateTopic("orders", 1)
		for _, lines := range []string{"a\nb\n", "c\n"} {
			b.Kcat("-P", "-t", "orders").WithInput(lines).Succeeds(t)
			harness.WantEqual(t, "read", b.Kcat("-X", "auto.offset.reset=earliest", "-e", "-G", "readers", "orders").Succeeds(t), lines)
		}
		b.Stop()
	})
}

// saramaHandler passes on the values that it has marked as read.
type saramaHandler chan string

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error { return nil }

func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		h <- string(message.Value)
	}
	return nil
}

func TestSaramaResumesInAGroup(t *testing.T) {
	metrics.UseNilMetrics = true // sarama's first meter would start a goroutine that never ends
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		b.CreateTopic("orders", groupPartitions)
		config := sarama.NewConfig()
		config.Producer.Return.Successes, config.Producer.Partitioner = true, sarama.NewManualPartitioner
		config.Consumer.Offsets.Initial = sarama.OffsetOldest
		producer, err := sarama.NewSyncProducer([]string{b.Kafka}, config)
		harness.Must(t, err)
		defer producer.Close()

		for _, round := range []string{"a", "b"} {
			for partition, value := range roundValues(round) {
				_, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: "orders", Partition: int32(partition), Value: sarama.StringEncoder(value)})
				harness.Must(t, err)
			}
			group, err := sarama.NewConsumerGroup([]string{b.Kafka}, "readers", config)
			harness.Must(t, err)
			ctx, cancel := context.WithCancel(harness.Context(t))
			values := make(saramaHandler, 2*groupPartitions)
			go func() {
				defer close(values)
				err = group.Consume(ctx, []string{"orders"}, values)
			}()
			var read []string
			for value := range values {
				if read = append(read, value); len(read) == groupPartitions {
					cancel()
				}
			}
			cancel()
			harness.Must(t, err)
			harness.Must(t, group.Close())
			harness.WantEqual(t, "read", sortedWords(read), sortedWords(roundValues(round)))
		}
	})
}

func TestAHandOverForcesNoRebalance(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	old := s.Start()
	old.CreateTopic("orders", groupPartitions)
	first := joinReaders(old, kgo.Balancers(kgo.RangeBalancer()))
	awaitOwners(old, first)
	next := s.Start()
	// The first has to hear of the next broker while it can.
	first.client.ForceMetadataRefresh()
	testenv.Eventually(t, "the member to know both brokers", func() bool { return len(first.client.DiscoveredBrokers()) == 2 })
	second := joinReaders(next, kgo.Balancers(kgo.RangeBalancer()))
	awaitOwners(next, first, second)
	written := writeRound(next, "a")
	awaitRead(next, written, first, second)
	before := first.timesAssigned() + second.timesAssigned()
	old.AwaitLogged(slog.LevelDebug, "group is stable")

	old.Stop()
	awaitRead(next, append(written, writeRound(next, "b")...), first, second)
	harness.WantEqual(t, "assignments", first.timesAssigned()+second.timesAssigned(), before)
	next.AwaitLogged(slog.LevelDebug, "took over a group")
	if log := next.Stderr.String(); strings.Contains(log, "rebalancing") {
		t.Errorf("the next coordinator logged:\n%s", log)
	}
	first.stop()
	second.stop()
	next.Stop()
}

func TestEachGroupIsListedByItsCoordinatorAlone(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	brokers := []*harness.Broker{s.Start(), s.Start(), s.Start()}
	brokers[0].CreateTopic("orders", 1)
	var names []string
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, 0, -1)
	admin := brokers[0].Admin()
	for i := range 24 {
		names = append(names, fmt.Sprint("group-", i))
		harness.Must(t, admin.CommitAllOffsets(harness.Context(t), names[i], offsets))
	}

	for len(brokers) > 1 {
		var all []string
		for _, b := range brokers {
			client := b.Client()
			response, err := kmsg.NewPtrListGroupsRequest().RequestWith(harness.Context(t), client.SeedBrokers()[0])
			harness.Must(t, err)
			var listed []string
			for _, g := range response.Groups {
				listed = append(listed, g.Group)
			}
			harness.WantEqual(t, "the broker has some groups", len(listed) > 0, true)
			for name, c := range kadm.NewClient(client).FindGroupCoordinators(harness.Context(t), listed...) {
				harness.WantEqual(t, "coordinator of "+name, net.JoinHostPort(c.Host, strconv.Itoa(int(c.Port))), b.Kafka)
			}
			all = slices.Concat(all, listed)
		}
		harness.WantEqual(t, "groups", sortedWords(all), sortedWords(names))
		brokers[0].Stop()
		brokers = brokers[1:]
	}
}
