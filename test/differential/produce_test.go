package differential

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
)

// producerState is what generators know of an idempotent producer.
type producerState struct {
	id    int64
	epoch int16
	sent  map[topicPartition][]kmsg.RecordBatch // the batches that were accepted
}

type topicPartition struct {
	id        [16]byte
	partition int32
}

func initProducerID(transactionalID *string, id int64, epoch int16) *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{Version: 5, TransactionalID: transactionalID, TransactionTimeoutMillis: 60_000, ProducerID: id, ProducerEpoch: epoch}
}

func initProducerIDEdges(s *scenario) {
	id := call[*kmsg.InitProducerIDResponse](s, initProducerID(nil, -1, -1)).ProducerID
	s.atEachVersion(initProducerID(nil, -1, -1), initProducerID(nil, id, 0), initProducerID(nil, id, 5), initProducerID(nil, id, -1), initProducerID(nil, -1, 0))
	transactionalInitEdges(s)
	s.send(initProducerID(new(""), -1, -1))
}

func randomInitProducerID(s *scenario) {
	req := initProducerID(nil, mostly[int64](s, 8, -1, 1<<40), mostly[int16](s, 8, -1, 0))
	if resp := call[*kmsg.InitProducerIDResponse](s, atAnyVersion(s, req)); resp.ErrorCode == 0 && len(s.producers) < 2 {
		s.producers = append(s.producers, &producerState{id: resp.ProducerID, sent: map[topicPartition][]kmsg.RecordBatch{}})
	}
}

func (s *scenario) produceRequest(topic string, partition int32, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 12, Acks: -1, TimeoutMillis: timeoutMillis, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, TopicID: s.topicID(topic), Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: records}},
	}}}
}

func (s *scenario) produce(topic string, partition int32, b kmsg.RecordBatch) {
	resp := call[*kmsg.ProduceResponse](s, s.produceRequest(topic, partition, batchtest.Encode(b)))
	s.learnProduced(resp, map[topicPartition]kmsg.RecordBatch{{s.topicID(topic), partition}: b})
}

func produceEdges(s *scenario) {
	a, small, valid := s.createTopic("a", 2), s.createTopic("small", 1, "max.message.bytes=100"), batchtest.Encode(s.batch(2))
	s.atEachVersion(&kmsg.ProduceRequest{Acks: 1}, &kmsg.ProduceRequest{}, s.produceRequest(a, 0, valid), s.produceRequest(a, 2, valid), s.produceRequest(a, -1, valid),
		s.produceRequest(s.prefix+"unknown", 0, valid), s.produceRequest("", 0, valid), s.produceRequest("no spaces", 0, valid),
		s.produceRequest(small, 0, batchtest.Encode(s.batch(9))))
	zstd := s.createTopic("zstd", 1)
	for _, version := range slices.Backward(s.versions(kmsg.Produce)) { // the old ones last, as only Ebb stores those
		s.send(at(version, s.produceRequest(zstd, 0, batchtest.Encode(s.compressed(s.batch(2), zstdCodec)))))
	}
	s.learnTopics(offsetsTopic)
	s.atEachVersion(s.produceRequest(offsetsTopic, 0, valid))
	for _, acks := range []int16{0, 1, 2, -2} {
		for _, topic := range []string{a, small, s.prefix + "unknown"} {
			req := s.produceRequest(topic, 0, batchtest.Encode(s.batch(9)))
			req.Acks = acks
			s.send(req)
		}
	}
	twoFaults := s.produceRequest(a, 0, []byte{})
	twoFaults.Acks = 2
	s.send(twoFaults)
	for _, damage := range damages() {
		for codec := range int16(zstdCodec + 1) {
			s.send(s.produceRequest(a, 1, damage(s.compressed(s.batch(3), codec))))
		}
	}
	s.atEachVersion(s.fetchRequest(a, 0, 0), s.fetchRequest(a, 1, 0))
	produceOddBatchEdges(s)
	produceSettingEdges(s)
	compactedTopicEdges(s)
	idempotenceEdges(s)
	transactionalProduceEdges(s)
}

