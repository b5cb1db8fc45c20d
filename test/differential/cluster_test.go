package differential

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func apiVersions(software, version string, clusterID *string, node int32) *kmsg.ApiVersionsRequest {
	return &kmsg.ApiVersionsRequest{ClientSoftwareName: software, ClientSoftwareVersion: version, ClusterID: clusterID, NodeID: node}
}

func apiVersionsEdges(s *scenario) {
	s.atEachVersion(
		apiVersions("test", "1.0", nil, -1), apiVersions("", "", nil, -1), apiVersions("no spaces", "1", nil, -1), apiVersions("test", "1-", nil, -1),
		apiVersions("test", "1", new(clusterAlias), nodeID), apiVersions("test", "1", new(clusterAlias), 2), apiVersions("test", "1", new("other"), nodeID),
		apiVersions("test", "1", nil, nodeID), apiVersions("test", "1", new(clusterAlias), -1),
	)
	s.send(at(99, apiVersions("test", "1", nil, -1)))
	s.send(at(99, metadata()))
	s.send(at(3, kmsg.NewPtrFetchRequest()))
}

func randomAPIVersions(s *scenario) {
	s.send(atAnyVersion(s, apiVersions("test", "1.0", pick(s, nil, nil, new(clusterAlias), new("other")), pick[int32](s, -1, -1, nodeID, 2))))
}

// metadata asks for no topic if it is given none.
func metadata(names ...string) *kmsg.MetadataRequest {
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

// createsTopics reports whether req creates the topics that it names. Before version 4 all do.
func createsTopics(req *kmsg.MetadataRequest) bool {
	return req.AllowAutoTopicCreation || req.Version < 4
}

func metadataEdges(s *scenario) {
	a := s.createTopic("a", 2)
	withOperations := metadata(a, "no spaces")
	withOperations.IncludeClusterAuthorizedOperations, withOperations.IncludeTopicAuthorizedOperations = true, true
	s.atEachVersion(&kmsg.MetadataRequest{}, metadata(), metadata(a, a), metadata(illegalTopicNames()...), metadata(offsetsTopic), withOperations)
	for _, version := range s.versions(kmsg.Metadata) {
		req := at(version, metadata(fmt.Sprint(s.prefix, version)))
		s.send(req)
		req.AllowAutoTopicCreation = true
		s.send(req)
		s.send(req)
	}
	type ref = kmsg.MetadataRequestTopic
	id, unknown := s.topicID(a), s.topicID("unknown")
	for _, refs := range [][]ref{
		{{TopicID: id}}, {{TopicID: id}, {TopicID: id}}, {{TopicID: unknown}}, {{}}, {{Topic: new(""), TopicID: id}},
		{{Topic: &a, TopicID: unknown}}, {{Topic: new(s.prefix + "0")}, {TopicID: id}}, {{Topic: &a}, {TopicID: id}},
	} {
		for _, version := range s.versions(kmsg.Metadata)[10:] {
			s.send(&kmsg.MetadataRequest{Version: version, Topics: refs, IncludeTopicAuthorizedOperations: true})
		}
	}
}

func randomMetadata(s *scenario) {
	req := atAnyVersion(s, metadata(some(s, s.topicName)...))
	req.AllowAutoTopicCreation, req.IncludeClusterAuthorizedOperations, req.IncludeTopicAuthorizedOperations = s.oneIn(4), s.oneIn(2), s.oneIn(2)
	if req.Version >= 12 && s.oneIn(2) {
		for i, t := range req.Topics {
			req.Topics[i] = mostly(s, 8, kmsg.MetadataRequestTopic{TopicID: s.topicID(*t.Topic)}, t)
		}
	}
	if s.oneIn(10) {
		req.Topics = nil
	}
	if createsTopics(req) {
		s.changeTopics(req)
	} else {
		s.send(req)
	}
}

func describeClusterEdges(s *scenario) {
	for endpoint := range int8(4) {
		s.atEachVersion(&kmsg.DescribeClusterRequest{EndpointType: endpoint},
			&kmsg.DescribeClusterRequest{EndpointType: endpoint, IncludeClusterAuthorizedOperations: true, IncludeFencedBrokers: true})
	}
}

func randomDescribeCluster(s *scenario) {
	s.send(atAnyVersion(s, &kmsg.DescribeClusterRequest{
		EndpointType: mostly[int8](s, 4, 1, 0, 2, -1), IncludeClusterAuthorizedOperations: s.oneIn(2), IncludeFencedBrokers: s.oneIn(2),
	}))
}

func describeLogDirs(targets ...target) *kmsg.DescribeLogDirsRequest {
	req := &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}}
	for _, t := range targets {
		req.Topics = append(req.Topics, kmsg.DescribeLogDirsRequestTopic{Topic: t.name, Partitions: t.partitions})
	}
	return req
}

func describeLogDirsEdges(s *scenario) {
	a := s.createTopic("a", 2)
	s.produce(a, 0, s.batch(3))
	s.produce(a, 0, s.batch(2))
	one := target{name: a, partitions: []int32{0}}
	s.atEachVersion(&kmsg.DescribeLogDirsRequest{}, describeLogDirs(), describeLogDirs(one, one), describeLogDirs(target{name: a}),
		describeLogDirs(target{name: a, partitions: []int32{1, 1, 2, -1}}, target{name: "no spaces", partitions: []int32{0}}))
	s.send(deleteRecords(a, 0, 3))
	s.atEachVersion(describeLogDirs(one))
}

func randomDescribeLogDirs(s *scenario) {
	s.send(atAnyVersion(s, describeLogDirs(s.targets()...)))
}
