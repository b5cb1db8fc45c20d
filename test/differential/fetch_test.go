package differential

import (
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
)

// fetchSession is what generators know of the latest fetch session (KIP-227).
type fetchSession struct {
	id, nextEpoch int32
	version       int16
}

func (s *scenario) fetchRequest(topic string, partition int32, offset int64) *kmsg.FetchRequest {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, 1<<20
	req := at(12, kmsg.NewPtrFetchRequest())
	req.ReplicaID, req.SessionEpoch = -1, -1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: s.topicID(topic), Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return req
}

// filledTopic has three batches of three records in each of two partitions. The first starts
// within its second batch.
func (s *scenario) filledTopic() string {
	topic := s.createTopic("a", 3)
	for i := range int32(6) {
		s.produce(topic, i%2, withTime(batchtest.Times(0, 5, 2), s.baseTime()+int64(i)))
	}
	s.send(deleteRecords(topic, 0, 4))
	return topic
}

func fetchEdges(s *scenario) {
	a, zstd := s.filledTopic(), s.createTopic("zstd", 1, "compression.type=zstd")
	s.produce(zstd, 0, s.compressed(s.batch(2), zstdCodec))
	for _, offset := range []int64{-2, -1, 0, 3, 4, 8, 9, 10, math.MaxInt64} {
		s.atEachVersion(s.fetchRequest(a, 0, offset))
	}
	s.atEachVersion(s.fetchRequest(a, 2, 0), s.fetchRequest(a, 3, 0), s.fetchRequest(a, -1, 0), s.fetchRequest(s.prefix+"unknown", 0, 0),
		s.fetchRequest("", 0, 0), s.fetchRequest(zstd, 0, 0))
	type partition = kmsg.FetchRequestTopicPartition
	for _, change := range []func(*kmsg.FetchRequest, *partition){
		func(r *kmsg.FetchRequest, _ *partition) { r.Topics = nil },
		func(r *kmsg.FetchRequest, _ *partition) { r.Topics = append(r.Topics, r.Topics...) },
		func(r *kmsg.FetchRequest, _ *partition) { r.IsolationLevel = 1 },
		func(r *kmsg.FetchRequest, _ *partition) { r.MaxBytes = 0 },
		func(r *kmsg.FetchRequest, _ *partition) { r.MaxBytes = 200 },
		func(r *kmsg.FetchRequest, _ *partition) { r.MaxBytes = -1 },
		func(r *kmsg.FetchRequest, _ *partition) { r.MinBytes, r.MaxWaitMillis = 1<<20, 5 },
		func(r *kmsg.FetchRequest, _ *partition) { r.MinBytes, r.MaxWaitMillis = -1, -1 },
		func(r *kmsg.FetchRequest, _ *partition) { r.Rack, r.ClusterID = "rack", new("other") },
		func(r *kmsg.FetchRequest, _ *partition) { r.SessionID, r.SessionEpoch = 1<<30, 1 },
		func(r *kmsg.FetchRequest, _ *partition) { r.SessionID, r.SessionEpoch = 0, 1 },
		func(r *kmsg.FetchRequest, _ *partition) { r.SessionID, r.SessionEpoch = 1<<30, -1 },
		func(_ *kmsg.FetchRequest, p *partition) { p.PartitionMaxBytes = 0 },
		func(_ *kmsg.FetchRequest, p *partition) { p.PartitionMaxBytes = 200 },
		func(_ *kmsg.FetchRequest, p *partition) { p.PartitionMaxBytes = -1 },
		func(_ *kmsg.FetchRequest, p *partition) { p.CurrentLeaderEpoch = 0 },
		func(_ *kmsg.FetchRequest, p *partition) { p.CurrentLeaderEpoch = 1 },
		func(_ *kmsg.FetchRequest, p *partition) { p.CurrentLeaderEpoch = -2 },
		func(_ *kmsg.FetchRequest, p *partition) { p.LastFetchedEpoch = 0 },
		func(_ *kmsg.FetchRequest, p *partition) { p.LastFetchedEpoch = 1 },
		func(_ *kmsg.FetchRequest, p *partition) { p.LastFetchedEpoch, p.FetchOffset = 0, 20 },
	} {
		req := s.fetchRequest(a, 1, 0)
		change(req, &req.Topics[0].Partitions[0])
		s.atEachVersion(req)
	}
	// There is room for a batch of each partition, unless a part of another is sent.
	size, tight := int32(len(batchtest.Encode(batchtest.Times(0, 5, 2)))), s.fetchRequest(a, 0, 4)
	tight.MaxBytes, tight.Topics[0].Partitions[0].PartitionMaxBytes = 2*size, size+size/2
	tight.Topics = append(tight.Topics, s.fetchRequest(a, 1, 0).Topics...)
	s.atEachVersion(tight)
	tight.IsolationLevel, tight.Topics[1].Partitions[0].PartitionMaxBytes = 1, 1
	s.atEachVersion(tight)
	fetchSessionEdges(s)
}

