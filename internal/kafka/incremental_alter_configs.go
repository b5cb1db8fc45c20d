package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/settings"
)

// IncrementalAlterConfigs is from KIP-339.
func incrementalAlterConfigsAPI() api {
	return handle(versions{0, 1}, exclusive, (*Server).incrementalAlterConfigs)
}

func (s *Server) incrementalAlterConfigs(
	ctx context.Context, client session, req *kmsg.IncrementalAlterConfigsRequest, resp *kmsg.IncrementalAlterConfigsResponse,
) error {
	alterations := make([]alteration, len(req.Resources))
	for i, in := range req.Resources {
		a := &alterations[i]
		a.resource = resource{in.ResourceType, in.ResourceName}
		a.update.DryRun = req.ValidateOnly
		for _, config := range in.Configs {
			if op := settings.Op(config.Op); op < settings.Set || op > settings.Subtract {
				a.err = refuse(kerr.InvalidRequest, "%q has the unknown operation %d", config.Name, int8(config.Op))
			} else {
				a.add(config.Name, op, config.Value)
			}
		}
	}
	for _, a := range s.alter(ctx, client, alterations) {
		out := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: a.kind, ResourceName: a.name}
		out.ErrorCode, out.ErrorMessage = s.codeAndMessage(req, a.err)
		resp.Resources = append(resp.Resources, out)
	}
	return nil
}