// produceOddBatchEdges sends batches that one of the brokers may store, and the other not.
func produceOddBatchEdges(s *scenario) {
	odd := s.createTopic("odd", 10)
	for i, change := range []func(*kmsg.RecordBatch){
		func(b *kmsg.RecordBatch) { b.FirstOffset = 5 },
		func(b *kmsg.RecordBatch) { b.Attributes |= transactionalBit },
		func(b *kmsg.RecordBatch) { b.Attributes |= appendTimeBit },
		func(b *kmsg.RecordBatch) { b.ProducerID, b.ProducerEpoch, b.FirstSequence = 1<<40, -1, 0 },
		func(b *kmsg.RecordBatch) { *b = withTime(*b, time.Now().Add(2*time.Hour).UnixMilli()) },
		func(b *kmsg.RecordBatch) { *b = withTime(batchtest.Times(0), -1) },
		func(b *kmsg.RecordBatch) { *b = withTime(batchtest.Times(0), -2) },
		func(b *kmsg.RecordBatch) { *b = withTime(batchtest.Values(strings.Repeat("x", 1<<20)), s.baseTime()) },
	} {
		b := s.batch(2)
		change(&b)
		s.produce(odd, int32(i), b)
	}
	b := s.batch(1)
	b.Records = batchtest.AppendRecord(nil, kmsg.Record{OffsetDelta: 1})
	s.produce(s.createTopic("gap", 1), 0, b)
	req := s.produceRequest(s.createTopic("trailing", 1), 0, append(batchtest.Encode(s.batch(1)), 0))
	s.send(req)
	b.Magic = 3
	req = s.produceRequest(s.createTopic("beside", 1), 0, batchtest.Encode(s.batch(1)))
	req.Topics = append(req.Topics, s.produceRequest(odd, 0, batchtest.Encode(b)).Topics...)
	s.send(req)
	b.Magic, b.Attributes = 2, zstdCodec+1
	req.Topics[1].Partitions[0].Records = batchtest.Encode(b)
	s.send(at(6, req))
	req = s.produceRequest(s.createTopic("twice", 1), 0, batchtest.Encode(s.batch(1)))
	req.Topics = append(req.Topics, req.Topics...)
	s.send(req)
	req = s.produceRequest(s.createTopic("transactional", 1), 0, batchtest.Encode(s.batch(1)))
	req.TransactionID = new(s.prefix)
	s.send(req)
}

func produceSettingEdges(s *scenario) {
	for i, c := range []struct{ topic, setting string }{
		{appendTimeTopic, "message.timestamp.type=LogAppendTime"}, {"gzip", "compression.type=gzip"},
		{"recent", "message.timestamp.before.max.ms=1000"}, {"replicated", "min.insync.replicas=2"},
	} {
		topic := s.createTopic(c.topic, 1, c.setting)
		s.produce(topic, 0, s.batch(3))
		if i < 2 {
			s.send(s.fetchRequest(topic, 0, 0))
		}
	}
}

func idempotenceEdges(s *scenario) {
	topic := s.createTopic("idempotent", 1)
	id := call[*kmsg.InitProducerIDResponse](s, initProducerID(nil, -1, -1)).ProducerID
	send := func(partition int32, epoch int16, sequence int32, count int) {
		b := s.batch(count)
		b.ProducerID, b.ProducerEpoch, b.FirstSequence = id, epoch, sequence
		s.produce(topic, partition, b)
	}
	for sequence := range int32(7) {
		send(0, 0, 2*sequence, 2)
	}
	for _, sequence := range []int32{12, 4, 2, 13, 15, math.MaxInt32} { // retries, of which five are remembered, and gaps
		send(0, 0, sequence, 2)
	}
	send(0, 0, 12, 1)
	send(0, 1, 14, 1)
	send(0, 1, 0, 1)
	send(0, 0, 14, 1)
	s.send(deleteRecords(topic, 0, -1))
	send(0, 1, 0, 1)
	send(0, 1, 5, 1)
	topic = s.createTopic("late", 2) // the first batch in each partition is not the producer's first
	id = call[*kmsg.InitProducerIDResponse](s, initProducerID(nil, -1, -1)).ProducerID
	send(0, 0, 5, 1)
	s.produce(topic, 1, s.batch(1))
	send(1, 0, 5, 1)
}