// fetchSessionEdges opens a session at each version that has them, and goes through its life.
func fetchSessionEdges(s *scenario) {
	a, b := s.createTopic("session-a", 2), s.createTopic("session-b", 1)
	for _, version := range s.versions(kmsg.Fetch)[firstSessionVersion-s.rig.ebb.versions[kmsg.Fetch].oldest:] {
		next := func(topics ...*kmsg.FetchRequest) *kmsg.FetchRequest {
			req := at(version, s.fetchRequest("", 0, 0))
			req.Topics, req.SessionID, req.SessionEpoch = nil, s.session.id, s.session.nextEpoch
			for _, t := range topics {
				req.Topics = append(req.Topics, t.Topics...)
			}
			return req
		}
		s.session = fetchSession{}
		s.fetchInSession(next())
		s.fetchInSession(next(s.fetchRequest(a, 0, 0), s.fetchRequest(a, 1, 0)))
		s.fetchInSession(next())
		s.produce(a, 1, s.batch(1))
		s.fetchInSession(next())
		s.fetchInSession(next(s.fetchRequest(a, 1, int64(version-firstSessionVersion+1)), s.fetchRequest(b, 0, 0)))
		s.fetchInSession(next(s.fetchRequest(b, 0, 5), s.fetchRequest(b, 1, 0), s.fetchRequest(s.prefix+"unknown", 0, 0)))
		s.fetchInSession(next())
		stale, otherVersion, forgets, closes := next(), next(), next(), next(s.fetchRequest(a, 0, 0))
		stale.SessionEpoch--
		s.send(stale)
		s.send(at(map[bool]int16{true: 13, false: 12}[version < 13], otherVersion))
		forgets.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: b, TopicID: s.topicID(b), Partitions: []int32{0, 1, 2}}}
		s.fetchInSession(forgets)
		closes.SessionEpoch = -1
		s.send(closes)
		s.fetchInSession(next())
	}
}

const firstSessionVersion = 7

func (s *scenario) fetchInSession(req *kmsg.FetchRequest) {
	s.session = fetchSession{}
	if resp := call[*kmsg.FetchResponse](s, req); resp.SessionID != 0 {
		s.session = fetchSession{resp.SessionID, req.SessionEpoch + 1, req.Version}
	}
}

func randomFetch(s *scenario) {
	req := atAnyVersion(s, s.fetchRequest("", 0, 0))
	req.Topics, req.IsolationLevel, req.MinBytes = nil, pick[int8](s, 0, 1), pick[int32](s, 0, 1, 1<<20)
	for _, t := range s.targets() {
		topic := kmsg.FetchRequestTopic{Topic: t.name, TopicID: t.id}
		for _, partition := range t.partitions {
			p := kmsg.NewFetchRequestTopicPartition()
			p.Partition, p.FetchOffset, p.CurrentLeaderEpoch = partition, s.offsetIn(t.name, partition), s.leaderEpoch()
			p.PartitionMaxBytes = mostly(s, 3, 1<<20, 0, 1, s.rand.Int32N(500), s.rand.Int32N(500))
			topic.Partitions = append(topic.Partitions, p)
		}
		req.Topics = append(req.Topics, topic)
	}
	if req.Version < firstSessionVersion || s.oneIn(2) {
		req.MaxBytes = mostly(s, 3, req.MaxBytes, 0, 1, s.rand.Int32N(1000))
		s.send(req)
		return
	}
	req.SessionID, req.SessionEpoch = s.session.id, mostly(s, 20, s.session.nextEpoch, 0, -1, s.session.nextEpoch+1)
	if req.SessionEpoch > 0 {
		req.Version = mostly(s, 20, max(s.session.version, firstSessionVersion), req.Version)
		for _, t := range mostly(s, 2, nil, s.targets()) {
			req.ForgottenTopics = append(req.ForgottenTopics, kmsg.FetchRequestForgottenTopic{Topic: t.name, TopicID: t.id, Partitions: t.partitions})
		}
	}
	s.fetchInSession(req)
}
