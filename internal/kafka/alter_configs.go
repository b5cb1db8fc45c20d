package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

func alterConfigsAPI() api { return handle(versions{0, 2}, exclusive, (*Server).alterConfigs) }

// alterConfigs replaces a resource's settings: a key that is not named is unset (KIP-133). A
// request for a single broker is the exception, as it would otherwise unset the settings of
// the whole cluster.
func (s *Server) alterConfigs(ctx context.Context, client session, req *kmsg.AlterConfigsRequest, resp *kmsg.AlterConfigsResponse) error {
	alterations := make([]alteration, len(req.Resources))
	for i, in := range req.Resources {
		a := &alterations[i]
		a.resource = resource{in.ResourceType, in.ResourceName}
		oneBroker := in.ResourceType == kmsg.ConfigResourceTypeBroker && in.ResourceName != ""
		a.update = meta.Update{Replace: !oneBroker, DryRun: req.ValidateOnly}
		for _, config := range in.Configs {
			a.add(config.Name, settings.Set, config.Value)
		}
	}
	for _, a := range s.alter(ctx, client, alterations) {
		out := kmsg.AlterConfigsResponseResource{ResourceType: a.kind, ResourceName: a.name}
		out.ErrorCode, out.ErrorMessage = s.codeAndMessage(req, a.err)
		resp.Resources = append(resp.Resources, out)
	}
	return nil
}
