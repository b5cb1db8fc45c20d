package differential

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/testenv"
)

const (
	transactionsTopic = "__transaction_state"
	// transactionMillis is Kafka's greatest timeout, so that none passes.
	transactionMillis = 900_000
)

// transactor is what generators know of a transactional producer. It has a group of its own name.
type transactor struct {
	name     string // the transactional id
	id       int64
	epoch    int16
	v2       bool // whether it speaks version 2 of the protocol (KIP-890)
	topic    string
	sequence map[int32]int32 // the next, by partition
}

// newTransactor returns a producer that has its first epoch.
func (s *scenario) newTransactor(name, topic string, v2 bool) *transactor {
	p := &transactor{name: s.prefix + name, v2: v2, topic: topic}
	s.startAgain(p, p.init(-1, -1))
	return p
}

func (p *transactor) init(id int64, epoch int16) *kmsg.InitProducerIDRequest {
	req := initProducerID(new(p.name), id, epoch)
	req.TransactionTimeoutMillis = transactionMillis
	return req
}

func (s *scenario) startAgain(p *transactor, req *kmsg.InitProducerIDRequest) {
	if resp := call[*kmsg.InitProducerIDResponse](s, req); resp.ErrorCode == 0 {
		p.id, p.epoch, p.sequence = resp.ProducerID, resp.ProducerEpoch, map[int32]int32{}
	}
}

// version picks the newest of a request that the producer's protocol has.
func (p *transactor) version(v1, v2 int16) int16 {
	if p.v2 {
		return v2
	}
	return v1
}

func (p *transactor) addPartitions(partitions ...int32) *kmsg.AddPartitionsToTxnRequest {
	return &kmsg.AddPartitionsToTxnRequest{Version: 3, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: p.topic, Partitions: partitions}}}
}

func (p *transactor) addOffsets() *kmsg.AddOffsetsToTxnRequest {
	return &kmsg.AddOffsetsToTxnRequest{Version: 4, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: p.name}
}

func (p *transactor) end(commit bool) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{Version: p.version(4, 5), TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: commit}
}

func (s *scenario) txnOffsetCommit(p *transactor, partition int32, offset int64) *kmsg.TxnOffsetCommitRequest {
	return &kmsg.TxnOffsetCommitRequest{
		Version: p.version(4, 6), TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: s.group(p.name).name, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: p.topic, TopicID: s.topicID(p.topic),
			Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Partition: partition, Offset: offset, LeaderEpoch: -1}}}},
	}
}

const recordsPerTransactionalBatch = 2

func (s *scenario) transactionalProduce(p *transactor, partition int32) *kmsg.ProduceRequest {
	b := s.batch(recordsPerTransactionalBatch)
	b.Attributes, b.ProducerID, b.ProducerEpoch, b.FirstSequence = transactionalBit, p.id, p.epoch, p.sequence[partition]
	req := at(p.version(11, 13), s.produceRequest(p.topic, partition, batchtest.Encode(b)))
	req.TransactionID = new(p.name)
	return req
}

// write sends a batch as the producer's protocol has it.
func (s *scenario) write(p *transactor, partition int32) {
	if !p.v2 {
		s.send(p.addPartitions(partition))
	}
	if stored := call[*kmsg.ProduceResponse](s, s.transactionalProduce(p, partition)).Topics[0].Partitions[0]; stored.ErrorCode == 0 {
		p.sequence[partition] += recordsPerTransactionalBatch
		s.topics[p.topic].ends[partition] = stored.BaseOffset + recordsPerTransactionalBatch
	}
}

// commitOffset sends an offset as the producer's protocol has it.
func (s *scenario) commitOffset(p *transactor, req *kmsg.TxnOffsetCommitRequest) {
	if add := p.addOffsets(); !p.v2 {
		add.Group = req.Group
		s.send(add)
	}
	s.send(req)
}

func (s *scenario) endTransaction(p *transactor, commit bool) {
	if resp := call[*kmsg.EndTxnResponse](s, p.end(commit)); resp.ErrorCode == 0 && p.v2 {
		p.id, p.epoch, p.sequence = resp.ProducerID, resp.ProducerEpoch, map[int32]int32{}
	}
}

func describeTransactions(ids ...string) *kmsg.DescribeTransactionsRequest {
	return &kmsg.DescribeTransactionsRequest{TransactionalIDs: ids}
}

func describeProducers(topic string, partitions ...int32) *kmsg.DescribeProducersRequest {
	return &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: partitions}}}
}

func (s *scenario) committedFetch(topic string, partition int32, offset int64) *kmsg.FetchRequest {
	req := s.fetchRequest(topic, partition, offset)
	req.IsolationLevel = 1
	return req
}

