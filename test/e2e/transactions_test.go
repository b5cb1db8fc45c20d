package e2e

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/test/harness"
)

// transactor is a stock client that writes to the topic "orders".
type transactor struct {
	*kgo.Client
	t testing.TB
}

func newTransactor(b *harness.Broker, id string, options ...kgo.Opt) transactor {
	return transactor{b.Client(append(options, kgo.TransactionalID(id), kgo.DefaultProduceTopic("orders"))...), b.T}
}

// begin opens a transaction with the words of text.
func (p transactor) begin(text string) transactor {
	p.t.Helper()
	harness.Must(p.t, p.BeginTransaction())
	harness.Must(p.t, p.write(text))
	return p
}

func (p transactor) write(text string) (err error) {
	for word := range strings.FieldsSeq(text) {
		err = errors.Join(err, p.ProduceSync(harness.Context(p.t), kgo.StringRecord(word)).FirstErr())
	}
	return err
}

func (p transactor) end(how kgo.TransactionEndTry) {
	p.t.Helper()
	harness.Must(p.t, p.EndTransaction(harness.Context(p.t), how))
}

func readOrders(b *harness.Broker, flags ...string) string {
	b.T.Helper()
	return collapseSpaces(b.Ebb(append([]string{"consume", "orders"}, flags...)...).Succeeds(b.T))
}

func TestTransactionsInBothProtocolsOutliveTheirBroker(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		listen := "--listen=" + harness.NonEphemeralAddress(t)
		b := s.Start(listen)
		b.CreateTopic("orders", 1)
		old, current := newTransactor(b, "old", kgo.MaxVersions(kversion.V2_8_0())), newTransactor(b, "current")
		old.begin("a").end(kgo.TryCommit)
		old.begin("aborted")
		current.begin("b")
		b.Kill()

		b = s.Start(listen, mergeAtOnce)
		harness.WantEqual(t, "while they are open", readOrders(b), "a")
		old.end(kgo.TryAbort)
		harness.Must(t, current.write("c"))
		current.end(kgo.TryCommit)
		current.begin("aborted").end(kgo.TryAbort)
		harness.WantEqual(t, "committed", readOrders(b), "a b c")
		harness.WantEqual(t, "all", readOrders(b, "--uncommitted"), "a aborted b c aborted")
		harness.WantEqual(t, "commits", b.Metric(`ebb_transactions_total{outcome="committed"}`), 1)
		harness.WantEqual(t, "aborts", b.Metric(`ebb_transactions_total{outcome="aborted"}`), 2)
		harness.WantText(t, collapseSpaces(cli(b, "transaction list --all").Succeeds(t)), "current CompleteAbort", " 2 - 40s 0 old CompleteAbort", " 0 - 40s 0")
		cli(b, "check --deep").Succeeds(t)
	})
}

func TestATransactionTimesOutWithoutAnyJobAndItsProducerCannotCommit(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start("--jobs=none")
	b.CreateTopic("orders", 1)
	slow := newTransactor(b, "slow", kgo.TransactionTimeout(time.Second)).begin("first")
	b.Write("orders", "plain")
	b.AwaitMetric(`ebb_transactions_total{outcome="timed_out"}`, 1)
	if slow.write("second") == nil || slow.EndTransaction(harness.Context(t), kgo.TryCommit) == nil {
		t.Error("the producer could go on")
	}
	harness.WantEqual(t, "read", readOrders(b), "plain")

	_, _, err := newTransactor(b, "long", kgo.TransactionTimeout(time.Hour)).ProducerID(harness.Context(t))
	harness.WantEqual(t, "a timeout of an hour is refused", errors.Is(err, kerr.InvalidTransactionTimeout), true)
	b.RunConfig("set --cluster transaction.max.timeout.ms=3600000")
	newTransactor(b, "long", kgo.TransactionTimeout(time.Hour)).begin("long").end(kgo.TryCommit)
}

func TestAnOperatorFindsAndAbortsTheTransactionThatHoldsReadersBack(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopic("orders", 1)
	output := func(line string) string { return collapseSpaces(cli(b, line).Succeeds(t)) }
	other := newTransactor(b, "other")
	other.begin("a").end(kgo.TryCommit)
	other.begin("aborted")
	stuck := newTransactor(b, "stuck").begin("open")
	other.end(kgo.TryAbort) // its control record lies beyond the stable offset
	b.Write("orders", "b")

	stdout, stderr := b.Ebb("consume", "orders", "--group=readers").Run(t, 0)
	harness.WantEqual(t, "read", stdout, "a\n")
	harness.WantText(t, stderr, "open transaction from offset 3", "--uncommitted")
	const held = `In partition 0 of orders, readers of committed records wait at offset 3 for the open transaction of "stuck"`
	harness.WantText(t, output("group describe readers"), held)
	harness.WantText(t, output("explain orders"), held)
	harness.WantText(t, output("transaction list"), "PARTITIONS stuck Ongoing")
	harness.WantText(t, output("transaction describe stuck"), "TOPIC PARTITION orders 0")
	b.AwaitMetric("ebb_transaction_oldest_open_seconds", 0.001)

	harness.WantText(t, output("transaction abort stuck"), "is aborted")
	harness.WantEqual(t, "its producer is fenced", errors.Is(stuck.EndTransaction(harness.Context(t), kgo.TryCommit), kerr.ProducerFenced), true)
	harness.WantText(t, output("transaction abort other"), "has no open transaction")
	cli(b, "transaction abort unknown").Fails(t, 1, "does not exist", "transaction list --all")
	harness.WantEqual(t, "read on", readOrders(b, "--group=readers"), "b")

	// A client that commits the offset after its last record has no lag.
	other.begin("c").end(kgo.TryCommit)
	cli(b, "group reset readers --to=8").Succeeds(t)
	harness.WantText(t, output("group describe readers"), "orders 0 8 9 0")
	harness.WantText(t, output("group list"), "readers Empty 0 0")
}

