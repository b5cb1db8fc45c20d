package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/meta"
)

func addOffsetsToTxnAPI() api { return handle(versions{0, 4}, query, (*Server).addOffsetsToTxn) }

func (s *Server) addOffsetsToTxn(ctx context.Context, client session, req *kmsg.AddOffsetsToTxnRequest, resp *kmsg.AddOffsetsToTxnResponse) error {
	by := transactionalProducer(req, req.TransactionalID, req.ProducerID, req.ProducerEpoch)
	resp.ErrorCode = s.transactionCode(req, client, req.TransactionalID, s.cfg.Transactions.AddLogs(ctx, by, meta.GroupLog(req.Group)))
	return nil
}
