package differential

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/test/harness"
)

// scenario is a sequence of requests to both brokers, on topics and groups of its own.
type scenario struct {
	t          *testing.T
	rig        *rig
	prefix     string  // of the names of its topics and groups
	seed       *uint64 // nil for chosen cases
	rand       *rand.Rand
	kafka, ebb side
	tenant     tenant
	history    []*pending
	waiting    []*pending

	// What the generators have learnt from Kafka's answers.
	topics      map[string]*topicState
	deleted     map[string]bool // the topics that ever were
	producers   []*producerState
	transactors []*transactor
	session     fetchSession
	groups      map[string]*groupState
}

// side is a scenario's view of one broker.
type side struct {
	translator
	conn *conn
}

// diverged is the panic that ends a random sequence once the brokers' states may differ.
type diverged struct{}

func (r *rig) newScenario(t *testing.T, prefix string, seed *uint64) *scenario {
	s := &scenario{
		t: t, rig: r, prefix: prefix, seed: seed, rand: rand.New(rand.NewPCG(0, 0)),
		kafka:  side{newTranslator(r.kafka), &conn{addr: r.kafka.addr}},
		ebb:    side{newTranslator(r.ebb), &conn{addr: r.ebb.addr}},
		topics: map[string]*topicState{}, deleted: map[string]bool{}, groups: map[string]*groupState{},
	}
	if seed != nil {
		s.rand = rand.New(rand.NewPCG(*seed, 0))
	}
	return s
}

func (s *scenario) run(steps func(*scenario)) {
	defer s.cleanUp()
	defer func() {
		if cause := recover(); cause != nil && cause != (diverged{}) {
			panic(cause)
		}
	}()
	steps(s)
}

// cleanUp keeps the lists of all topics and groups short.
func (s *scenario) cleanUp() {
	for _, side := range []side{s.kafka, s.ebb} {
		for group := range s.groups {
			removeGroup(s.t, side.conn, group)
		}
		deletion := &kmsg.DeleteTopicsRequest{Version: 5, TimeoutMillis: timeoutMillis}
		for _, topic := range ask[*kmsg.MetadataResponse](s.t, side.conn, &kmsg.MetadataRequest{Version: 9}).Topics {
			if strings.HasPrefix(*topic.Topic, s.prefix) {
				deletion.TopicNames = append(deletion.TopicNames, *topic.Topic)
			}
		}
		ask[*kmsg.DeleteTopicsResponse](s.t, side.conn, deletion)
		side.conn.close()
	}
	if s.tenant.kafka != nil {
		s.tenant.kafka.close()
		s.tenant.ebb.close()
	}
	for _, p := range s.waiting {
		p.kafka.abandon()
		p.ebb.abandon()
	}
}

// send sends a request to both brokers, compares their answers and returns Kafka's response,
// which is nil if it gave none.
func (s *scenario) send(req kmsg.Request) kmsg.Response {
	kafka, ebb := s.sender(req)
	return s.finish(s.begin(req, kafka, ebb))
}

// call is [scenario.send] for a request that is sure to get a response.
func call[Response kmsg.Response](s *scenario, req kmsg.Request) Response {
	resp, ok := s.send(req).(Response)
	if !ok {
		s.t.Fatalf("Kafka did not answer %s", format(req))
	}
	return resp
}

// atEachVersion sends the requests at each version that Ebb lists.
func (s *scenario) atEachVersion(requests ...kmsg.Request) {
	for _, req := range requests {
		for _, version := range s.versions(kmsg.Key(req.Key())) {
			s.send(at(version, req))
		}
	}
}

func (s *scenario) versions(key kmsg.Key) (all []int16) {
	for v := s.rig.ebb.versions[key].oldest; v <= s.rig.ebb.versions[key].newest; v++ {
		all = append(all, v)
	}
	return all
}

func at[Request kmsg.Request](version int16, req Request) Request {
	req.SetVersion(version)
	return req
}

// atAnyVersion gives req one of the versions that Ebb lists, and most often the newest.
func atAnyVersion[Request kmsg.Request](s *scenario, req Request) Request {
	versions := s.versions(kmsg.Key(req.Key()))
	return at(mostly(s, 4, pick(s, versions...), versions[len(versions)-1]), req)
}

// pending is a request whose answers have not been compared yet.
type pending struct {
	request    kmsg.Request
	kafka, ebb *inFlight
	byTenant   bool
}

// inFlight is a request to one broker.
type inFlight struct {
	done   chan struct{}
	answer answer
	err    error
	own    *conn // its connection, if that is for this request alone
}

func (f *inFlight) answered() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

func (f *inFlight) abandon() {
	<-f.done
	if f.own != nil {
		f.own.close()
	}
}

// beginWaiting sends a request that may wait for later ones, on connections of its own.
func (s *scenario) beginWaiting(req kmsg.Request) *pending {
	kafka, ebb := &conn{addr: s.rig.kafka.addr}, &conn{addr: s.rig.ebb.addr}
	p := s.begin(req, kafka, ebb)
	p.kafka.own, p.ebb.own = kafka, ebb
	s.waiting = append(s.waiting, p)
	return p
}

