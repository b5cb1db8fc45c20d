package differential

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// tenantHost is not that of the other connections.
const tenantHost = "127.0.0.2"

// tenant is a user who has only what a scenario's random rules allow.
type tenant struct {
	kafka, ebb *conn
	session    fetchSession
	sends      apis // the next request of one of these is its own
}

// addTenant makes a user without any rule.
func (s *scenario) addTenant() {
	s.send(upsert(s.credential(s.tenantName(), scram256)))
	login := scram.Auth{User: s.tenantName(), Pass: saslPassword}.AsSha256Mechanism()
	s.tenant = tenant{kafka: &conn{addr: s.rig.kafka.saslAddr, from: tenantHost, login: login}, ebb: &conn{addr: s.rig.ebb.saslAddr, from: tenantHost, login: login}}
}

// tenantEdges are the refusals that random rules seldom bring about.
func tenantEdges(s *scenario) {
	s.addTenant()
	topic := s.createTopic("a", 1)
	send := func(req kmsg.Request) kmsg.Response {
		s.tenant.sends = apis{kmsg.Key(req.Key())}
		return s.send(req)
	}
	send(&kmsg.ListPartitionReassignmentsRequest{Topics: []kmsg.ListPartitionReassignmentsRequestTopic{{Topic: topic, Partitions: []int32{0}}}})
	twice := at(9, listOffsets(topic, 0, -1, -1))
	twice.Topics = append(twice.Topics, twice.Topics...)
	send(twice)

	readAll := s.readRule()
	readAll.ResourceName = "*"
	s.send(createACLs(readAll))
	illegal := at(12, metadata("."))
	illegal.AllowAutoTopicCreation = true
	send(illegal)

	p := s.newTransactor("x", topic, false) // whose batch is refused
	s.send(p.addPartitions(0))
	s.endTransaction(p, true)
	send(describeProducers(topic, 0))

	s.send(deleteACLs(s.tenantsRules()))
	fetch := at(13, s.fetchRequest(topic, 0, 0))
	fetch.SessionEpoch = 0
	fetch.SessionID, fetch.SessionEpoch, fetch.Topics = send(fetch).(*kmsg.FetchResponse).SessionID, 1, nil
	s.send(at(6, deleteTopics(deletion{Topic: &topic})))
	send(fetch)
}

// tenantSequence is a random sequence in which a tenant sends half of the requests, while its rules change.
func tenantSequence(s *scenario) {
	s.addTenant()
	steps := s.beginSequence()
	for range s.rand.IntN(20) {
		randomCreateACLs(s)
	}
	for range sequenceSteps {
		switch g := pick(s, steps...); {
		case s.oneIn(15):
			mostly(s, 4, randomCreateACLs, randomDeleteACLs)(s)
		case s.oneIn(2):
			g.random(s)
		default:
			s.asTenant(pick(s, g, pick(s, generators()...)))
		}
	}
}

// asTenant runs a generator. Only one of its requests is the tenant's, as others prepare it or learn what it did.
func (s *scenario) asTenant(g generator) {
	s.tenant.sends = apis{g.key}
	switch g.key {
	case kmsg.SASLHandshake:
		return
	case kmsg.JoinGroup: // as a stranger, or other members would wait for a request that was refused
		g.random = func(s *scenario) {
			req := joinGroup(s.prefix+"g", s.prefix+"a", "range")
			req.MemberID = "stranger"
			s.send(atAnyVersion(s, req))
		}
	case kmsg.SyncGroup:
		g.random = func(s *scenario) {
			req := s.syncGroup(s.anyGroup(), "stranger")
			req.ProtocolType, req.Protocol = new("consumer"), new("range")
			s.send(atAnyVersion(s, req))
		}
	case kmsg.InitProducerID:
		g.random = pick(s, g.random, func(s *scenario) { s.send(initProducerID(new(s.prefix+"x-ray"), -1, -1)) })
	case kmsg.FindCoordinator:
		g.random = pick(s, g.random, func(s *scenario) { s.send(at(6, findCoordinator(1, s.prefix+"x", s.prefix+"y"))) })
	case kmsg.AddPartitionsToTxn:
		s.tenant.sends = apis{pick(s, g.key, kmsg.Produce)}
	case kmsg.Fetch:
		s.session, s.tenant.session = s.tenant.session, s.session
		defer func() { s.session, s.tenant.session = s.tenant.session, s.session }()
	}
	g.random(s)
	s.tenant.sends = nil
}

// sender returns the connections on which a request goes.
func (s *scenario) sender(req kmsg.Request) (kafka, ebb *conn) {
	if !slices.Contains(s.tenant.sends, kmsg.Key(req.Key())) {
		return s.kafka.conn, s.ebb.conn
	}
	s.tenant.sends = nil
	return s.tenant.kafka, s.tenant.ebb
}

// isRefusal reports whether an answer has one of the codes of an authorizer.
func (t *tree) isRefusal() bool {
	for _, child := range t.children {
		if child.isRefusal() {
			return true
		}
	}
	return strings.HasSuffix(t.value, "_AUTHORIZATION_FAILED")
}
