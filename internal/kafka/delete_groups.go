package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// DeleteGroups is from KIP-229.
func deleteGroupsAPI() api { return handle(versions{0, 3}, query, (*Server).deleteGroups) }

func (s *Server) deleteGroups(ctx context.Context, _ session, req *kmsg.DeleteGroupsRequest, resp *kmsg.DeleteGroupsResponse) error {
	for _, name := range distinct(req.Groups) {
		out := kmsg.DeleteGroupsResponseGroup{Group: name}
		out.ErrorCode, out.ErrorMessage = s.codeAndMessage(req, s.cfg.Groups.Delete(ctx, name))
		resp.Groups = append(resp.Groups, out)
	}
	return nil
}