func TestAGroupOfEitherKindCommitsItsOffsetsWithTheOutput(t *testing.T) {
	for kind, options := range map[string][]kgo.Opt{"classic": {kgo.MaxVersions(kversion.V3_5_0())}, "consumer": {kgo.ServerSideBalancer()}} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			b, ctx := harness.EmbeddedStack(t).Start(), harness.Context(t)
			b.CreateTopic("input", 1)
			b.CreateTopic("orders", 1)
			b.Write("input", "a")
			session, err := kgo.NewGroupTransactSession(append(options, kgo.SeedBrokers(b.Kafka), kgo.TransactionalID("copier"),
				kgo.ConsumerGroup("copiers"), kgo.ConsumeTopics("input"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))...)
			harness.Must(t, err)
			defer session.Close()
			for _, how := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
				record := session.PollFetches(ctx).Records()[0]
				harness.Must(t, session.Begin())
				harness.Must(t, session.ProduceSync(ctx, &kgo.Record{Topic: "orders", Value: record.Value}).FirstErr())
				committed, err := session.End(ctx, how)
				harness.Must(t, err)
				harness.WantEqual(t, "committed", committed, bool(how))
			}
			harness.WantEqual(t, "the output", readOrders(b), "a")
			listed, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, b.Client())
			harness.Must(t, err)
			harness.WantEqual(t, "the kind of group", listed.Groups[0].GroupType, kind)
			harness.WantText(t, collapseSpaces(cli(b, "group describe copiers").Succeeds(t)), "input 0 1 1 0")
		})
	}
}

func TestARecordInATransactionCannotHaveADedupeIDOrADelay(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopicWith("orders", 1, "dedupe.enable=true", "delay.enable=true")
	for _, header := range []string{"x-dedupe-id", "x-delay"} {
		p := newTransactor(b, header).begin("")
		err := p.ProduceSync(harness.Context(t), harness.RecordWithHeaders("refused", header, "1000")).FirstErr()
		harness.WantEqual(t, header+" is refused", errors.Is(err, kerr.InvalidRecord), true)
	}
	b.AwaitLogged(slog.LevelInfo, "a record in a transaction can't have a dedupe id or a delay")
}

func TestTheEndOfATransactionUploadsNothing(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	b := s.Start()
	b.CreateTopic("orders", 1)
	kept, dropped := newTransactor(b, "kept").begin("a"), newTransactor(b, "dropped").begin("b")
	before := s.DataKeys()
	kept.end(kgo.TryCommit)
	dropped.end(kgo.TryAbort)
	harness.WantEqual(t, "read", readOrders(b), "a")
	harness.WantEqual(t, "objects", fmt.Sprint(s.DataKeys()), fmt.Sprint(before))
}

func TestAnyBrokerEndsATransactionAndOnlyOneListsIt(t *testing.T) {
	t.Parallel()
	s, ctx := harness.SharedStack(t), harness.Context(t)
	brokers := []*harness.Broker{s.Start(), s.Start(), s.Start()}
	brokers[0].CreateTopic("orders", 1)
	var ids []string
	for i, b := range slices.Concat(brokers, brokers) {
		ids = append(ids, fmt.Sprint("p", i))
		id, epoch, err := newTransactor(brokers[0], ids[i]).begin(ids[i]).ProducerID(ctx)
		harness.Must(t, err)
		ended, err := (&kmsg.EndTxnRequest{TransactionalID: ids[i], ProducerID: id, ProducerEpoch: epoch, Commit: true}).RequestWith(ctx, b.Direct())
		harness.Must(t, errors.Join(err, kerr.ErrorForCode(ended.ErrorCode)))
	}
	harness.WantEqual(t, "read", readOrders(brokers[0]), strings.Join(ids, " "))

	var listed []string
	for _, b := range brokers {
		own, err := kmsg.NewPtrListTransactionsRequest().RequestWith(ctx, b.Client().SeedBrokers()[0])
		harness.Must(t, err)
		for _, state := range own.TransactionStates {
			listed = append(listed, state.TransactionalID)
		}
	}
	harness.WantEqual(t, "listed", fmt.Sprint(slices.Sorted(slices.Values(listed))), fmt.Sprint(ids))
	topics, err := brokers[1].Admin().ListTopicsWithInternal(ctx)
	harness.Must(t, err)
	harness.WantEqual(t, "topics", fmt.Sprint(topics.Names()), "[__transaction_state orders]")
}

func TestABatchOutsideItsTransactionGetsTheCodeThatItsVersionKnows(t *testing.T) {
	t.Parallel()
	b, ctx := harness.EmbeddedStack(t).Start(), harness.Context(t)
	b.CreateTopic("orders", 1)
	const transactionalBit = 0x10
	records := batchtest.Values("a")
	records.Attributes, records.FirstSequence = transactionalBit, 0
	var err error
	records.ProducerID, records.ProducerEpoch, err = newTransactor(b, "late").ProducerID(ctx)
	harness.Must(t, err)
	for version, want := range map[int16]error{10: kerr.InvalidTxnState, 11: kerr.TransactionAbortable} {
		versions, request := kversion.Stable(), produceRequestFor("orders", 1, "")
		versions.SetMaxKeyVersion(request.Key(), version)
		request.TransactionID, request.Topics[0].Partitions[0].Records = new("late"), batchtest.Encode(records)
		response, err := request.RequestWith(ctx, b.Client(kgo.MaxVersions(versions)).SeedBrokers()[0])
		harness.Must(t, err)
		harness.WantEqual(t, fmt.Sprint("the code of v", version), kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode), want)
	}
}