func committedListOffsets(topic string, partition int32, timestamp int64) *kmsg.ListOffsetsRequest {
	req := at(11, listOffsets(topic, partition, timestamp, -1))
	req.IsolationLevel = 1
	return req
}

func (s *scenario) stableOffsetFetch(group string, targets ...target) *kmsg.OffsetFetchRequest {
	req := s.offsetFetch(group, targets)
	req.RequireStable = true
	return req
}

// awaitTransactionEnd waits until Kafka has written the control records of a transaction that is ending.
func awaitTransactionEnd(t testing.TB, c *conn, id string) {
	testenv.Eventually(t, "Kafka to end a transaction", func() bool {
		state := ask[*kmsg.DescribeTransactionsResponse](t, c, describeTransactions(id)).TransactionStates[0].State
		return !slices.Contains([]string{"PrepareCommit", "PrepareAbort", "PrepareEpochFence"}, state)
	})
}

// exchangeUntilNotConcurrent repeats an InitProducerId while Kafka aborts what was open.
func (c *conn) exchangeUntilNotConcurrent(req kmsg.Request) (answer, error) {
	for range 100_000 {
		a, err := c.exchange(req)
		if resp, ok := a.response.(*kmsg.InitProducerIDResponse); !ok || resp.ErrorCode != kerr.ConcurrentTransactions.Code {
			return a, err
		}
	}
	return answer{}, fmt.Errorf("%s does not end the transaction before %s", c.addr, format(req))
}

// anyTransactor returns one of two producers that share a topic, which no other generator uses.
func (s *scenario) anyTransactor() *transactor {
	if s.transactors == nil {
		topic := s.createTopic("transacted", 2)
		s.transactors = []*transactor{s.newTransactor("x", topic, s.oneIn(2)), s.newTransactor("y", topic, s.oneIn(2))}
	}
	return pick(s, s.transactors...)
}

func randomTransactionalWrite(s *scenario) { s.write(s.anyTransactor(), s.rand.Int32N(2)) }

func randomAddOffsetsToTxn(s *scenario) { s.send(atAnyVersion(s, s.anyTransactor().addOffsets())) }

func randomTxnOffsetCommit(s *scenario) {
	p := s.anyTransactor()
	s.commitOffset(p, s.txnOffsetCommit(p, s.rand.Int32N(2), s.rand.Int64N(100)))
}

func randomEndTxn(s *scenario) {
	switch p := s.anyTransactor(); {
	case s.oneIn(8):
		s.startAgain(p, p.init(-1, -1))
	case s.oneIn(7):
		before := p.end(s.oneIn(2))
		s.endTransaction(p, before.Commit)
		s.send(before)
	default:
		s.endTransaction(p, s.oneIn(2))
	}
}

// randomTransactionalRead looks at what transactions have left, and seldom trims it.
func randomTransactionalRead(s *scenario) {
	p, partition := s.anyTransactor(), s.rand.Int32N(2)
	offset := s.offsetIn(p.topic, partition)
	s.send(atAnyVersion(s, mostly[kmsg.Request](s, 10, pick[kmsg.Request](s,
		s.committedFetch(p.topic, partition, offset), s.committedFetch(p.topic, partition, offset), s.fetchRequest(p.topic, partition, offset),
		committedListOffsets(p.topic, partition, pick(s, -1, s.baseTime()+s.rand.Int64N(timeSpan))),
		s.stableOffsetFetch(p.name, target{p.topic, s.topicID(p.topic), []int32{0, 1}}), describeTransactions(p.name),
	), deleteRecords(p.topic, partition, offset))))
}

func randomListTransactions(s *scenario) {
	s.send(atAnyVersion(s, &kmsg.ListTransactionsRequest{
		StateFilters: some(s, func() string { return pick(s, "Empty", "Ongoing", "CompleteCommit", "CompleteAbort") }), DurationFilterMillis: -1,
		ProducerIDFilters: mostly(s, 2, nil, []int64{s.anyTransactor().id}),
	}))
}

func randomDescribeProducers(s *scenario) {
	topic := s.anyTransactor().topic
	s.send(describeProducers(topic, s.partitionOf(topic)))
}

// maskAbortable makes one code of two. Kafka verifies the writes of several clients at once, and
// chooses between them by the version of the first.
func maskAbortable(resp kmsg.Response) {
	eachField(reflect.ValueOf(resp), func(_ reflect.Value, name string, field reflect.Value) {
		if name == "ErrorCode" && field.Int() == int64(kerr.TransactionAbortable.Code) {
			field.SetInt(int64(kerr.InvalidTxnState.Code))
		}
	})
}
