package differential

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
)

// inEachState sends a request at each version, from the right producer and from wrong ones, to a
// transaction in each state. Then it looks at what the request has done. It leaves out the cases
// that are given as STATE-SENDER, after which the brokers are known to differ.
func (s *scenario) inEachState(label string, request func(p *transactor, partition int32) kmsg.Request, except ...string) {
	open := func(p *transactor, partition int32) {
		s.write(p, partition)
		s.commitOffset(p, s.txnOffsetCommit(p, partition, 1))
	}
	states := []struct {
		name  string
		reach func(*transactor, int32)
	}{
		{"empty", func(*transactor, int32) {}},
		{"open", open},
		{"committed", func(p *transactor, partition int32) { open(p, partition); s.endTransaction(p, true) }},
		{"aborted", func(p *transactor, partition int32) { open(p, partition); s.endTransaction(p, false) }},
	}
	senders := []struct {
		name   string
		change func(*transactor)
	}{
		{"right", func(*transactor) {}},
		{"earlier", func(p *transactor) { p.epoch-- }},
		{"later", func(p *transactor) { p.epoch++ }},
		{"stranger", func(p *transactor) { p.id = 1 << 40 }},
		{"unknown", func(p *transactor) { p.name += "-unknown" }},
	}
	key := kmsg.Key(request(&transactor{}, 0).Key())
	for _, version := range s.versions(key) {
		if !isBoundary(key, version, s.rig.ebb.versions[key]) {
			continue
		}
		topic, partition := s.createTopic(fmt.Sprint(label, version), int32(len(states)*len(senders))), int32(0)
		for _, state := range states {
			for _, sender := range senders {
				name := state.name + "-" + sender.name
				if slices.Contains(except, name) {
					continue
				}
				p := s.newTransactor(fmt.Sprint(label, version, "-", name), topic, version >= firstOfV2(key))
				s.startAgain(p, p.init(-1, -1)) // so that there is an earlier epoch
				state.reach(p, partition)
				from := *p
				sender.change(&from)
				s.send(at(version, request(&from, partition)))
				s.send(describeTransactions(p.name))
				s.send(s.committedFetch(topic, partition, 0))
				s.send(s.stableOffsetFetch(p.name, target{topic, s.topicID(topic), []int32{partition}}))
				partition++
			}
		}
	}
}

// firstOfV2 is the first version of a request that only producers of the second protocol send.
func firstOfV2(key kmsg.Key) int16 {
	if version, ok := map[kmsg.Key]int16{kmsg.Produce: 12, kmsg.TxnOffsetCommit: 5, kmsg.EndTxn: 5, kmsg.InitProducerID: 5}[key]; ok {
		return version
	}
	return 1 << 14
}

// isBoundary leaves out the versions of a request with many that are like their neighbours.
func isBoundary(key kmsg.Key, version int16, listed versionRange) bool {
	switch key {
	case kmsg.Produce:
		return version == 3 || version >= 10
	case kmsg.InitProducerID:
		return version >= 3 || version == listed.oldest
	default:
		return true
	}
}

func transactionalInitEdges(s *scenario) {
	s.inEachState("bump", func(p *transactor, _ int32) kmsg.Request { return p.init(p.id, p.epoch) }, "open-earlier", "open-later")
	p := s.newTransactor("retried", s.createTopic("retried", 1), false)
	for _, timeout := range []int32{-1, 0, 1, transactionMillis + 1} {
		req := p.init(-1, -1)
		req.TransactionTimeoutMillis = timeout
		s.atEachVersion(req)
	}
	s.startAgain(p, p.init(-1, -1))
	s.send(p.init(p.id, p.epoch))
	s.send(p.init(p.id, p.epoch))
	p = s.newTransactor("fenced", p.topic, true)
	s.write(p, 0)
	s.send(p.init(p.id, p.epoch+1))
	s.send(initProducerID(new(s.prefix+strings.Repeat("x", 2000)), -1, -1))
}

