package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/meta"
)

func initProducerIDAPI() api { return handle(versions{0, 5}, query, (*Server).initProducerID) }

// initProducerID gives a new id also to an idempotent producer that sends its current one (KIP-360),
// as Kafka does.
func (s *Server) initProducerID(ctx context.Context, client session, req *kmsg.InitProducerIDRequest, resp *kmsg.InitProducerIDResponse) error {
	var (
		id       = emptyIfNull(req.TransactionalID)
		producer meta.Producer
		err      error
	)
	if id != "" {
		err = client.check(acl.TransactionalID, id)
	} else if !client.may(acl.Cluster, acl.ClusterName) && !client.rights.AllowsAny(acl.Write, acl.Topic) {
		err = client.checkCluster()
	}
	switch {
	case err != nil:
	case (req.ProducerID == -1) != (req.ProducerEpoch == -1):
		err = refuse(kerr.InvalidRequest, "give both a producer id and its epoch, or neither")
	case id == "":
		producer.ID, err = s.cfg.ControlPlane.Cluster.NewProducerID(ctx)
	default:
		producer, err = s.initTransactional(ctx, id, req)
	}
	if err != nil {
		producer = meta.NoProducer()
	}
	resp.ProducerID, resp.ProducerEpoch, resp.ErrorCode = producer.ID, producer.Epoch, s.transactionCode(req, client, id, err)
	return nil
}

func (s *Server) initTransactional(ctx context.Context, id string, req *kmsg.InitProducerIDRequest) (meta.Producer, error) {
	cluster, err := s.cfg.Catalog.Cluster(ctx)
	if err != nil {
		return meta.Producer{}, err
	}
	if limit, ms := cluster.Values().MaxTransactionMs, req.TransactionTimeoutMillis; ms <= 0 || int64(ms) > limit {
		return meta.Producer{}, refuse(kerr.InvalidTransactionTimeout, "transaction.timeout.ms is %d, and the cluster's transaction.max.timeout.ms is %d", ms, limit)
	}
	return s.cfg.Transactions.Init(ctx, id, meta.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, req.TransactionTimeoutMillis)
}
