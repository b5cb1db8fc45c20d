package differential

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func transactionDifferences() []knownDifference {
	const producerFields = "Topics.Partitions.ActiveProducers."
	kafkaIsBelowTheStart := func(d difference) bool {
		_, topic, partition := d.partition()
		offset, err := strconv.ParseInt(d.kafka, 10, 64)
		return err == nil && offset < topic.starts[partition] && d.ebb == strconv.FormatInt(topic.starts[partition], 10)
	}
	return []knownDifference{
		{page: "never gets `CONCURRENT_TRANSACTIONS`", reason: "An end is one SQL transaction.", unseen: "The test waits until Kafka has ended each."},
		{page: "A transactional id is", reason: "It is a key of the control plane, and one SQL transaction ends it all.", shows: []excuse{
			{apis: apis{kmsg.InitProducerID}, kafka: success, ebb: "INVALID_REQUEST", when: requestIs(func(r *kmsg.InitProducerIDRequest) bool {
				return r.TransactionalID != nil && len(*r.TransactionalID) > 1024
			})},
		}},
		{page: "A fenced producer that asks", reason: "A fenced producer must not harm its successor.", shows: []excuse{
			{apis: apis{kmsg.InitProducerID}, kafka: success, ebb: "PRODUCER_FENCED", when: requestIs(func(r *kmsg.InitProducerIDRequest) bool {
				return r.TransactionalID != nil && strings.HasSuffix(*r.TransactionalID, "-fenced")
			})},
		}},
		{page: "commits an aborted transaction", reason: "Streams recovers from the one code and not from the other (KAFKA-20785).", shows: []excuse{
			{apis: apis{kmsg.EndTxn}, kafka: "INVALID_TXN_STATE", ebb: "PRODUCER_FENCED", when: requestIs(func(r *kmsg.EndTxnRequest) bool {
				return r.Version >= 5 && r.Commit
			})},
		}},
		{page: "needs the right transactional id", reason: "The id names the row that a commit locks.", shows: []excuse{
			{apis: apis{kmsg.Produce}, field: "Topics.Partitions", kafka: success, ebb: "INVALID_PRODUCER_ID_MAPPING", when: requestIs(func(r *kmsg.ProduceRequest) bool {
				return r.TransactionID != nil && strings.HasSuffix(*r.TransactionID, "-named-unknown")
			})},
		}},
		{page: "the transaction's wins", reason: "Otherwise each plain commit would have to look for pending offsets.", shows: []excuse{
			{apis: apis{kmsg.OffsetFetch}, field: "Groups.Topics.Partitions.Offset", kafka: "2", ebb: "1", when: isNamed("member")},
		}},
		{page: "stable offset is never below", reason: "A reader that is sent there would be out of range.", shows: []excuse{
			{apis: apis{kmsg.Fetch}, field: "Topics.Partitions.LastStableOffset", kafka: anyValue, ebb: anyValue, when: kafkaIsBelowTheStart},
		}},
		{page: "`DescribeProducers` shows a producer as of its last batch", reason: "An end does not touch the producers' rows, and a commit stores no time in them.", shows: []excuse{
			{apis: apis{kmsg.DescribeProducers}, kafka: anyValue, ebb: anyValue, when: func(difference) bool { return true },
				field: producerFields + "LastTimestamp|" + producerFields + "CoordinatorEpoch|" + producerFields + "LastSequence|" + producerFields + "ProducerEpoch"},
			{apis: apis{kmsg.DescribeProducers}, field: "Topics.Partitions.ActiveProducers", kafka: success, ebb: absent, when: func(d difference) bool {
				at := strings.LastIndex(d.path, ".") // a tenant may add a partition, and then be refused its batch
				return d.kafkaAnswer.child(d.path[:at]).child(d.path[at+1:]).child("LastSequence").value == "-1"
			}},
		}},
		{page: "can leave an empty group", reason: "The group is claimed before the commit's own transaction.", shows: []excuse{
			{apis: apis{kmsg.ListGroups}, field: "Groups", kafka: absent, ebb: success, when: func(d difference) bool {
				return slices.ContainsFunc(d.scenario.transactors, func(p *transactor) bool { return p.name == d.key(0) })
			}},
		}},
		{page: "aborted before it began has no start", reason: "It never had one.", shows: []excuse{
			{apis: apis{kmsg.DescribeTransactions}, field: "TransactionStates.StartTimestamp", kafka: "now", ebb: "-1",
				when: func(d difference) bool { return d.kafkaBeside("State") == `"CompleteAbort"` }},
		}},
		{page: "A batch that is not transactional is stored", reason: "Otherwise each plain commit would have to look for transactions.", shows: []excuse{
			{apis: apis{kmsg.Produce}, field: "Topics.Partitions", kafka: "INVALID_TXN_STATE", ebb: success, when: isNamed("mixed")},
		}},
		{page: "list of aborted transactions", reason: keptAnswer, shows: []excuse{
			{apis: apis{kmsg.Fetch}, field: "Topics.Partitions.AbortedTransactions", kafka: "list", ebb: "null", when: func(d difference) bool {
				return d.kafkaBeside("HighWatermark") == "-1"
			}},
			{apis: apis{kmsg.Fetch}, field: "Topics.Partitions.AbortedTransactions", kafka: "null", ebb: "list", when: requestIs(func(r *kmsg.FetchRequest) bool {
				return r.IsolationLevel == 1
			})},
		}},
		{page: "only the aborted transactions that", reason: "The others would cost a longer look at the index, and readers ignore them.", shows: []excuse{
			{apis: apis{kmsg.Fetch}, field: "Topics.Partitions.AbortedTransactions", kafka: success, ebb: absent, when: beginsAfterTheBatches},
		}},
		{page: "versions of `AddPartitionsToTxn`", reason: "Brokers don't talk to each other.", shows: []excuse{
			{apis: apis{kmsg.ApiVersions}, field: "ApiKeys.MaxVersion", kafka: "5", ebb: "3", when: keyIs(0, "24")},
		}},
	}
}

// beginsAfterTheBatches holds for an aborted transaction that has no record in Kafka's answer.
func beginsAfterTheBatches(d difference) bool {
	var producer, first int64
	_, err := fmt.Sscan(d.key(2), &producer, &first)
	history := d.scenario.history
	for _, topic := range history[len(history)-1].kafka.answer.response.(*kmsg.FetchResponse).Topics {
		for _, p := range topic.Partitions {
			if slices.ContainsFunc(decodeBatches(p.RecordBatches), func(b batchSummary) bool { return b.ProducerID == producer && b.FirstOffset >= first }) {
				return false
			}
		}
	}
	return err == nil
}
