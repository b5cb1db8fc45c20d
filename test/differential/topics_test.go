package differential

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	offsetsTopic = "__consumer_offsets"
	// appendTimeTopic is the one topic of a random sequence that may have LogAppendTime.
	appendTimeTopic = "stamped"
)

// topicState is what generators know of a topic.
type topicState struct {
	id           [16]byte
	partitions   int32 // 0 once it is deleted
	starts, ends map[int32]int64
}

// illegalTopicNames can't be created.
func illegalTopicNames() []string {
	return []string{"", ".", "..", "no spaces", "é", "a/b", strings.Repeat("x", 250)}
}

type (
	newTopic      = kmsg.CreateTopicsRequestTopic
	newAssignment = kmsg.CreateTopicsRequestTopicReplicaAssignment
)

func createTopics(topics ...newTopic) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: timeoutMillis, Topics: topics}
}

// topicWith takes settings as key=value, or as a key alone for a null value.
func topicWith(name string, partitions int32, settings ...string) newTopic {
	topic := newTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}
	for _, setting := range settings {
		key, value := splitSetting(setting)
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: value})
	}
	return topic
}

// createTopic returns the topic's full name.
func (s *scenario) createTopic(name string, partitions int32, settings ...string) string {
	name = s.prefix + name
	if resp := call[*kmsg.CreateTopicsResponse](s, createTopics(topicWith(name, partitions, settings...))); resp.Topics[0].ErrorCode != 0 {
		s.t.Fatalf("Kafka refused a topic: %s", format(resp))
	}
	s.learnTopics(name)
	return name
}

// learnTopics asks for the topics that are known and for the named ones.
func (s *scenario) learnTopics(names ...string) {
	names = slices.AppendSeq(names, maps.Keys(s.topics))
	slices.Sort(names)
	names = slices.Compact(names)
	for _, t := range call[*kmsg.MetadataResponse](s, at(13, metadata(names...))).Topics {
		known := s.topics[*t.Topic]
		if known == nil && t.ErrorCode == 0 || known != nil && known.partitions != int32(len(t.Partitions)) {
			for _, g := range s.groups {
				g.changedAfterLeave = g.changedAfterLeave || g.leftLast
			}
		}
		if known != nil && t.ErrorCode != 0 {
			s.deleted[*t.Topic] = true
		}
		if t.ErrorCode == 0 && (known == nil || known.id != t.TopicID) {
			known = &topicState{id: t.TopicID, starts: map[int32]int64{}, ends: map[int32]int64{}}
			s.topics[*t.Topic] = known
		}
		if known != nil {
			known.partitions = int32(len(t.Partitions))
		}
	}
}

// changeTopics sends a request that may create, grow or delete the topics of a random sequence.
func (s *scenario) changeTopics(req kmsg.Request) {
	s.send(req)
	s.learnTopics(s.prefix+"a", s.prefix+"b", s.prefix+"c", s.prefix+appendTimeTopic)
}

func createTopicsEdges(s *scenario) {
	assigned := func(assignment ...newAssignment) newTopic {
		return newTopic{Topic: s.prefix + "x", NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: assignment}
	}
	on := func(partition int32, replicas ...int32) newAssignment {
		return newAssignment{Partition: partition, Replicas: replicas}
	}
	exists, x := s.createTopic("a.b", 1), s.prefix+"x"
	for _, version := range s.versions(kmsg.CreateTopics) {
		name := fmt.Sprint(s.prefix, version)
		s.send(at(version, createTopics(topicWith(name, 2, "retention.ms=86400000"), newTopic{Topic: name + "-default", NumPartitions: -1, ReplicationFactor: -1})))
		s.learnTopics(name, name+"-default")
	}
	s.atEachVersion(createTopics(), createTopics(topicWith(exists, 1)), createTopics(topicWith(x, 1), topicWith(x, 2)))
	cases := []newTopic{
		topicWith(s.prefix+strings.Repeat("x", 249-len(s.prefix)), 1), topicWith(s.prefix+"a_b", 1), topicWith("__cluster_metadata", 1),
		topicWith(offsetsTopic, 1), topicWith(x, 0), topicWith(x, -2), topicWith(x, 10_001), topicWith(x, 100_001),
		topicWith(exists, 0), topicWith(exists, 1, "unknown=1"), topicWith(x, 0, "unknown=1"), topicWith(x, 1, "retention.ms"),
		topicWith(x, 1, "retention.ms=1", "retention.ms=2"),
		{Topic: x, NumPartitions: 1}, {Topic: x, NumPartitions: 1, ReplicationFactor: -2}, {Topic: x, NumPartitions: 1, ReplicationFactor: 3}, {Topic: x},
		{Topic: x, NumPartitions: 1, ReplicationFactor: -1, ReplicaAssignment: []newAssignment{on(0, 1)}},
		{Topic: x, NumPartitions: -1, ReplicationFactor: 1, ReplicaAssignment: []newAssignment{on(0, 1)}},
		assigned(on(1, 1), on(0, 1)), assigned(on(1, 1)), assigned(on(0, 1), on(0, 1)), assigned(on(-1, 1)),
		assigned(on(0)), assigned(on(0, 2)), assigned(on(0, 1, 1)), assigned(on(0, 1), on(1, 1, 1)),
	}
	for _, name := range illegalTopicNames() {
		cases = append(cases, topicWith(name, 1), topicWith(name, 0))
	}
	for _, setting := range settingEdges() {
		cases = append(cases, topicWith(x, 1, setting))
	}
	for _, topic := range cases {
		req := createTopics(topic)
		req.ValidateOnly = true
		s.send(req)
	}
}

