package compat

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func TestCompatToolsShowAndEndTransactions(t *testing.T) {
	const (
		orders     = " --topic orders --partition 0"
		hanging    = "transactions find-hanging --broker-id 1 --max-transaction-timeout 0"
		noneHangs  = "Topic Partition ProducerId ProducerEpoch CoordinatorEpoch StartOffset LastTimestamp Duration(min)"
		readOrders = "console-consumer --from-beginning --isolation-level read_committed --topic orders"
	)
	b := startToolBrokers(t)
	b.run(toolStep{line: "topics --create --topic orders", want: "Created topic orders."})
	for _, broker := range []string{b.kafka, b.ebb.Kafka} {
		for _, id := range []string{"ended", "open"} {
			producer := harness.NewClient(t, kgo.SeedBrokers(broker), kgo.TransactionalID(id), kgo.TransactionTimeout(10*harness.WaitTimeout))
			harness.Must(t, producer.BeginTransaction())
			harness.Must(t, producer.ProduceSync(harness.Context(t), &kgo.Record{Topic: "orders", Value: []byte(id)}).FirstErr())
			if id == "ended" {
				harness.Must(t, producer.EndTransaction(harness.Context(t), kgo.TryCommit))
				testenv.Eventually(t, "the control record, which Kafka writes after its answer", func() bool {
					ends, err := kadm.NewClient(producer).ListEndOffsets(harness.Context(t), "orders")
					return err == nil && ends["orders"][0].Offset == 2
				})
			}
		}
	}
	// Producer ids and times are left out.
	states := func(output string) string { return inAnyOrder(without(` \d+`)(output)) }
	b.run([]toolStep{
		{line: "transactions list", compare: states, want: "ended CompleteCommit\nopen Ongoing"},
		{line: "transactions list --transactional-id-pattern op.*", compare: states, want: "open Ongoing"},
		{line: "transactions describe --transactional-id open", compare: states, want: "open Ongoing orders-0"},
		{line: "transactions describe --transactional-id ended", compare: states, want: "ended CompleteCommit"},
		{line: "transactions describe --transactional-id unknown", exit: 1, refused: "Failed to describe"},
		{line: "transactions describe-producers" + orders, compare: func(output string) string { return inAnyOrder(only(`(?m)\S+$`)(output)) }, want: "2\nCurrentTransactionStartOffset\nNone"},
		{line: hanging, want: noneHangs},
		{line: hanging + orders, want: noneHangs},
		{line: "transactions forceTerminateTransaction --transactionalId open"},
		{line: "transactions list", compare: states, want: "ended CompleteCommit\nopen Empty"},
		{line: hanging, want: noneHangs},
		{line: "producer-perf-test --topic orders --num-records 2 --throughput -1 --transactional-id perf --payload-monotonic", compare: only(`\d+ records sent`), want: "2 records sent"},
		{line: readOrders + " --max-messages 3", want: "ended\n0\n1"},
	}...)
}
