package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
)

// logDir names the one directory that stands for the object store.
const logDir = "/object-store"

// DescribeLogDirs is from KIP-113.
func describeLogDirsAPI() api { return handle(versions{0, 5}, query, (*Server).describeLogDirs) }

// describeLogDirs lists only the partitions that this broker leads, so that a tool
// which adds up all brokers counts each byte once.
func (s *Server) describeLogDirs(ctx context.Context, client session, req *kmsg.DescribeLogDirsRequest, resp *kmsg.DescribeLogDirsResponse) error {
	if resp.ErrorCode = s.code(req, client.checkCluster()); resp.ErrorCode != 0 {
		return nil
	}
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir = logDir
	topics, err := s.logDirTopics(ctx, req)
	if err == nil {
		dir.Topics, err = s.partitionSizes(ctx, topics, s.logDirFilter(ctx, client, req))
	}
	dir.ErrorCode = s.code(req, err)
	resp.Dirs = append(resp.Dirs, dir)
	return nil
}

// logDirTopics returns those of the requested topics that exist.
func (s *Server) logDirTopics(ctx context.Context, req *kmsg.DescribeLogDirsRequest) ([]*meta.Topic, error) {
	if err := s.refreshTopics(ctx); err != nil {
		return nil, err
	}
	if req.Topics == nil {
		return s.allTopics(ctx)
	}
	var refs []catalog.Ref
	for _, t := range firstOfEach(req.Topics, func(t kmsg.DescribeLogDirsRequestTopic) string { return t.Topic }) {
		refs = append(refs, catalog.Ref{Name: t.Topic})
	}
	topics, err := s.findTopics(ctx, refs)
	return slices.DeleteFunc(topics, func(t *meta.Topic) bool { return t == nil }), err
}

// partitionFilter selects partitions.
type partitionFilter func(topic *meta.Topic, partition int32) bool

func (s *Server) logDirFilter(ctx context.Context, client session, req *kmsg.DescribeLogDirsRequest) partitionFilter {
	asked := map[topicPartition]bool{}
	for _, t := range req.Topics {
		for _, partition := range t.Partitions {
			asked[topicPartition{t.Topic, partition}] = true
		}
	}
	self, near := s.cfg.Cluster.Self().ID, membership.InClientZone(s.latestBrokers(ctx, client), client.clientID)
	return func(topic *meta.Topic, partition int32) bool {
		return (req.Topics == nil || asked[topicPartition{topic.Name, partition}]) &&
			s.leader(near, topic, partition) == self && client.may(acl.Topic, topic.Name)
	}
}

func (s *Server) partitionSizes(ctx context.Context, topics []*meta.Topic, wanted partitionFilter) ([]kmsg.DescribeLogDirsResponseDirTopic, error) {
	var logs []meta.LogID
	for _, topic := range topics {
		for partition, log := range topic.Logs {
			if wanted(topic, int32(partition)) {
				logs = append(logs, log)
			}
		}
	}
	bounds, err := s.cfg.ControlPlane.Logs.Bounds(ctx, logs)
	if err != nil {
		return nil, err
	}
	var sizes []kmsg.DescribeLogDirsResponseDirTopic
	for _, topic := range topics {
		out := kmsg.DescribeLogDirsResponseDirTopic{Topic: topic.Name}
		for partition, log := range topic.Logs {
			if b, ok := bounds[log]; ok {
				out.Partitions = append(out.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: int32(partition), Size: b.Bytes})
			}
		}
		if len(out.Partitions) > 0 {
			sizes = append(sizes, out)
		}
	}
	return sizes, nil
}
