package kafka

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func apiVersionsAPI() api { return handle(versions{0, 5}, query, (*Server).apiVersions) }

func (s *Server) apiVersions(_ context.Context, _ session, req *kmsg.ApiVersionsRequest, resp *kmsg.ApiVersionsResponse) error {
	listed := slices.Sorted(maps.Keys(s.apis))
	switch {
	case !s.apis[kmsg.ApiVersions].versions.has(req.Version):
		// Every client can read version 0, and picks from the list for its next try (KIP-511).
		resp.Version, resp.ErrorCode = 0, kerr.UnsupportedVersion.Code
		listed = []kmsg.Key{kmsg.ApiVersions}
	case req.Version < 5:
	case (req.ClusterID == nil) != (req.NodeID == -1):
		resp.ErrorCode, listed = kerr.InvalidRequest.Code, nil
	case req.ClusterID != nil && (*req.ClusterID != s.cfg.ClusterID || req.NodeID != s.cfg.Cluster.Self().ID):
		resp.ErrorCode, listed = kerr.RebootstrapRequired.Code, nil // the client meant another broker (KIP-1242)
	}
	for _, key := range listed {
		served := s.apis[key].versions
		resp.ApiKeys = append(resp.ApiKeys, kmsg.ApiVersionsResponseApiKey{
			ApiKey: key.Int16(), MinVersion: served.oldest, MaxVersion: served.newest,
		})
	}
	if resp.ErrorCode == 0 {
		listFeatures(resp)
	}
	return nil
}

// listFeatures lets clients use version 2 of the transaction protocol (KIP-584, KIP-890).
func listFeatures(resp *kmsg.ApiVersionsResponse) {
	const name, level = "transaction.version", 2
	resp.FinalizedFeaturesEpoch = 0
	resp.FinalizedFeatures = []kmsg.ApiVersionsResponseFinalizedFeature{{Name: name, MinVersionLevel: level, MaxVersionLevel: level}}
	if resp.Version >= 4 { // in earlier ones, Java fails on a minimum of 0
		resp.SupportedFeatures = []kmsg.ApiVersionsResponseSupportedFeature{{Name: name, MaxVersion: level}}
	}
}
