package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func listPartitionReassignmentsAPI() api {
	return handle(versions{0, 0}, query, (*Server).listPartitionReassignments)
}

// listPartitionReassignments lists none, since each is over when it is answered.
func (s *Server) listPartitionReassignments(
	_ context.Context, client session, req *kmsg.ListPartitionReassignmentsRequest, resp *kmsg.ListPartitionReassignmentsResponse,
) error {
	resp.ErrorCode, resp.ErrorMessage = s.codeAndMessage(req, client.checkCluster())
	return nil
}
