package e2e

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/test/harness"
)

// delayClient writes records that all have one header, and returns once they are acknowledged.
type delayClient func(t *testing.T, b *harness.Broker, topic, header, headerValue string, values ...string)

func delayWithFranz(_ *testing.T, b *harness.Broker, topic, header, headerValue string, values ...string) {
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, harness.RecordWithHeaders(value, header, headerValue))
	}
	sendTogether(b, newBatcher(b, topic), records...)
}

func delayWithSarama(t *testing.T, b *harness.Broker, topic, header, headerValue string, values ...string) {
	config := sarama.NewConfig()
	config.Producer.Return.Successes, config.Producer.Compression = true, sarama.CompressionGZIP
	config.Producer.Idempotent, config.Producer.RequiredAcks, config.Net.MaxOpenRequests = true, sarama.WaitForAll, 1
	producer, err := sarama.NewSyncProducer([]string{b.Kafka}, config)
	harness.Must(t, err)
	defer producer.Close()
	var messages []*sarama.ProducerMessage
	for _, value := range values {
		messages = append(messages, &sarama.ProducerMessage{
			Topic: topic, Value: sarama.StringEncoder(value), Headers: []sarama.RecordHeader{{Key: []byte(header), Value: []byte(headerValue)}},
		})
	}
	harness.Must(t, producer.SendMessages(messages))
}

func delayWithKcat(t *testing.T, b *harness.Broker, topic, header, headerValue string, values ...string) {
	b.Kcat("-P", "-t", topic, "-H", header+"="+headerValue, "-X", "enable.idempotence=true").
		WithInput(strings.Join(values, "\n") + "\n").Succeeds(t)
}

func TestStockClientsDelayRecords(t *testing.T) {
	const delay = 1500 * time.Millisecond
	clients := map[string]delayClient{"franz-go": delayWithFranz, "sarama": delayWithSarama, "kcat": delayWithKcat}
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		notBefore := map[string]map[string]time.Time{}
		for topic, send := range clients {
			// With append times, each record tells when it was delivered.
			b.CreateTopicWith(topic, 1, "delay.enable=true", "message.timestamp.type=LogAppendTime")
			send(t, b, topic, "x-delay", "3600000", "held")
			send(t, b, topic, "x-deliver-at", "2001-01-01T00:00:00+02:00", "past")
			due := time.Now().Add(delay).Truncate(time.Millisecond)
			send(t, b, topic, "x-deliver-at", due.Format(time.RFC3339Nano), "a1", "a2", "a3")
			send(t, b, topic, "x-deliver-at", harness.UnixMilliText(due), "a4", "a5")
			sent := time.Now().Truncate(time.Millisecond)
			send(t, b, topic, "x-delay", fmt.Sprint(delay.Milliseconds()), "b1", "b2")
			notBefore[topic] = map[string]time.Time{"a": due, "b": sent.Add(delay)}
		}
		const want = "past\na1\na2\na3\na4\na5\nb1\nb2\n"
		for topic := range clients {
			records := b.Read(topic, 8)
			harness.WantEqual(t, "records of "+topic, asLines(records), want)
			for i, record := range records {
				if due := notBefore[topic][string(record.Value[:1])]; record.Timestamp.Before(due) {
					t.Errorf("%s of %s came %v early", record.Value, topic, due.Sub(record.Timestamp))
				}
				harness.WantEqual(t, "offset", record.Offset, int64(i))
				harness.WantEqual(t, "headers left", len(record.Headers), 0)
			}
			harness.WantEqual(t, "read by kcat", b.Kcat("-C", "-t", topic, "-c", "8", "-X", "check.crcs=true").Succeeds(t), want)
			harness.WantEqual(t, "read by sarama", readDelayedWithSarama(t, b, topic, 8), want)
			harness.WantEqual(t, "bounds", partitionBounds(b, topic), "0-8")
		}
		awaitWholeCycle(b, "delivery")
		harness.WantEqual(t, "pending", b.Metric("ebb_delivery_pending_records"), 3)
		b.Stop()
	})
}

