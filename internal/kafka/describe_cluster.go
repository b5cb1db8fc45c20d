package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The bits of a response's authorized operations (KIP-430). A role applies to all resources
// alike.
const (
	describeOperations int32 = 1<<kmsg.ACLOperationDescribe | 1<<kmsg.ACLOperationDescribeConfigs
	changeOperations   int32 = 1<<kmsg.ACLOperationCreate | 1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationAlterConfigs
)

func topicOperations(who accessLevel) int32 {
	const clients = describeOperations | 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationWrite
	if who < levelAdmin {
		return clients
	}
	return clients | changeOperations | 1<<kmsg.ACLOperationDelete
}

func clusterOperations(who accessLevel) int32 {
	const clients = describeOperations | 1<<kmsg.ACLOperationIdempotentWrite
	if who < levelAdmin {
		return clients
	}
	return clients | changeOperations | 1<<kmsg.ACLOperationClusterAction
}

// DescribeCluster is from KIP-700, and its endpoint types from KIP-919.
func describeClusterAPI() api { return handle(versions{0, 2}, query, (*Server).describeCluster) }

func (s *Server) describeCluster(ctx context.Context, client session, req *kmsg.DescribeClusterRequest, resp *kmsg.DescribeClusterResponse) error {
	const brokerEndpoint, controllerEndpoint = 1, 2
	if req.EndpointType != brokerEndpoint {
		code := kerr.UnsupportedEndpointType
		if req.EndpointType == controllerEndpoint {
			code = kerr.MismatchedEndpointType
		}
		resp.ErrorCode, resp.ErrorMessage = s.codeAndMessage(req,
			refuse(code, "there are only brokers, not endpoints of type %d: use bootstrap.servers", req.EndpointType))
		return nil
	}
	resp.ClusterID, resp.ControllerID = s.cfg.ClusterID, s.cfg.Cluster.Self().ID
	for _, node := range s.latestBrokers(ctx) {
		resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: node.ID, Host: node.Host, Port: node.Port, Rack: rack(node)})
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = clusterOperations(client.level)
	}
	return nil
}
