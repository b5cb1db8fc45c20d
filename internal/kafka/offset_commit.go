package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/groups"
	"github.com/ebbstream/ebb/internal/meta"
)

// maxOffsetMetadata is Kafka's offset.metadata.max.bytes.
const maxOffsetMetadata = 4096

func offsetCommitAPI() api { return handle(versions{0, 10}, query, (*Server).offsetCommit) }

func (s *Server) offsetCommit(ctx context.Context, _ session, req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse) error {
	refs := make([]catalog.Ref, len(req.Topics))
	for i, t := range req.Topics {
		refs[i] = catalog.Ref{Name: t.Topic, ID: t.TopicID}
		for _, p := range t.Partitions {
			refs[i].Partitions = max(refs[i].Partitions, int(p.Partition)+1)
		}
	}
	found := s.find(ctx, refs)

	commit := groups.CommitRequest{
		Group: req.Group, Identity: identity(req.MemberID, req.InstanceID), Generation: req.Generation,
		Offsets: map[meta.LogID]meta.Offset{}, SupportsMemberEpochs: req.Version >= 9,
	}
	for i, t := range req.Topics {
		for _, p := range t.Partitions {
			if log, err := committable(found[i], p); err == nil {
				commit.Offsets[log] = meta.Offset{Next: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: emptyIfNull(p.Metadata)}
				commit.Partitions = append(commit.Partitions, groups.Partition{Topic: found[i].topic.UUID, Index: p.Partition})
			}
		}
	}
	var (
		deleted map[meta.LogID]bool
		code    int16
	)
	if len(commit.Offsets) > 0 {
		var err error
		deleted, err = s.cfg.Groups.Commit(ctx, commit)
		code = s.groupCode(req, req.Group, err)
	}

	for i, t := range req.Topics {
		out := kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, p := range t.Partitions {
			result := kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code}
			if log, err := committable(found[i], p); err != nil {
				result.ErrorCode = s.code(req, err)
			} else if deleted[log] {
				result.ErrorCode = s.code(req, meta.ErrUnknownLog)
			}
			out.Partitions = append(out.Partitions, result)
		}
		resp.Topics = append(resp.Topics, out)
	}
	return nil
}

// committable returns the log that p is for, or why p can't be stored.
func committable(topic lookup, p kmsg.OffsetCommitRequestTopicPartition) (meta.LogID, error) {
	if size := len(emptyIfNull(p.Metadata)); size > maxOffsetMetadata {
		return 0, refuse(kerr.OffsetMetadataTooLarge, "the metadata has %d bytes, and the limit is %d", size, maxOffsetMetadata)
	}
	return topic.log(p.Partition)
}
