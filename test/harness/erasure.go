package harness

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore"
)

// BallastTopic has live records that are too large for any reason but erasure to rewrite
// their objects.
const BallastTopic = "ballast"

func secretOf(topic string) string { return "SECRET of " + topic + "." }

// LoseSecrets stores a marked value for each way in which a record can become unreadable,
// in a topic named after it and beside a record of [BallastTopic], and makes it so. It returns
// the topics, sorted. The merger must not run yet.
func (b *Broker) LoseSecrets(settings ...string) (topics []string) {
	b.T.Helper()
	b.CreateTopic(BallastTopic, 1)
	ways := b.waysToLoseARecord()
	topics = slices.Sorted(maps.Keys(ways))
	for _, topic := range topics {
		b.CreateTopicWith(topic, 1, append([]string{"delay.enable=true", "dedupe.enable=true"}, settings...)...)
		ways[topic](topic, secretOf(topic))
	}
	WantEqual(b.T, "secrets in the store", fmt.Sprint(b.Stack.StoredSecrets(topics)), fmt.Sprint(topics))
	return topics
}

func (b *Broker) waysToLoseARecord() map[string]func(topic, secret string) {
	t := b.T
	record := func(value string, headers ...string) (r kmsg.Record) {
		r.Value = []byte(value)
		for pair := range slices.Chunk(headers, 2) {
			r.Headers = append(r.Headers, kmsg.Header{Key: pair[0], Value: []byte(pair[1])})
		}
		return r
	}
	write := func(topic string, records ...kmsg.Record) {
		Must(t, b.produceWithBallast(topic, batchtest.Of(records...)))
	}
	awaitStart := func(topic string) {
		testenv.Eventually(t, "the start of "+topic+" to move", func() bool {
			starts, err := b.Admin().ListStartOffsets(Context(t), topic)
			Must(t, err)
			return starts[topic][0].Offset > 0
		})
	}
	const year = "31536000000"
	return map[string]func(topic, secret string){
		"expired": func(topic, secret string) {
			write(topic, record(secret))
			b.RunConfig("set --topic " + topic + " retention.ms=1")
			awaitStart(topic)
		},
		"over-the-size-limit": func(topic, secret string) {
			write(topic, record(secret))
			write(topic, record("kept"))
			b.RunConfig("set --topic " + topic + " retention.bytes=1")
			awaitStart(topic)
		},
		"consumed": func(topic, secret string) {
			write(topic, record(secret))
			b.RunConfig("set --topic " + topic + " retention.consumed.enable=true")
			CommitOffset(b, "readers", topic, kadm.Offset{At: 1, LeaderEpoch: -1})
			awaitStart(topic)
		},
		"trimmed-within-a-batch": func(topic, secret string) {
			write(topic, record(secret), record("kept"))
			trimmed, err := b.Admin().DeleteRecords(Context(t), kadm.Offsets{topic: {0: {Topic: topic, At: 1}}})
			Must(t, errors.Join(err, trimmed.Error()))
		},
		"deleted": func(topic, secret string) {
			write(topic, record(secret))
			b.DeleteTopic(topic)
		},
		"delayed-and-deleted": func(topic, secret string) {
			write(topic, record(secret, "x-delay", year))
			b.DeleteTopic(topic)
		},
		"duplicate": func(topic, secret string) {
			write(topic, record("kept", "x-dedupe-id", "1"), record(secret, "x-dedupe-id", "1"))
		},
		"cancelled": func(topic, secret string) {
			write(topic, record(secret, "x-delay", year))
			b.DelayedCommand("cancel", topic, "--all").Succeeds(t)
		},
		"refused": func(topic, secret string) {
			producer, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(Context(t), b.Client())
			Must(t, err)
			first, late := batchtest.Values("kept"), batchtest.Values(secret)
			first.ProducerID, first.ProducerEpoch, first.FirstSequence = producer.ProducerID, 0, 0
			late.ProducerID, late.ProducerEpoch, late.FirstSequence = producer.ProducerID, 0, 5
			Must(t, b.produceWithBallast(topic, first))
			WantEqual(t, "the refusal", b.produceWithBallast(topic, late), error(kerr.OutOfOrderSequenceNumber))
		},
	}
}

// produceWithBallast returns the error of the topic's batch.
func (b *Broker) produceWithBallast(topic string, batch kmsg.RecordBatch) error {
	request := kmsg.NewPtrProduceRequest()
	request.Acks, request.Topics = -1, []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batchtest.Encode(batch)}}},
		{Topic: BallastTopic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batchtest.Encode(batchtest.Values(strings.Repeat("b", 300_000)))}}},
	}
	response, err := request.RequestWith(Context(b.T), b.Direct())
	Must(b.T, err)
	Must(b.T, kerr.ErrorForCode(response.Topics[1].Partitions[0].ErrorCode))
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}

// StoredSecrets searches every object, and returns those of the topics of [Broker.LoseSecrets]
// whose value it finds.
func (s *Stack) StoredSecrets(topics []string) []string {
	s.T.Helper()
	var all []byte
	store := s.OpenStore()
	for object, err := range store.List(s.T.Context(), "") {
		Must(s.T, err)
		data, err := store.Get(s.T.Context(), object.Key, 0, object.Size)
		if !errors.Is(err, objectstore.ErrNotFound) {
			Must(s.T, err)
		}
		all = append(all, data...)
	}
	return slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return !bytes.Contains(all, []byte(secretOf(topic))) })
}