func readDelayedWithSarama(t *testing.T, b *harness.Broker, topic string, n int) (lines string) {
	consumer, err := sarama.NewConsumer([]string{b.Kafka}, sarama.NewConfig())
	harness.Must(t, err)
	defer consumer.Close()
	partition, err := consumer.ConsumePartition(topic, 0, sarama.OffsetOldest)
	harness.Must(t, err)
	defer partition.Close()
	for range n {
		select {
		case message := <-partition.Messages():
			lines += string(message.Value) + "\n"
		case <-harness.Context(t).Done():
			return lines
		}
	}
	return lines
}

func TestDelayedAndOrdinaryRecordsShareBatchesUnderDedupeThroughACrash(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		const id = "x-dedupe-id"
		b := s.Start("--jobs=none") // so that the crash comes first, however slow the machine
		b.CreateTopicWith("orders", 1, "delay.enable=true", "dedupe.enable=true")
		producer := newBatcher(b, "orders")
		first := []*kgo.Record{
			harness.RecordWithHeaders("later", id, "1", "x-delay", "1000", "trace", "t"),
			harness.RecordWithHeaders("one", id, "2"),
			harness.RecordWithHeaders("delayed duplicate", id, "2", "x-delay", "0"),
			harness.RecordWithHeaders("duplicate of a delayed one", id, "1"),
			harness.RecordWithHeaders("two"),
		}
		sendTogether(b, producer, first...)
		harness.WantEqual(t, "offset told to the producer", first[0].Offset, -1)
		sendTogether(b, producer, harness.RecordWithHeaders("last", "x-delay", "1000"))
		plain := harness.RecordWithHeaders("three")
		sendTogether(b, producer, plain)
		harness.WantEqual(t, "offset of an ordinary batch", plain.Offset, 2)
		harness.WantEqual(t, "bounds", partitionBounds(b, "orders"), "0-3")
		b.Kill()
		expireLease(s, b)

		b = s.Start()
		sendTogether(b, newBatcher(b, "orders"), harness.RecordWithHeaders("later again", id, "1", "x-delay", "0"))
		records := b.Read("orders", 5)
		harness.WantEqual(t, "records", asLines(records), "one\ntwo\nthree\nlater\nlast\n")
		harness.WantEqual(t, "headers", fmt.Sprintf("%s", records[3].Headers), "[{x-dedupe-id 1} {trace t}]")
		harness.WantEqual(t, "timestamp", records[3].Timestamp.UnixMilli(), first[0].Timestamp.UnixMilli())
		awaitWholeCycle(b, "delivery")
		harness.WantEqual(t, "bounds", partitionBounds(b, "orders"), "0-5")
		b.Stop()
	})
}

func TestADelayedRecordOutlastsTheRetentionAndThenGetsAllOfIt(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		const retention = time.Second
		b := s.Start()
		b.CreateTopicWith("orders", 1, "delay.enable=true", fmt.Sprint("retention.ms=", retention.Milliseconds()))
		sendTogether(b, newBatcher(b, "orders"), harness.RecordWithHeaders("waits", "x-delay", "3600000"), harness.RecordWithHeaders("expires"))
		awaitOrdersBounds(b, "1-1")
		awaitWholeCycle(b, "cleaner")
		harness.WantEqual(t, "objects", len(s.DataKeys()), 1)

		released := time.Now().Truncate(time.Millisecond)
		b.DelayedCommand("reschedule", "orders", "--all", "--to=now").Succeeds(t)
		awaitOrdersBounds(b, "2-2")
		if kept := time.Since(released); kept < retention {
			t.Errorf("the record was kept for at most %v", kept)
		}
		s.AwaitOnlyMarker()
		b.Stop()
	})
}

