package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/meta"
)

func describeTransactionsAPI() api {
	return handle(versions{0, 0}, query, (*Server).describeTransactions)
}

// describeTransactions answers for any id, whichever broker coordinates it (KIP-664).
func (s *Server) describeTransactions(ctx context.Context, client session, req *kmsg.DescribeTransactionsRequest, resp *kmsg.DescribeTransactionsResponse) error {
	for _, id := range distinct(req.TransactionalIDs) {
		var t meta.DescribedTransaction
		err := client.check(acl.TransactionalID, id)
		if err == nil {
			t, err = s.cfg.ControlPlane.Transactions.Describe(ctx, id)
		}
		t.Partitions = slices.DeleteFunc(t.Partitions, func(p meta.TopicPartition) bool { return !client.may(acl.Topic, p.Topic) })
		out := kmsg.DescribeTransactionsResponseTransactionState{ErrorCode: s.code(req, err), TransactionalID: id}
		if err == nil {
			out.State, out.TimeoutMillis, out.StartTimestamp = string(t.State), t.TimeoutMs, t.StartedAt
			out.ProducerID, out.ProducerEpoch = t.Producer.ID, t.Producer.Epoch
		}
		for i, p := range t.Partitions {
			if i == 0 || p.Topic != t.Partitions[i-1].Topic {
				out.Topics = append(out.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: p.Topic})
			}
			last := &out.Topics[len(out.Topics)-1]
			last.Partitions = append(last.Partitions, p.Partition)
		}
		resp.TransactionStates = append(resp.TransactionStates, out)
	}
	return nil
}
