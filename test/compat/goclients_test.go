package compat

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/test/harness"
)

// goClientVariable names the entry of goTransformers that the test binary runs in place of its tests.
const goClientVariable = "COMPAT_GO_CLIENT"

// goTransformers are the verb "transform" of README.md. Each returns only with an error.
var goTransformers = map[string]func(brokers []string, topic string) error{
	"franz-go": transformWithFranzGo,
	"sarama":   transformWithSarama,
}

// goClient runs in a process of its own, so that a test can kill it.
func goClient(name string) foreignClient {
	return foreignClient{name: name, program: func(t testing.TB) harness.Command {
		self, err := os.Executable()
		harness.Must(t, err)
		return harness.Command{Program: self}.WithEnv(goClientVariable + "=" + name)
	}}
}

func runGoClient(name string) error {
	return goTransformers[name](strings.Split(os.Getenv("COMPAT_BROKER"), ","), os.Getenv("COMPAT_TOPIC"))
}

const (
	transformer   = "transformer"
	transformTime = 100 * time.Millisecond
)

func transformWithFranzGo(brokers []string, topic string) error {
	session, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(brokers...), kgo.TransactionalID(transformer),
		kgo.ConsumerGroup(topic), kgo.InstanceID(transformer), kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.DefaultProduceTopic(topic+"-out"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		return err
	}
	defer session.Close()
	ctx := context.Background()
	// Or the group's offsets would wait for the timeout of what the last process left open.
	if _, _, err := session.Client().ProducerID(ctx); err != nil {
		return err
	}
	for {
		fetches := session.PollFetches(ctx)
		if err := errors.Join(fetches.Err(), session.Begin()); err != nil {
			return err
		}
		var results []*kgo.Record
		for _, r := range fetches.Records() {
			results = append(results, &kgo.Record{Partition: r.Partition, Value: bytes.ToUpper(r.Value)})
		}
		if err := session.ProduceSync(ctx, results...).FirstErr(); err != nil {
			return err
		}
		time.Sleep(transformTime)
		if _, err := session.End(ctx, kgo.TryCommit); err != nil {
			return err
		}
	}
}

func transformWithSarama(brokers []string, topic string) error {
	config := sarama.NewConfig()
	config.Version, config.Net.MaxOpenRequests = sarama.MaxVersion, 1
	config.Producer.Idempotent, config.Producer.Transaction.ID, config.Producer.RequiredAcks = true, transformer, sarama.WaitForAll
	config.Producer.Return.Successes, config.Producer.Partitioner = true, sarama.NewManualPartitioner
	config.Consumer.IsolationLevel, config.Consumer.Group.InstanceId = sarama.ReadCommitted, transformer
	config.Consumer.Offsets.Initial, config.Consumer.Offsets.AutoCommit.Enable = sarama.OffsetOldest, false
	producer, err := sarama.NewSyncProducer(brokers, config)
	if err != nil {
		return err
	}
	group, err := sarama.NewConsumerGroup(brokers, topic, config)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	for ctx.Err() == nil {
		if err := group.Consume(ctx, []string{topic}, &saramaTransformer{producer: producer, fail: fail}); err != nil {
			fail(err)
		}
	}
	return context.Cause(ctx)
}

// saramaTransformer gives the partitions of a session one transaction at a time.
type saramaTransformer struct {
	saramaLines // for its empty Setup and Cleanup
	mu          sync.Mutex
	producer    sarama.SyncProducer
	fail        context.CancelCauseFunc
}

func (s *saramaTransformer) ConsumeClaim(_ sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for first := range claim.Messages() {
		messages := []*sarama.ConsumerMessage{first}
		for len(claim.Messages()) > 0 {
			messages = append(messages, <-claim.Messages())
		}
		if err := s.transform(messages); err != nil {
			s.fail(err)
			return err
		}
	}
	return nil
}

func (s *saramaTransformer) transform(messages []*sarama.ConsumerMessage) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var results []*sarama.ProducerMessage
	for _, m := range messages {
		results = append(results, &sarama.ProducerMessage{Topic: m.Topic + "-out", Partition: m.Partition, Value: sarama.ByteEncoder(bytes.ToUpper(m.Value))})
	}
	if err := s.producer.BeginTxn(); err != nil {
		return err
	}
	if err := s.producer.SendMessages(results); err != nil {
		return err
	}
	last := messages[len(messages)-1]
	if err := s.producer.AddMessageToTxn(last, last.Topic, nil); err != nil {
		return err
	}
	time.Sleep(transformTime)
	return s.producer.CommitTxn()
}
