package kafka

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
)

// The kinds of coordinator.
const groupKey, transactionKey = 0, 1

// librdkafka compresses with lz4 only for a broker that serves version 0.
func findCoordinatorAPI() api { return handle(versions{0, 6}, query, (*Server).findCoordinator) }

func (s *Server) findCoordinator(ctx context.Context, client session, req *kmsg.FindCoordinatorRequest, resp *kmsg.FindCoordinatorResponse) error {
	const firstBatched = 4 // KIP-699
	keys := req.CoordinatorKeys
	if req.Version < firstBatched {
		keys = []string{req.CoordinatorKey}
	}
	coordinators, failed := s.coordinators(ctx, client, req.CoordinatorType, keys)
	for i, key := range keys {
		out := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}
		err := failed
		switch req.CoordinatorType {
		case groupKey:
			err = cmp.Or(client.check(acl.Group, key), failed, meta.CheckGroupName(key))
		case transactionKey:
			err = cmp.Or(client.check(acl.TransactionalID, key), failed)
			s.logTransactionRefusal(client, key, err) // Java does not show the message
		}
		if err == nil && coordinators[i].Incarnation == 0 {
			err = refuse(kerr.CoordinatorNotAvailable, "no broker is live, or the coordinator does not have this listener")
		}
		if out.ErrorCode, out.ErrorMessage = s.codeAndMessage(req, err); err == nil {
			out.NodeID, out.Host, out.Port = coordinators[i].ID, coordinators[i].Host, coordinators[i].Port
		}
		resp.Coordinators = append(resp.Coordinators, out)
	}
	if req.Version < firstBatched {
		only := resp.Coordinators[0]
		resp.ErrorCode, resp.ErrorMessage = only.ErrorCode, only.ErrorMessage
		resp.NodeID, resp.Host, resp.Port = only.NodeID, only.Host, only.Port
	}
	return nil
}

func (s *Server) coordinators(ctx context.Context, client session, keyType int8, keys []string) ([]meta.Broker, error) {
	switch keyType {
	case groupKey:
		found, err := s.cfg.Groups.Find(ctx, keys)
		for i := range found {
			found[i], _ = found[i].At(client.listener)
		}
		return found, err
	case transactionKey:
		brokers, picked := s.latestBrokers(ctx, client), make([]meta.Broker, len(keys))
		for i, id := range keys {
			picked[i], _ = membership.Coordinator(brokers, id) // it only spreads the load
		}
		return picked, s.cfg.Transactions.CheckLevel(ctx)
	default:
		return nil, refuse(kerr.InvalidRequest, "only consumer groups and transactions have coordinators, not keys of type %d", keyType)
	}
}
