package kafka

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/meta"
)

func addOffsetsToTxnAPI() api { return handle(versions{0, 4}, query, (*Server).addOffsetsToTxn) }

func (s *Server) addOffsetsToTxn(ctx context.Context, client session, req *kmsg.AddOffsetsToTxnRequest, resp *kmsg.AddOffsetsToTxnResponse) error {
	err := cmp.Or(client.check(acl.TransactionalID, req.TransactionalID), client.check(acl.Group, req.Group))
	if err == nil {
		err = s.cfg.Transactions.AddLogs(ctx, transactionalProducer(req, req.TransactionalID, req.ProducerID, req.ProducerEpoch), meta.GroupLog(req.Group))
	}
	resp.ErrorCode = s.transactionCode(req, client, req.TransactionalID, err)
	return nil
}
