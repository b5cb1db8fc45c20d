package kafka

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/groups"
)

func joinGroupAPI() api { return handle(versions{0, 9}, longPoll, (*Server).joinGroup) }

func (s *Server) joinGroup(ctx context.Context, client session, req *kmsg.JoinGroupRequest, resp *kmsg.JoinGroupResponse) error {
	if resp.ErrorCode = s.code(req, client.check(acl.Group, req.Group)); resp.ErrorCode != 0 {
		resp.Generation = -1
		return nil
	}
	join := groups.JoinRequest{
		Group: req.Group, Identity: identity(req.MemberID, req.InstanceID),
		ClientID: client.clientID, ClientHost: client.host(), Viewer: client.viewer(),
		SessionTimeout:   time.Duration(req.SessionTimeoutMillis) * time.Millisecond,
		RebalanceTimeout: time.Duration(req.RebalanceTimeoutMillis) * time.Millisecond,
		ProtocolType:     req.ProtocolType,

		RequireKnownMemberID:   req.Version >= 4, // KIP-394
		SupportsSkipAssignment: req.Version >= 9, // KIP-814
	}
	for _, p := range req.Protocols {
		// Without a copy the group would keep the whole frame.
		join.Protocols = append(join.Protocols, groups.Protocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
	}

	joined, err := s.cfg.Groups.Join(ctx, join)
	resp.ErrorCode, resp.MemberID = s.groupCode(req, req.Group, err), cmp.Or(joined.MemberID, req.MemberID)
	if resp.ErrorCode != 0 {
		resp.Generation = -1
		return nil
	}
	resp.Generation, resp.ProtocolType, resp.Protocol = joined.Generation, &joined.ProtocolType, &joined.Protocol
	resp.LeaderID, resp.SkipAssignment = joined.Leader, joined.SkipAssignment
	for _, m := range joined.Members {
		resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{
			MemberID: m.MemberID, InstanceID: nullIfEmpty(m.InstanceID), ProtocolMetadata: m.Metadata,
		})
	}
	return nil
}