func addPartitionsToTxnEdges(s *scenario) {
	s.inEachState("add", func(p *transactor, partition int32) kmsg.Request { return p.addPartitions(partition) })
	p := s.newTransactor("odd", s.createTopic("odd", 2), false)
	unknown, internal, nameless := *p, *p, *p
	unknown.topic, internal.topic, nameless.name = s.prefix+"unknown", offsetsTopic, ""
	s.atEachVersion(p.addPartitions(0, 2), p.addPartitions(-1), unknown.addPartitions(0), internal.addPartitions(0), nameless.addPartitions(0))
	s.send(describeTransactions(p.name))
	s.atEachVersion(p.addPartitions(1, 1))
	s.endTransaction(p, true)
	s.atEachVersion(s.committedFetch(p.topic, 1, 0))
}

func addOffsetsToTxnEdges(s *scenario) {
	s.inEachState("add", func(p *transactor, _ int32) kmsg.Request { return p.addOffsets() })
}

func endTxnEdges(s *scenario) {
	s.inEachState("commit", func(p *transactor, _ int32) kmsg.Request { return p.end(true) })
	s.inEachState("abort", func(p *transactor, _ int32) kmsg.Request { return p.end(false) })
	p := s.newTransactor("orphan", s.createTopic("deleted", 1), true)
	s.write(p, 0)
	s.send(deleteTopics(deletion{Topic: &p.topic}))
	s.endTransaction(p, true)
}

func txnOffsetCommitEdges(s *scenario) {
	s.inEachState("offset", func(p *transactor, partition int32) kmsg.Request { return s.txnOffsetCommit(p, partition, 5) })
	a := s.createTopic("a", 2)
	classic, p := s.stableGroup("classic", a), s.newTransactor("member", a, false)
	s.consumerHeartbeat(s.consumerJoin(s.prefix+"consumer", "c1", a))
	type request = kmsg.TxnOffsetCommitRequest
	changes := []func(*request){
		func(r *request) { r.Topics[0].Partitions[0].Partition = 2 },
		func(r *request) { r.Topics[0].Partitions[0].Metadata = new(strings.Repeat("x", 4097)) },
		func(r *request) { r.Topics[0].Topic, r.Topics[0].TopicID = s.prefix+"unknown", s.topicID("unknown") },
		func(r *request) { r.Group, r.MemberID, r.Generation = s.prefix+"unknown", "stranger", 1 },
		func(r *request) {
			r.Group, r.InstanceID, r.MemberID, r.Generation = classic.name, new("i1"), classic.leader, classic.generation
		},
	}
	for _, g := range []struct {
		name, member string
		generation   int32
	}{{classic.name, classic.leader, classic.generation}, {s.prefix + "consumer", "c1", s.group(s.prefix + "consumer").consumers[0].epoch}} {
		changes = append(changes,
			func(r *request) { r.Group = g.name },
			func(r *request) { r.Group, r.MemberID, r.Generation = g.name, g.member, g.generation },
			func(r *request) { r.Group, r.MemberID, r.Generation = g.name, g.member, g.generation+1 },
			func(r *request) { r.Group, r.MemberID, r.Generation = g.name, g.member, g.generation-1 },
			func(r *request) { r.Group, r.MemberID, r.Generation = g.name, "stranger", g.generation })
	}
	for i, change := range changes {
		for _, version := range s.versions(kmsg.TxnOffsetCommit)[3:] { // the others name no member
			req := at(version, s.txnOffsetCommit(p, 0, int64(10*i)+int64(version)))
			change(req)
			s.commitOffset(p, req)
			s.endTransaction(p, true)
			s.send(s.offsetFetch(req.Group, nil))
		}
	}
	s.commitOffset(p, s.txnOffsetCommit(p, 1, 1))
	both := target{a, s.topicID(a), []int32{0, 1}}
	s.atEachVersion(s.stableOffsetFetch(p.name, both), s.stableOffsetFetch(p.name), s.offsetFetch(p.name, []target{both}))
	plain := s.offsetCommit(p.name, a, 2)
	plain.Topics[0].Partitions[0].Partition = 1
	s.send(plain)
	s.endTransaction(p, true)
	s.send(s.offsetFetch(p.name, nil))
}

func transactionalProduceEdges(s *scenario) {
	s.inEachState("produce", func(p *transactor, partition int32) kmsg.Request { return s.transactionalProduce(p, partition) }, "open-unknown")
	p := s.newTransactor("mixed", s.createTopic("mixed", 3), true)
	nameless := s.transactionalProduce(p, 1)
	nameless.TransactionID = nil
	s.send(nameless)
	s.write(p, 0)
	outside := s.batch(1)
	outside.ProducerID, outside.ProducerEpoch, outside.FirstSequence = p.id, p.epoch, p.sequence[0]
	s.send(s.produceRequest(p.topic, 0, batchtest.Encode(outside)))
	p.sequence[2] = 5
	s.send(s.transactionalProduce(p, 2))
	p = s.newTransactor("named", s.createTopic("misnamed", 1), true)
	s.write(p, 0)
	p.name += "-unknown"
	s.write(p, 0)
}

