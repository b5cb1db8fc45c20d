package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// offsetCommit is for the first partition, from a client that is no member.
func (s *scenario) offsetCommit(group, topic string, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: 9, Group: group, Generation: -1, RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: topic, TopicID: s.topicID(topic),
		Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1, Timestamp: -1}},
	}}}
}

func offsetCommitEdges(s *scenario) {
	a := s.createTopic("a", 2)
	g, simple := s.stableGroup("g", a), s.group(s.prefix+"simple").name
	type partition = kmsg.OffsetCommitRequestTopicPartition
	for _, change := range []func(*kmsg.OffsetCommitRequest, *partition){
		func(r *kmsg.OffsetCommitRequest, _ *partition) { r.Topics = nil },
		func(r *kmsg.OffsetCommitRequest, _ *partition) { r.Generation, r.MemberID = 1, "stranger" },
		func(_ *kmsg.OffsetCommitRequest, p *partition) { p.Partition = 2 },
		func(_ *kmsg.OffsetCommitRequest, p *partition) { p.Metadata = new(strings.Repeat("x", 4096)) },
		func(_ *kmsg.OffsetCommitRequest, p *partition) { p.Metadata = new(strings.Repeat("x", 4097)) },
		func(_ *kmsg.OffsetCommitRequest, p *partition) { p.Metadata = new(strings.Repeat("é", 4096)) },
		func(_ *kmsg.OffsetCommitRequest, p *partition) { p.Metadata = new("\x00") },
		func(_ *kmsg.OffsetCommitRequest, p *partition) { p.Offset = -5 },
		func(_ *kmsg.OffsetCommitRequest, p *partition) { p.LeaderEpoch = 0 },
		func(_ *kmsg.OffsetCommitRequest, p *partition) { p.LeaderEpoch = 7 },
		func(_ *kmsg.OffsetCommitRequest, p *partition) { p.LeaderEpoch = -2 },
		func(r *kmsg.OffsetCommitRequest, _ *partition) {
			r.Topics = append(r.Topics, s.offsetCommit("", a, 3).Topics...)
		},
		func(r *kmsg.OffsetCommitRequest, _ *partition) {
			r.Topics = s.offsetCommit("", s.prefix+"unknown", 3).Topics
		},
		func(r *kmsg.OffsetCommitRequest, _ *partition) { r.Generation, r.MemberID = 1, "stranger" },
		func(r *kmsg.OffsetCommitRequest, _ *partition) { r.MemberID = "stranger" },
		func(r *kmsg.OffsetCommitRequest, _ *partition) { r.Group = s.prefix + "other" },
		func(r *kmsg.OffsetCommitRequest, _ *partition) { r.Group = g.name },
		func(r *kmsg.OffsetCommitRequest, _ *partition) { r.Group, r.MemberID = g.name, g.leader },
		func(r *kmsg.OffsetCommitRequest, _ *partition) {
			r.Group, r.MemberID, r.Generation = g.name, g.leader, g.generation
		},
		func(r *kmsg.OffsetCommitRequest, _ *partition) {
			r.Group, r.InstanceID, r.Generation = g.name, new("i1"), g.generation
		},
	} {
		req := s.offsetCommit(simple, a, 5)
		change(req, &req.Topics[0].Partitions[0])
		s.atEachVersion(req)
		s.send(s.offsetFetch(req.Group, nil))
		s.send(&kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{req.Group}})
	}
	s.group(s.prefix + "other")
	toUnknown := s.offsetCommit(s.prefix+"unknown", a, 5)
	toUnknown.MemberID, toUnknown.Generation = "stranger", 1
	for _, version := range s.versions(kmsg.OffsetCommit)[1:] { // the first has no generation
		s.send(at(version, toUnknown))
	}
	s.send(s.offsetCommit(simple, offsetsTopic, 0))
	s.send(s.offsetFetch(simple, nil))
}

func randomOffsetCommit(s *scenario) { s.commitTo(s.anyGroup()) }