func randomCreateTopics(s *scenario) {
	req := createTopics(some(s, func() newTopic {
		topic := topicWith(s.topicName(), mostly(s, 8, 1+s.rand.Int32N(3), -1, 0, -2), some(s, s.setting)...)
		topic.ReplicationFactor = mostly[int16](s, 8, 1, -1, 0, -2)
		if topic.Topic == s.prefix+appendTimeTopic {
			topic.Configs = topicWith("", 0, "message.timestamp.type=LogAppendTime").Configs
		}
		if s.oneIn(6) {
			topic.NumPartitions, topic.ReplicationFactor = mostly[int32](s, 8, -1, 1), mostly[int16](s, 8, -1, 1)
			for partition := range 1 + s.rand.Int32N(2) {
				topic.ReplicaAssignment = append(topic.ReplicaAssignment, newAssignment{Partition: mostly(s, 8, partition, 0, 2), Replicas: s.replicas()})
			}
		}
		return topic
	})...)
	req.ValidateOnly = s.oneIn(5)
	s.changeTopics(atAnyVersion(s, req))
}

func (s *scenario) replicas() []int32 {
	return mostly(s, 6, []int32{nodeID}, []int32{}, []int32{2}, []int32{-1})
}

type deletion = kmsg.DeleteTopicsRequestTopic

func deleteTopics(topics ...deletion) *kmsg.DeleteTopicsRequest {
	req := &kmsg.DeleteTopicsRequest{Version: 6, TimeoutMillis: timeoutMillis, Topics: topics}
	for _, topic := range topics {
		if topic.Topic != nil {
			req.TopicNames = append(req.TopicNames, *topic.Topic)
		}
	}
	return req
}

func deleteTopicsEdges(s *scenario) {
	for _, version := range s.versions(kmsg.DeleteTopics) {
		s.send(at(version, deleteTopics(deletion{Topic: new(s.createTopic("a", 2))})))
	}
	a := s.createTopic("a", 1)
	byName, byID, unknown := deletion{Topic: &a}, deletion{TopicID: s.topicID(a)}, deletion{TopicID: s.topicID("unknown")}
	s.atEachVersion(deleteTopics(), deleteTopics(byName, byName), deleteTopics(deletion{Topic: new(s.prefix + "unknown")}))
	for _, name := range illegalTopicNames() {
		s.send(deleteTopics(deletion{Topic: &name}))
	}
	for _, topics := range [][]deletion{
		{{}}, {{}, {}}, {unknown}, {unknown, unknown}, {byID, byID}, {byName, byID}, {{Topic: &a, TopicID: byID.TopicID}},
		{{Topic: new(""), TopicID: byID.TopicID}}, {byID}, {byID},
	} {
		s.send(deleteTopics(topics...))
	}
}

func randomDeleteTopics(s *scenario) {
	s.changeTopics(atAnyVersion(s, deleteTopics(some(s, func() deletion {
		name := s.topicName()
		return mostly(s, 10, pick(s, deletion{Topic: &name}, deletion{TopicID: s.topicID(name)}), deletion{}, deletion{Topic: &name, TopicID: s.topicID(name)})
	})...)))
}

