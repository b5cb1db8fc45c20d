package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
)

// DeleteGroups is from KIP-229.
func deleteGroupsAPI() api { return handle(versions{0, 3}, query, (*Server).deleteGroups) }

func (s *Server) deleteGroups(ctx context.Context, client session, req *kmsg.DeleteGroupsRequest, resp *kmsg.DeleteGroupsResponse) error {
	for _, name := range distinct(req.Groups) {
		out := kmsg.DeleteGroupsResponseGroup{Group: name}
		err := client.check(acl.Group, name)
		if err == nil {
			err = s.cfg.Groups.Delete(ctx, name)
		}
		out.ErrorCode, out.ErrorMessage = s.codeAndMessage(req, err)
		resp.Groups = append(resp.Groups, out)
	}
	return nil
}
