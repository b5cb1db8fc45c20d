package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/groups"
)

func txnOffsetCommitAPI() api { return handle(versions{0, 6}, query, (*Server).txnOffsetCommit) }

// txnOffsetCommit goes to the group's coordinator, which checks the member and its generation (KIP-447).
func (s *Server) txnOffsetCommit(ctx context.Context, client session, req *kmsg.TxnOffsetCommitRequest, resp *kmsg.TxnOffsetCommitResponse) error {
	topics := make([]kmsg.OffsetCommitRequestTopic, len(req.Topics))
	for i, t := range req.Topics {
		topics[i] = kmsg.OffsetCommitRequestTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, p := range t.Partitions {
			topics[i].Partitions = append(topics[i].Partitions,
				kmsg.OffsetCommitRequestTopicPartition{Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: p.Metadata})
		}
	}
	for _, t := range s.commitOffsets(ctx, client, req, topics, groups.CommitRequest{
		Group: req.Group, Identity: identity(req.MemberID, req.InstanceID), Generation: req.Generation, SupportsMemberEpochs: true,
		Transaction: new(transactionalProducer(req, req.TransactionalID, req.ProducerID, req.ProducerEpoch)),
	}) {
		out := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, out)
	}
	return nil
}