func (s *scenario) commitTo(g *groupState) {
	req := &kmsg.OffsetCommitRequest{Group: g.name, Generation: -1, RetentionTimeMillis: -1}
	if len(g.members)+len(g.consumers) > 0 && !s.oneIn(8) || s.oneIn(8) {
		req.MemberID, req.InstanceID, req.Generation = s.identity(g)
	}
	metadata := []*string{nil, new("")}
	if len(g.members) > 0 { // for a commit that stores nothing, Kafka may or may not create a group
		metadata = append(metadata, new(strings.Repeat("x", 4097)))
	}
	for _, t := range s.targets() {
		topic := kmsg.OffsetCommitRequestTopic{Topic: t.name, TopicID: t.id}
		for _, partition := range t.partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: partition, Offset: s.offsetIn(t.name, partition), LeaderEpoch: pick[int32](s, -1, 0), Timestamp: -1,
				Metadata: mostly(s, 4, new("note"), metadata...),
			})
		}
		req.Topics = append(req.Topics, topic)
	}
	s.send(atAnyVersion(s, req))
}

// offsetFetch asks for all offsets if targets is nil.
func (*scenario) offsetFetch(group string, targets []target) *kmsg.OffsetFetchRequest {
	req := &kmsg.OffsetFetchRequest{Version: 9, Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
	if targets != nil {
		req.Topics, req.Groups[0].Topics = []kmsg.OffsetFetchRequestTopic{}, []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, t := range targets {
		req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: t.name, Partitions: t.partitions})
		req.Groups[0].Topics = append(req.Groups[0].Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.name, TopicID: t.id, Partitions: t.partitions})
	}
	return req
}

func offsetFetchEdges(s *scenario) {
	names := s.groupsOfEachKind()
	of := func(topic string, partitions ...int32) target { return target{topic, s.topicID(topic), partitions} }
	a, simple := s.prefix+"a", names[3]
	for _, name := range names {
		s.atEachVersion(s.offsetFetch(name, nil), s.offsetFetch(name, []target{of(a, 0, 1, 2, -1), of(s.prefix+"unknown", 0), of("", 0)}))
	}
	twice, member := s.offsetFetch(simple, nil), s.offsetFetch(names[0], nil)
	twice.Groups = append(twice.Groups, twice.Groups...)
	member.Groups[0].MemberID, member.Groups[0].MemberEpoch = new("stranger"), 5
	s.atEachVersion(s.offsetFetch(simple, []target{}), s.offsetFetch(simple, []target{of(a)}), s.offsetFetch(simple, []target{of(a, 0, 0), of(a, 0)}), twice, member)
	s.send(&kmsg.OffsetFetchRequest{Version: 9})
	s.send(deleteTopics(deletion{Topic: &a}))
	s.atEachVersion(s.offsetFetch(simple, nil), s.offsetFetch(simple, []target{of(a, 0)}))
	s.createTopic("a", 1)
	s.atEachVersion(s.offsetFetch(simple, nil), s.offsetFetch(simple, []target{of(a, 0)}))
}

func randomOffsetFetch(s *scenario) {
	g := s.anyGroup()
	req := s.offsetFetch(g.name, mostly(s, 3, s.distinctTargets(), nil))
	if s.oneIn(3) {
		member, _, epoch := s.identity(g)
		req.Groups[0].MemberID, req.Groups[0].MemberEpoch = &member, epoch
	}
	req.RequireStable = s.oneIn(2)
	if s.oneIn(3) {
		req.Groups = append(req.Groups, s.offsetFetch(s.prefix+"unknown", s.distinctTargets()).Groups...)
	}
	s.send(atAnyVersion(s, req))
}

func offsetDelete(group string, targets ...target) *kmsg.OffsetDeleteRequest {
	req := &kmsg.OffsetDeleteRequest{Group: group}
	for _, t := range targets {
		topic := kmsg.OffsetDeleteRequestTopic{Topic: t.name}
		for _, partition := range t.partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: partition})
		}
		req.Topics = append(req.Topics, topic)
	}
	return req
}

func offsetDeleteEdges(s *scenario) {
	names, b := s.groupsOfEachKind(), s.createTopic("b", 1)
	other := joinGroup(s.prefix+"connect", b, "default")
	other.ProtocolType = "connect"
	s.join(other)
	for _, name := range append(names, other.Group) {
		s.atEachVersion(offsetDelete(name), offsetDelete(name, target{name: s.prefix + "unknown", partitions: []int32{0}}),
			offsetDelete(name, target{name: s.prefix + "a", partitions: []int32{0, 0, 1, 2, -1}}, target{name: b, partitions: []int32{0}}))
		s.send(s.offsetFetch(name, nil))
	}
}

func randomOffsetDelete(s *scenario) { s.deleteOffsetsOf(s.anyGroup()) }

func (s *scenario) deleteOffsetsOf(g *groupState) {
	s.send(offsetDelete(g.name, s.distinctTargets()...))
}
