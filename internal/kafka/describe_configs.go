package kafka

import (
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/settings"
)

func describeConfigsAPI() api { return handle(versions{0, 4}, query, (*Server).describeConfigs) }

func (s *Server) describeConfigs(ctx context.Context, _ session, req *kmsg.DescribeConfigsRequest, resp *kmsg.DescribeConfigsResponse) error {
	target := func(in kmsg.DescribeConfigsRequestResource) resource {
		return resource{in.ResourceType, in.ResourceName}
	}
	// A description is a thousand times the size of its request, so repeats are dropped.
	asked := firstOfEach(req.Resources, target)
	resources := make([]resource, len(asked))
	for i, in := range asked {
		resources[i] = target(in)
	}
	for i, l := range s.findResources(ctx, resources) {
		in := asked[i]
		out := kmsg.DescribeConfigsResponseResource{ResourceType: in.ResourceType, ResourceName: in.ResourceName}
		entries, err := s.configEntries(ctx, l)
		out.ErrorCode, out.ErrorMessage = s.codeAndMessage(req, err)
		for _, entry := range entries {
			if len(in.ConfigNames) == 0 || slices.Contains(in.ConfigNames, entry.Key) {
				out.Configs = append(out.Configs, describeEntry(req, entry))
			}
		}
		if err == nil && l.topic == nil && in.ResourceName != "" {
			out.Configs = append(out.Configs, s.staticBrokerConfigs(in.ConfigNames)...)
		}
		resp.Resources = append(resp.Resources, out)
	}
	return nil
}

// staticBrokerConfigs lists the read-only configs that tools expect of a broker, beside the
// cluster's settings. With names, it lists only those.
func (s *Server) staticBrokerConfigs(names []string) (configs []kmsg.DescribeConfigsResponseResourceConfig) {
	self := s.cfg.Cluster.Self()
	add := func(name string, typ kmsg.ConfigType, value *string) {
		if len(names) == 0 || slices.Contains(names, name) {
			configs = append(configs, kmsg.DescribeConfigsResponseResourceConfig{
				Name: name, Value: value, ReadOnly: true, Source: kmsg.ConfigSourceStaticBrokerConfig, ConfigType: typ,
			})
		}
	}
	id := strconv.Itoa(int(self.ID))
	add("broker.id", kmsg.ConfigTypeInt, &id)
	add("broker.rack", kmsg.ConfigTypeString, rack(self))
	add("delete.topic.enable", kmsg.ConfigTypeBoolean, new("true"))
	add("node.id", kmsg.ConfigTypeInt, &id)
	return configs
}

func (s *Server) configEntries(ctx context.Context, l lookup) ([]settings.Entry, error) {
	if l.err != nil {
		return nil, l.err
	}
	if l.topic != nil {
		return l.topic.Layers.DescribeTopic(), nil
	}
	cluster, err := s.cfg.Catalog.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	return cluster.DescribeCluster(), nil
}

func describeEntry(req *kmsg.DescribeConfigsRequest, entry settings.Entry) kmsg.DescribeConfigsResponseResourceConfig {
	out := kmsg.DescribeConfigsResponseResourceConfig{
		Name:       entry.Key,
		Value:      new(entry.Value),
		IsDefault:  entry.Source == settings.Default,
		Source:     configSource(entry.Source),
		ConfigType: kmsg.ConfigType(entry.Type),
	}
	if req.IncludeDocumentation {
		out.Documentation = new(entry.Doc)
	}
	if req.IncludeSynonyms {
		for _, origin := range entry.Chain {
			out.ConfigSynonyms = append(out.ConfigSynonyms, kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{
				Name: origin.Key, Value: new(origin.Value), Source: configSource(origin.Source),
			})
		}
	}
	return out
}
