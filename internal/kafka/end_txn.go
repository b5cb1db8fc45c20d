package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/meta"
)

func endTxnAPI() api { return handle(versions{0, 5}, query, (*Server).endTxn) }

// endTxn answers once the control records are in the logs, and the offsets are stored.
func (s *Server) endTxn(ctx context.Context, client session, req *kmsg.EndTxnRequest, resp *kmsg.EndTxnResponse) error {
	next, err := meta.NoProducer(), client.check(acl.TransactionalID, req.TransactionalID)
	if err == nil {
		next, err = s.cfg.Transactions.End(ctx, transactionalProducer(req, req.TransactionalID, req.ProducerID, req.ProducerEpoch), req.Commit)
	}
	resp.ProducerID, resp.ProducerEpoch, resp.ErrorCode = next.ID, next.Epoch, s.transactionCode(req, client, req.TransactionalID, err)
	return nil
}
