package kafka

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/meta"
)

func offsetFetchAPI() api { return handle(versions{0, 10}, query, (*Server).offsetFetch) }

// offsetFetch needs no coordinator, as every acknowledged offset is in the control plane, unless
// a member of a consumer group asks with its epoch (KIP-848).
func (s *Server) offsetFetch(ctx context.Context, client session, req *kmsg.OffsetFetchRequest, resp *kmsg.OffsetFetchResponse) error {
	const firstBatched = 8 // KIP-709
	if req.Version >= firstBatched {
		for _, group := range firstOfEach(req.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group }) {
			resp.Groups = append(resp.Groups, s.fetchOffsets(ctx, client, req, group))
		}
		return nil
	}

	group := kmsg.OffsetFetchRequestGroup{Group: req.Group}
	if req.Topics != nil || req.Version < 2 { // only later does null stand for all
		group.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
		for i, t := range req.Topics {
			group.Topics[i] = kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions}
		}
	}
	fetched := s.fetchOffsets(ctx, client, req, group)
	resp.ErrorCode = fetched.ErrorCode
	for _, t := range fetched.Topics {
		out := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, out)
	}
	return nil
}

func (s *Server) fetchOffsets(ctx context.Context, client session, req *kmsg.OffsetFetchRequest, group kmsg.OffsetFetchRequestGroup) kmsg.OffsetFetchResponseGroup {
	out := kmsg.OffsetFetchResponseGroup{Group: group.Group}
	err := client.check(acl.Group, group.Group)
	if err == nil && req.Version >= 9 && (group.MemberID != nil || group.MemberEpoch >= 0) {
		err = s.cfg.Groups.CheckFetch(ctx, group.Group, emptyIfNull(group.MemberID), group.MemberEpoch)
	}
	switch {
	case err != nil && req.Version < 2: // which has no code but those of the partitions
		for _, t := range group.Topics {
			topic := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic}
			for _, partition := range t.Partitions {
				topic.Partitions = append(topic.Partitions, s.fetchedOffset(partition, meta.NoOffset(), false))
			}
			out.Topics = append(out.Topics, topic)
		}
	case err != nil:
	case group.Topics == nil:
		out.Topics, err = s.allOffsets(ctx, client, group.Group, req.RequireStable)
	default:
		out.Topics, err = s.chosenOffsets(ctx, client, group, req.RequireStable)
	}
	if out.ErrorCode = s.code(req, err); err != nil {
		// Some clients look only here, and would take no offset for a reason to start over.
		for _, t := range out.Topics {
			for i := range t.Partitions {
				t.Partitions[i].ErrorCode = out.ErrorCode
			}
		}
	}
	return out
}

func (s *Server) allOffsets(ctx context.Context, client session, group string, stable bool) (topics []kmsg.OffsetFetchResponseGroupTopic, err error) {
	offsets, err := s.cfg.ControlPlane.Groups.AllOffsets(ctx, group)
	offsets = slices.DeleteFunc(offsets, func(o meta.PartitionOffset) bool { return !client.may(acl.Topic, o.Topic) })
	for i, o := range offsets {
		if i == 0 || o.Topic != offsets[i-1].Topic {
			topics = append(topics, kmsg.OffsetFetchResponseGroupTopic{Topic: o.Topic, TopicID: o.TopicUUID})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, s.fetchedOffset(o.Partition, o.Offset, stable))
	}
	return topics, err
}

// chosenOffsets lists each partition that group names once, also after an error.
// One that does not exist has no offset, like one that was never committed.
func (s *Server) chosenOffsets(
	ctx context.Context, client session, group kmsg.OffsetFetchRequestGroup, stable bool,
) (topics []kmsg.OffsetFetchResponseGroupTopic, err error) {
	refs := make([]catalog.Ref, len(group.Topics))
	for i, t := range group.Topics {
		refs[i] = catalog.Ref{Name: t.Topic, ID: t.TopicID}
	}
	type place struct{ topic, partition int }
	places := map[meta.LogID]place{}
	// A stale catalog could still hold a deleted topic of the same name, which has no offsets.
	for i, l := range s.findLatest(ctx, client, refs) {
		code := knownCode(l.err)
		if l.err != nil && code == nil {
			err = l.err
		}
		out := kmsg.OffsetFetchResponseGroupTopic{Topic: refs[i].Name, TopicID: refs[i].ID}
		for _, partition := range group.Topics[i].Partitions {
			if log, missing := l.log(partition); missing == nil {
				if _, repeated := places[log]; repeated {
					continue
				}
				places[log] = place{i, len(out.Partitions)}
			}
			none := s.fetchedOffset(partition, meta.NoOffset(), stable)
			if code == kerr.UnknownTopicID || code == kerr.TopicAuthorizationFailed {
				none.ErrorCode = code.Code
			}
			out.Partitions = append(out.Partitions, none)
		}
		topics = append(topics, out)
	}
	if err != nil {
		return topics, err
	}

	stored, err := s.cfg.ControlPlane.Groups.Offsets(ctx, group.Group, slices.Collect(maps.Keys(places)))
	for log, offset := range stored {
		p := &topics[places[log].topic].Partitions[places[log].partition]
		*p = s.fetchedOffset(p.Partition, offset, stable)
	}
	return topics, err
}

// fetchedOffset leaves out an epoch that this cluster has not reached, as one that was
// copied from another. The Java consumer would ignore all metadata until it did.
//
// A client that wants a stable offset has to ask again while a transaction may replace it (KIP-447).
func (s *Server) fetchedOffset(partition int32, o meta.Offset, stable bool) kmsg.OffsetFetchResponseGroupTopicPartition {
	var code int16
	if stable && o.Pending {
		o, code = meta.NoOffset(), kerr.UnstableOffsetCommit.Code
	}
	if o.LeaderEpoch > s.leaderEpoch() {
		o.LeaderEpoch = -1
	}
	return kmsg.OffsetFetchResponseGroupTopicPartition{Partition: partition, Offset: o.Next, LeaderEpoch: o.LeaderEpoch, Metadata: &o.Metadata, ErrorCode: code}
}
