package cli

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// lowerEndsToStableOffsets leaves what a reader of committed records can reach for now.
func (r *consumer) lowerEndsToStableOffsets(ctx context.Context) error {
	stable, err := r.client.listOffsets(ctx, r.flags.Topic, r.client.admin.ListCommittedOffsets)
	if err != nil {
		return err
	}
	for _, partition := range r.ends.partitions() {
		if stable[partition] < r.ends[partition] && !r.flags.Follow {
			r.held = append(r.held, partition)
			r.client.con.notef("Partition %d has an open transaction from offset %d on. To read past that, add --uncommitted.", partition, stable[partition])
		}
		r.ends[partition] = min(r.ends[partition], stable[partition])
	}
	return nil
}

// skipAborted moves past the aborted records that are next in the partitions with an open transaction.
// The client drops those unseen, and their control record may lie beyond the end.
func (r *consumer) skipAborted(ctx context.Context) error {
	waiting := slices.DeleteFunc(slices.Collect(maps.Keys(r.next)), func(partition int32) bool { return !slices.Contains(r.held, partition) })
	if len(waiting) == 0 {
		return nil
	}
	topics, err := r.client.admin.ListTopics(ctx, r.flags.Topic)
	for i := 0; i < len(waiting) && err == nil; i++ {
		asked := kmsg.NewFetchRequestTopicPartition()
		asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = waiting[i], r.next[waiting[i]], 8<<20
		request := kmsg.NewPtrFetchRequest()
		request.ReplicaID, request.IsolationLevel, request.SessionEpoch = -1, 1, -1
		request.Topics = []kmsg.FetchRequestTopic{{Topic: r.flags.Topic, TopicID: topics[r.flags.Topic].ID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
		var response *kmsg.FetchResponse
		if response, err = request.RequestWith(ctx, r.client.kafka); err != nil || len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
			continue
		}
		options := kgo.ProcessFetchPartitionOpts{Offset: asked.FetchOffset, IsolationLevel: kgo.ReadCommitted()}
		if got, next := kgo.ProcessFetchPartition(options, &response.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil); len(got.Records) == 0 {
			r.advance(asked.Partition, next)
		}
	}
	return err
}
