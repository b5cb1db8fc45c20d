package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func initProducerIDAPI() api { return handle(versions{0, 5}, query, (*Server).initProducerID) }

// initProducerID gives a new id also to a producer that sends its current one (KIP-360), as
// Kafka does outside transactions.
func (s *Server) initProducerID(ctx context.Context, client session, req *kmsg.InitProducerIDRequest, resp *kmsg.InitProducerIDResponse) error {
	resp.ProducerID, resp.ProducerEpoch = -1, -1
	if req.TransactionalID != nil && *req.TransactionalID != "" {
		// The response has no field for the reason.
		s.log.warn("refused a transactional producer: transactions are not supported",
			"transactional_id", printable(*req.TransactionalID), "remote", client.remote, "client", printable(client.clientID))
		resp.ErrorCode = s.code(req, errNoTransactions())
		return nil
	}
	if (req.ProducerID == -1) != (req.ProducerEpoch == -1) {
		resp.ErrorCode = s.code(req, refuse(kerr.InvalidRequest, "give both a producer id and its epoch, or neither"))
		return nil
	}
	id, err := s.cfg.ControlPlane.Cluster.NewProducerID(ctx)
	if resp.ErrorCode = s.code(req, err); err == nil {
		resp.ProducerID, resp.ProducerEpoch = id, 0
	}
	return nil
}