func randomProduce(s *scenario) {
	req := atAnyVersion(s, &kmsg.ProduceRequest{Acks: mostly[int16](s, 8, -1, 1, 1, 0, 2), TimeoutMillis: timeoutMillis})
	sent := map[topicPartition]kmsg.RecordBatch{}
	for _, t := range s.distinctTargets() {
		topic := kmsg.ProduceRequestTopic{Topic: t.name, TopicID: t.id}
		for _, partition := range t.partitions {
			b := s.compressed(s.batch(1+s.rand.IntN(4)), mostly[int16](s, 4, 0, 1, 2, 3, zstdCodec))
			if req.Acks != 0 { // without an answer, the next sequence would be unknown
				b = s.fromAProducer(b, topicPartition{t.id, partition})
			}
			if b.Attributes == zstdCodec && req.Version < 7 {
				b = s.batch(1) // or the sequence would end here
			}
			records := batchtest.Encode(b)
			if s.oneIn(25) {
				b = s.batch(2)
				records = pick(s, damages()...)(b)
			}
			if batches := decodeBatches(records); req.Version < 7 && len(batches) > 0 && batches[0].Attributes&codecBits > zstdCodec {
				records = records[:headerSize] // Kafka would fail the other partitions too, unseen with acks=0
			}
			sent[topicPartition{t.id, partition}] = b
			topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: partition, Records: records})
		}
		req.Topics = append(req.Topics, topic)
	}
	if resp, ok := s.send(req).(*kmsg.ProduceResponse); ok {
		s.learnProduced(resp, sent)
	}
}

// fromAProducer may make b the next batch of an idempotent producer, a retry or a wrong one.
func (s *scenario) fromAProducer(b kmsg.RecordBatch, to topicPartition) kmsg.RecordBatch {
	if len(s.producers) == 0 || s.oneIn(2) {
		return b
	}
	p := pick(s, s.producers...)
	if s.oneIn(20) {
		p.epoch++
	}
	b.ProducerID, b.ProducerEpoch, b.FirstSequence = p.id, p.epoch, 0
	sent := p.sent[to]
	if len(sent) == 0 {
		return b
	}
	if last := sent[len(sent)-1]; last.ProducerEpoch == p.epoch {
		b.FirstSequence = last.FirstSequence + last.NumRecords
	}
	b.FirstSequence = mostly(s, 10, b.FirstSequence, 0, b.FirstSequence+1)
	return mostly(s, 5, b, sent[max(len(sent)-7, 0):]...)
}

func (s *scenario) learnProduced(resp *kmsg.ProduceResponse, sent map[topicPartition]kmsg.RecordBatch) {
	for _, t := range resp.Topics {
		for name, topic := range s.topics {
			for _, p := range t.Partitions {
				if name != t.Topic && topic.id != t.TopicID || p.ErrorCode != 0 || p.BaseOffset < topic.ends[p.Partition] {
					continue
				}
				to := topicPartition{topic.id, p.Partition}
				topic.ends[p.Partition] = p.BaseOffset + int64(sent[to].NumRecords)
				for _, producer := range s.producers {
					if producer.id == sent[to].ProducerID {
						producer.sent[to] = append(producer.sent[to], sent[to])
					}
				}
			}
		}
	}
}
