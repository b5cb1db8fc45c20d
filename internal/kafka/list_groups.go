package kafka

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
)

func listGroupsAPI() api { return handle(versions{0, 5}, query, (*Server).listGroups) }

// listGroups filters by state (KIP-518) and by type (KIP-848).
func (s *Server) listGroups(ctx context.Context, client session, req *kmsg.ListGroupsRequest, resp *kmsg.ListGroupsResponse) error {
	mine, err := s.cfg.Groups.List(ctx)
	resp.ErrorCode = s.code(req, err)
	wantedState, wantedType := anyOf(req.StatesFilter), anyOf(req.TypesFilter)
	for _, g := range mine {
		groupType := "classic"
		if g.ConsumerProtocol {
			groupType = "consumer"
		}
		if wantedState(string(g.Phase)) && wantedType(groupType) && client.may(acl.Group, g.Name) {
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{
				Group: g.Name, ProtocolType: g.ProtocolType, GroupState: string(g.Phase), GroupType: groupType,
			})
		}
	}
	return nil
}

// anyOf tests for one of the names, in any case. With none, everything passes.
func anyOf(names []string) func(string) bool {
	set := make(map[string]bool)
	for _, name := range names {
		set[strings.ToLower(strings.TrimSpace(name))] = true
	}
	return func(name string) bool { return len(set) == 0 || set[strings.ToLower(name)] }
}