func (s *scenario) begin(req kmsg.Request, kafka, ebb *conn) *pending {
	req = onTheWire(s.t, req)
	start := func(side side, exchange func(kmsg.Request) (answer, error), version int16) *inFlight {
		own, f := onTheWire(s.t, req), &inFlight{done: make(chan struct{})}
		side.toIDs(at(version, own))
		go func() {
			defer close(f.done)
			f.answer, f.err = exchange(own)
		}()
		return f
	}
	forKafka := req.GetVersion()
	if key := kmsg.Key(req.Key()); forKafka >= s.rig.ebb.versions[key].oldest {
		forKafka = max(forKafka, s.rig.kafka.versions[key].oldest) // see downgrade
	}
	p := &pending{req, start(s.kafka, kafka.exchangeUntilNotConcurrent, forKafka), start(s.ebb, ebb.exchange, req.GetVersion()), ebb == s.tenant.ebb}
	s.history = append(s.history, p)
	return p
}

func (s *scenario) finish(p *pending) kmsg.Response {
	result := func(side side, f *inFlight) answer {
		f.abandon()
		if f.err != nil {
			s.t.Fatalf("%v\n%s", f.err, s.recentHistory())
		}
		if resp := f.answer.response; resp != nil {
			if resp.GetVersion() > p.request.GetVersion() {
				f.answer.response = downgrade(s.t, resp, p.request.GetVersion())
			}
			if listsAll(p.request) {
				dropOthers(f.answer.response, s.prefix)
			}
			if validatesOnly(p.request) {
				maskTopicIDs(f.answer.response)
			}
			maskAbortable(f.answer.response)
			side.toAliases(f.answer.response)
		}
		return f.answer
	}
	kafka, ebb := result(s.kafka, p.kafka), result(s.ebb, p.ebb)
	s.settle(p.request, kafka.response)
	s.learnStarts(kafka.response)
	if p.byTenant {
		s.rig.tally.countTenants(p.request, treeBuilder{}.ofAnswer(kafka).isRefusal())
	}
	s.judge(p.request, kafka, ebb)
	return kafka.response
}

func listsAll(request kmsg.Request) bool {
	switch req := request.(type) {
	case *kmsg.MetadataRequest:
		return len(req.Topics) == 0
	case *kmsg.DescribeLogDirsRequest:
		return req.Topics == nil
	case *kmsg.DescribeTopicPartitionsRequest:
		return len(req.Topics) == 0
	}
	return slices.Contains(apis{kmsg.ListGroups, kmsg.ListTransactions}, kmsg.Key(request.Key()))
}

// judge fails the test for each difference that is not known.
func (s *scenario) judge(req kmsg.Request, kafka, ebb answer) {
	s.rig.tally.countRequest(req)
	trees, statesDiffer := treeBuilder{s.rig.began}, false
	x := &exchange{s, req, trees.ofAnswer(kafka)}
	for _, d := range x.compare("", x.kafkaAnswer, trees.ofAnswer(ebb)) {
		if known := s.rig.tally.match(d); known != nil {
			statesDiffer = statesDiffer || known.diverges
			continue
		}
		statesDiffer = statesDiffer || !onlyReads(req) && !strings.Contains(d.field(), "Configs")
		if s.rig.tally.firstOfItsKind(d) || s.seed == nil {
			s.t.Errorf("%s v%d differs at %q: Kafka has %s, Ebb has %s\n%s\nrequest: %.3000s\nKafka:   %.3000s\nEbb:     %.3000s",
				kmsg.NameForKey(req.Key()), req.GetVersion(), d.path, d.kafka, d.ebb, s.recentHistory(), format(req), kafka, ebb)
		}
	}
	if statesDiffer && s.seed != nil && !validatesOnly(req) {
		panic(diverged{})
	}
}

func onlyReads(req kmsg.Request) bool {
	name := kmsg.NameForKey(req.Key())
	return strings.Contains(name, "Describe") || strings.HasPrefix(name, "List") || name == "OffsetFetch" || name == "OffsetForLeaderEpoch"
}

func (s *scenario) recentHistory() string {
	var text strings.Builder
	if s.seed != nil {
		fmt.Fprintf(&text, "to repeat this sequence alone: -seed %d -requests 1\n", *s.seed)
	}
	for i := max(len(s.history)-*historyFlag, 0); i < len(s.history); i++ {
		fmt.Fprintf(&text, "%4d %s%.1000s\n", i, map[bool]string{true: "the tenant: "}[s.history[i].byTenant], format(s.history[i].request))
		if f := s.history[i].kafka; f.answered() {
			fmt.Fprintf(&text, "     Kafka: %.1000s\n", f.answer)
		}
	}
	return strings.TrimSuffix(text.String(), "\n")
}

func (a answer) String() string {
	text := noResponse
	if a.response != nil {
		text = format(a.response)
	}
	if a.closed {
		text += ", and closed the connection"
	}
	return text
}

// timeoutMillis is the timeout of every request that has one.
const timeoutMillis = int32(harness.WaitTimeout / 1e6)
