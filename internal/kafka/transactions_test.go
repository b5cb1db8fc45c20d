package kafka

import (
	"context"
	"log/slog"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/internal/transactions"
)

func TestAnOutageGivesEachPartitionOfATransactionACodeThatClientsRetry(t *testing.T) {
	proxy := testenv.ProxyPostgres(t, testenv.Postgres(t))
	b := startOn(t, proxy.URL)
	known, unseen, c := b.topic("known", 1), b.topic("unseen", 1), b.dial()
	c.mustProduce(known, records(1))
	proxy.Refuse()
	defer proxy.Resume()

	added := call[*kmsg.AddPartitionsToTxnResponse](c, &kmsg.AddPartitionsToTxnRequest{
		Version: 3, TransactionalID: "x",
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: known.Name, Partitions: []int32{0}}, {Topic: unseen.Name, Partitions: []int32{0}}},
	})
	equal(t, "topics", len(added.Topics), 2)
	for _, topic := range added.Topics {
		wantCode(t, topic.Partitions[0].ErrorCode, kerr.CoordinatorNotAvailable)
	}
	wantCode(t, call[*kmsg.AddOffsetsToTxnResponse](c, &kmsg.AddOffsetsToTxnRequest{TransactionalID: "x"}).ErrorCode, kerr.CoordinatorNotAvailable)
	wantCode(t, call[*kmsg.EndTxnResponse](c, &kmsg.EndTxnRequest{TransactionalID: "x"}).ErrorCode, kerr.CoordinatorNotAvailable)
}

type atLevel1 struct{ transactions.Store }

func (atLevel1) FormatLevel(context.Context) (int, error) { return 1, nil }

// A producer gets no further than FindCoordinator, and most clients don't show its message.
func TestTheLogTellsWhyAProducerFindsNoCoordinatorAtFormatLevel1(t *testing.T) {
	b := start(t, func(cfg *setup) {
		cfg.Transactions = transactions.New(transactions.Config{Store: atLevel1{cfg.plane.Transactions}, Writable: func() error { return nil }})
		cfg.Transactions.Close()
	})
	found := call[*kmsg.FindCoordinatorResponse](b.dial(), &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: transactionKey, CoordinatorKey: "x"})
	wantRefusal(t, found.ErrorCode, found.ErrorMessage, kerr.TransactionalIDAuthorizationFailed, "ebb upgrade")
	equal(t, "warnings", len(b.logs.Find(slog.LevelWarn, "refused a transactional producer")), 1)
}

func TestTheLogTellsWhyOffsetsAreRefusedInATransaction(t *testing.T) {
	b := start(t)
	topic := b.topic("t", 1)
	committed := call[*kmsg.TxnOffsetCommitResponse](b.dial(), &kmsg.TxnOffsetCommitRequest{
		Version: 5, TransactionalID: "unknown", Group: "g", Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: topic.Name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{}}}},
	})
	wantCode(t, committed.Topics[0].Partitions[0].ErrorCode, kerr.InvalidProducerIDMapping)
	equal(t, "warnings", len(b.logs.Find(slog.LevelWarn, "refused a transactional producer")), 1)
}
