package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/groups"
	"github.com/ebbstream/ebb/internal/meta"
)

func describeGroupsAPI() api { return handle(versions{0, 6}, query, (*Server).describeGroups) }

func (s *Server) describeGroups(ctx context.Context, client session, req *kmsg.DescribeGroupsRequest, resp *kmsg.DescribeGroupsResponse) error {
	for _, name := range distinct(req.Groups) {
		var group groups.Description
		err := client.check(acl.Group, name)
		if err == nil {
			group, err = s.cfg.Groups.Describe(ctx, name)
		}
		out := kmsg.NewDescribeGroupsResponseGroup()
		out.Group, out.State, out.ProtocolType, out.Protocol = name, string(group.Phase), group.ProtocolType, group.Protocol
		if errors.Is(err, meta.ErrUnknownGroup) {
			out.State = "Dead"
			if req.Version < 6 { // before KIP-1043, only the state says so
				err = nil
			}
		}
		out.ErrorCode, out.ErrorMessage = s.codeAndMessage(req, err)
		if req.IncludeAuthorizedOperations && err == nil {
			out.AuthorizedOperations = client.operationsOn(acl.Group, name)
		}
		for _, m := range group.Members {
			out.Members = append(out.Members, kmsg.DescribeGroupsResponseGroupMember{
				MemberID: m.MemberID, InstanceID: nullIfEmpty(m.InstanceID), ClientID: m.ClientID, ClientHost: m.ClientHost,
				ProtocolMetadata: m.Metadata, MemberAssignment: m.Assignment,
			})
		}
		resp.Groups = append(resp.Groups, out)
	}
	return nil
}