func TestABadDelayIsRefusedWithTheNameOfItsHeader(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopicWith("orders", 1, "delay.enable=true")
	for cause, headers := range map[string][]string{
		`x-delay "5s", want whole milliseconds`:             {"x-delay", "5s"},
		`x-delay "", want`:                                  {"x-delay", ""},
		`x-delay "\x00\x00\x13\x88", want`:                  {"x-delay", "\x00\x00\x13\x88"},
		`x-delay "31622400001", which is more than a year`:  {"x-delay", "31622400001"},
		`x-deliver-at "tomorrow", want RFC 3339`:            {"x-deliver-at", "tomorrow"},
		`x-deliver-at "2030-01-02T15:04:05", want RFC 3339`: {"x-deliver-at", "2030-01-02T15:04:05"},
		`x-deliver-at "9999-01-01T00:00:00Z", which is`:     {"x-deliver-at", "9999-01-01T00:00:00Z"},
		"both x-delay and x-deliver-at":                     {"x-delay", "1", "x-deliver-at", "1"},
	} {
		var bad kmsg.Record
		for pair := range slices.Chunk(headers, 2) {
			bad.Headers = append(bad.Headers, kmsg.Header{Key: pair[0], Value: []byte(pair[1])})
		}
		answer := produceRawBatch(b, "orders", batchtest.Of(kmsg.Record{Value: []byte("good")}, bad))
		if !errors.Is(kerr.ErrorForCode(answer.ErrorCode), kerr.InvalidRecord) || answer.ErrorMessage == nil {
			t.Fatalf("%q got %+v", headers, answer)
		}
		harness.WantText(t, *answer.ErrorMessage, "record 1 has "+cause)
	}
	b.Ebb("produce", "orders", "-H", "x-delay=soon").WithInput("bad\n").Fails(t, 1, "INVALID_RECORD")
	harness.WantEqual(t, "bounds", partitionBounds(b, "orders"), "0-0")
	harness.WantText(t, b.DelayedCommand("list", "orders").Succeeds(t), "has 0 delayed records")
}

// produceRawBatch returns the broker's own answer, of which clients show only a part.
func produceRawBatch(b *harness.Broker, topic string, batch kmsg.RecordBatch) kmsg.ProduceResponseTopicPartition {
	b.T.Helper()
	topics, err := b.Admin().ListTopics(harness.Context(b.T), topic)
	harness.Must(b.T, err)
	request := kmsg.NewPtrProduceRequest()
	request.Acks, request.Topics = -1, []kmsg.ProduceRequestTopic{{
		Topic: topic, TopicID: topics[topic].ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batchtest.Encode(batch)}},
	}}
	response, err := request.RequestWith(harness.Context(b.T), b.Client())
	harness.Must(b.T, err)
	return response.Topics[0].Partitions[0]
}

func TestAnIgnoredDelayIsCountedAndLoggedOnce(t *testing.T) {
	t.Parallel()
	const ignored = "ebb_delivery_ignored_records_total"
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopic("orders", 1)
	harness.WantEqual(t, ignored, b.Metric(ignored), 0)
	producer := newBatcher(b, "orders")
	sendTogether(b, producer, harness.RecordWithHeaders("one", "x-delay", "3600000"), harness.RecordWithHeaders("two"), harness.RecordWithHeaders("three", "x-deliver-at", "unreadable"))
	sendTogether(b, producer, harness.RecordWithHeaders("four", "x-delay", "3600000"))

	records := b.Read("orders", 4)
	harness.WantEqual(t, "records", asLines(records), "one\ntwo\nthree\nfour\n")
	harness.WantEqual(t, "headers", fmt.Sprintf("%s", records[0].Headers), "[{x-delay 3600000}]")
	harness.WantEqual(t, ignored, b.Metric(ignored), 3)
	b.Signal(syscall.SIGTERM)
	b.WantExit(0)
	warnings := b.Logged(slog.LevelWarn)
	harness.WantText(t, warnings, "delay.enable", `"topic":"orders"`)
	harness.WantEqual(t, "warnings", strings.Count(warnings, "\n"), 1)
}
