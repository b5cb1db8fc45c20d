package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

func alterConfigsAPI() api { return handle(versions{0, 2}, change, (*Server).alterConfigs) }

// alterConfigs replaces a resource's settings: a key that is not named is unset. But
// whoever addresses one broker does not mean to drop what is set for the cluster.
func (s *Server) alterConfigs(ctx context.Context, _ session, req *kmsg.AlterConfigsRequest, resp *kmsg.AlterConfigsResponse) error {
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
	for _, a := range s.alter(ctx, alterations) {
		out := kmsg.AlterConfigsResponseResource{ResourceType: a.kind, ResourceName: a.name}
		out.ErrorCode, out.ErrorMessage = s.explain(req, a.err)
		resp.Resources = append(resp.Resources, out)
	}
	return nil
}