type growth = kmsg.CreatePartitionsRequestTopic

func createPartitions(topics ...growth) *kmsg.CreatePartitionsRequest {
	return &kmsg.CreatePartitionsRequest{Version: 3, TimeoutMillis: timeoutMillis, Topics: topics}
}

func grow(topic string, count int32, assignment ...[]int32) growth {
	g := growth{Topic: topic, Count: count}
	for _, replicas := range assignment {
		g.Assignment = append(g.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: replicas})
	}
	return g
}

func createPartitionsEdges(s *scenario) {
	a := s.createTopic("a", 1)
	for _, version := range s.versions(kmsg.CreatePartitions) {
		s.send(at(version, createPartitions(grow(a, 2+int32(version)))))
		s.learnTopics()
	}
	count := s.topics[a].partitions
	s.atEachVersion(createPartitions(), createPartitions(grow(a, 20), grow(a, 21)), createPartitions(grow(s.prefix+"unknown", 2)))
	for _, g := range []growth{
		grow(a, count), grow(a, count-1), grow(a, 0), grow(a, -1), grow(a, 100_001), grow("", 2), grow("no spaces", 2), grow(offsetsTopic, 51),
		grow(a, count+1, []int32{1}), grow(a, count+2, []int32{1}), grow(a, count+1, []int32{}), grow(a, count+1, []int32{2}),
		grow(a, count+1, []int32{1, 1}), grow(a, count, []int32{1}),
		{Topic: a, Count: count + 1, Assignment: []kmsg.CreatePartitionsRequestTopicAssignment{}},
	} {
		req := createPartitions(g)
		req.ValidateOnly = true
		s.send(req)
	}
}

func randomCreatePartitions(s *scenario) {
	req := createPartitions(some(s, func() growth {
		return grow(s.topicName(), s.rand.Int32N(6)-1, mostly(s, 3, nil, some(s, s.replicas))...)
	})...)
	req.ValidateOnly = s.oneIn(4)
	s.changeTopics(atAnyVersion(s, req))
}

func reassign(topic string, partition int32, replicas []int32) *kmsg.AlterPartitionAssignmentsRequest {
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}},
	}}
	return req
}

func reassignmentEdges(s *scenario) {
	a, one := s.createTopic("a", 2), []int32{nodeID}
	fixedFactor := reassign(a, 0, []int32{1, 1})
	fixedFactor.AllowReplicationFactorChange = false
	s.atEachVersion(kmsg.NewPtrAlterPartitionAssignmentsRequest(), reassign(a, 0, one), reassign(a, 2, one), reassign(a, -1, one),
		reassign(s.prefix+"unknown", 0, one), reassign("", 0, one), reassign(a, 0, nil), reassign(a, 0, []int32{}), reassign(a, 0, []int32{2}),
		reassign(a, 0, []int32{-1}), reassign(offsetsTopic, 0, one))
	s.send(at(1, fixedFactor))
	s.send(reassign(a, 0, []int32{1, 1}))
}

func randomReassignment(s *scenario) {
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.AllowReplicationFactorChange = s.oneIn(2)
	for _, t := range s.targets() {
		topic := kmsg.AlterPartitionAssignmentsRequestTopic{Topic: t.name}
		for _, p := range t.partitions {
			topic.Partitions = append(topic.Partitions, kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: p, Replicas: mostly(s, 5, s.replicas(), nil)})
		}
		req.Topics = append(req.Topics, topic)
	}
	s.send(atAnyVersion(s, req))
}

func listReassignmentsEdges(s *scenario) {
	req := kmsg.NewPtrListPartitionReassignmentsRequest()
	s.atEachVersion(req)
	req.Topics = []kmsg.ListPartitionReassignmentsRequestTopic{{Topic: s.createTopic("a", 1), Partitions: []int32{0, 0, 1, -1}}, {Topic: ""}}
	s.atEachVersion(req)
}

func randomListReassignments(s *scenario) {
	req := kmsg.NewPtrListPartitionReassignmentsRequest()
	for _, t := range s.targets() {
		req.Topics = append(req.Topics, kmsg.ListPartitionReassignmentsRequestTopic{Topic: t.name, Partitions: t.partitions})
	}
	s.send(atAnyVersion(s, req))
}