// interleavedEdges reads from each offset of a log in which transactions overlap, and one is open.
func interleavedEdges(s *scenario) {
	topic := s.createTopic("interleaved", 1)
	x, y := s.newTransactor("x", topic, true), s.newTransactor("y", topic, false)
	for _, commit := range []bool{false, true} {
		s.write(x, 0)
		s.write(y, 0)
		s.produce(topic, 0, s.batch(1))
		s.write(x, 0)
		s.endTransaction(x, commit)
		s.write(y, 0)
		s.endTransaction(y, !commit)
	}
	s.write(x, 0)
	withinOpen := s.topics[topic].ends[0] - 1
	s.write(y, 0)
	s.endTransaction(y, false)
	s.produce(topic, 0, s.batch(1))
	end := s.topics[topic].ends[0]
	for _, start := range []int64{0, 3, withinOpen} {
		s.send(deleteRecords(topic, 0, start))
		for offset := range end + 2 {
			s.send(s.committedFetch(topic, 0, offset))
		}
		s.atEachVersion(s.committedFetch(topic, 0, start), s.fetchRequest(topic, 0, start))
		for _, timestamp := range []int64{-2, -1, 0} {
			s.atEachVersion(committedListOffsets(topic, 0, timestamp))
		}
	}
}

// transactorsInEachState returns an empty, an open, a committed and an aborted transaction on one topic.
func (s *scenario) transactorsInEachState() (all []*transactor) {
	topic := s.createTopic("a", 2)
	for i, name := range []string{"empty", "open", "committed", "aborted"} {
		p := s.newTransactor(name, topic, i%2 == 0)
		if all = append(all, p); i > 0 {
			s.write(p, 0)
			s.commitOffset(p, s.txnOffsetCommit(p, 0, 1))
		}
		if i > 1 {
			s.endTransaction(p, i == 2)
		}
	}
	return all
}

func describeTransactionsEdges(s *scenario) {
	for _, p := range s.transactorsInEachState() {
		s.atEachVersion(describeTransactions(p.name, p.name, s.prefix+"unknown"))
	}
	s.atEachVersion(describeTransactions(), describeTransactions(""))
	s.atEachVersion(metadata(transactionsTopic))
	interleavedEdges(s)
}

// fencedCommitEdges commits to a group that does not exist.
func fencedCommitEdges(s *scenario) {
	p := s.anyTransactor()
	fenced := *p
	s.startAgain(p, p.init(-1, -1))
	s.send(at(5, s.txnOffsetCommit(&fenced, 0, 0)))
	s.send(&kmsg.ListGroupsRequest{})
}

func listTransactionsEdges(s *scenario) {
	all := s.transactorsInEachState()
	type request = kmsg.ListTransactionsRequest
	for _, change := range []func(*request){
		func(*request) {},
		func(r *request) { r.StateFilters = []string{"Ongoing", "Empty", "PrepareAbort"} },
		func(r *request) { r.StateFilters = []string{"ongoing"} },
		func(r *request) { r.ProducerIDFilters = []int64{all[1].id, 1 << 40} },
		func(r *request) { r.DurationFilterMillis = transactionMillis },
		func(r *request) { r.TransactionalIDPattern = new(".*ed") },
		func(r *request) { r.TransactionalIDPattern = new("open") },
		func(r *request) { r.TransactionalIDPattern = new("") },
		func(r *request) { r.TransactionalIDPattern = new("(") },
	} {
		req := &request{DurationFilterMillis: -1}
		change(req)
		s.atEachVersion(req)
	}
}

func describeProducersEdges(s *scenario) {
	topic := s.transactorsInEachState()[0].topic
	s.atEachVersion(&kmsg.DescribeProducersRequest{}, describeProducers(topic, 0, 1, 2, -1), describeProducers(topic),
		describeProducers(s.prefix+"unknown", 0), describeProducers("no spaces", 0))
}
