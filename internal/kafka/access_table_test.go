package kafka

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/auth"
	"github.com/ebbstream/ebb/internal/meta"
)

// right is an operation on the test's resource of a type.
type right struct {
	resource  kmsg.ACLResourceType
	operation kmsg.ACLOperation
}

const tableTopic, tableGroup, tableID = "team.orders", "team.readers", "team.writer"

func (r right) name() string {
	return map[kmsg.ACLResourceType]string{acl.Topic: tableTopic, acl.Group: tableGroup, acl.TransactionalID: tableID, acl.Cluster: acl.ClusterName}[r.resource]
}

func (r right) rule(change ...func(*acl.Rule)) acl.Rule {
	rule := acl.Rule{
		Pattern: acl.Pattern{Resource: r.resource, Type: acl.Literal, Name: r.name()}, Principal: "User:restricted", Host: "*", Operation: r.operation, Permission: acl.Allow,
	}
	for _, f := range change {
		f(&rule)
	}
	return rule
}

// accessCase is a request and the rights that it needs, by Kafka's documentation.
type accessCase struct {
	request kmsg.Request
	needs   []right
	lists   bool // the answer leaves the last resource out, and has no code for it
	// notForClients says that release 1 did not let the role client do it.
	notForClients bool
}

// filled returns a request in which each list has one element, and each name is that of the test's resource.
func filled(key kmsg.Key, topic meta.Topic) kmsg.Request {
	request := key.Request()
	var fill func(v reflect.Value, field string)
	fill = func(v reflect.Value, field string) {
		name := map[string]string{
			"Topic": topic.Name, "TopicNames": topic.Name, "SubscribedTopicNames": topic.Name, "ResourceName": topic.Name,
			"Group": tableGroup, "Groups": tableGroup, "CoordinatorKey": tableGroup, "CoordinatorKeys": tableGroup,
			"TransactionalID": tableID, "TransactionalIDs": tableID,
		}[field]
		switch {
		case field == "TopicID":
			v.Set(reflect.ValueOf([16]byte(topic.UUID)))
		case v.Kind() == reflect.String:
			v.SetString(name)
		case v.Type() == reflect.TypeFor[*string]() && name != "":
			v.Set(reflect.ValueOf(&name))
		case v.Kind() == reflect.Slice && (name != "" || slices.Contains([]string{"Topics", "Partitions", "Resources"}, field)):
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			fill(v.Index(0), field)
		case v.Kind() == reflect.Struct && field != "UnknownTags":
			v.Addr().Interface().(interface{ Default() }).Default()
			for f, value := range v.Fields() {
				if f.Name != "ReplicaState" {
					fill(value, f.Name)
				}
			}
		}
	}
	fill(reflect.ValueOf(request).Elem(), "")
	return request
}

func changed[Request kmsg.Request](topic meta.Topic, change func(Request)) Request {
	var prototype Request
	request := filled(kmsg.Key(prototype.Key()), topic).(Request)
	change(request)
	return request
}

func accessCases(topic meta.Topic) (cases []accessCase) {
	on := func(resource kmsg.ACLResourceType) func(kmsg.ACLOperation) right {
		return func(operation kmsg.ACLOperation) right { return right{resource, operation} }
	}
	t, g, x, c := on(acl.Topic), on(acl.Group), on(acl.TransactionalID), on(acl.Cluster)
	add := func(request kmsg.Request, needs ...right) {
		cases = append(cases, accessCase{request: request, needs: needs})
	}
	plain := func(key kmsg.Key, needs ...right) { add(filled(key, topic), needs...) }
	list := func(request kmsg.Request, needs ...right) {
		cases = append(cases, accessCase{request: request, needs: needs, lists: true})
	}

	for _, key := range []kmsg.Key{kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate, kmsg.DescribeCluster} {
		plain(key)
	}
	add(produceRequest(0, topic, records(1)), t(acl.Write))
	transactional := produceRequest(0, topic, records(1))
	transactional.TransactionID = new(tableID)
	add(transactional, x(acl.Write), t(acl.Write))
	add(fetchRequest(0, topic, 0), t(acl.Read))
	plain(kmsg.ListOffsets, t(acl.Describe))
	plain(kmsg.OffsetForLeaderEpoch, t(acl.Describe))
	plain(kmsg.DescribeProducers, t(acl.Read))
	add(metadataRequest(0, topic.Name), t(acl.Describe))
	list(metadataRequest(0), t(acl.Describe))

	plain(kmsg.FindCoordinator, g(acl.Describe))
	for _, key := range []kmsg.Key{kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup} {
		plain(key, g(acl.Read))
	}
	plain(kmsg.ConsumerGroupHeartbeat, g(acl.Read), t(acl.Describe))
	plain(kmsg.OffsetCommit, g(acl.Read), t(acl.Read))
	plain(kmsg.OffsetFetch, g(acl.Describe), t(acl.Describe))
	list(&kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{{Group: tableGroup, MemberEpoch: -1}}}, g(acl.Describe), t(acl.Describe))
	plain(kmsg.DescribeGroups, g(acl.Describe))
	plain(kmsg.ConsumerGroupDescribe, g(acl.Describe))
	list(&kmsg.ListGroupsRequest{}, g(acl.Describe))

	add(kmsg.NewPtrInitProducerIDRequest(), c(acl.IdempotentWrite))
	add(kmsg.NewPtrInitProducerIDRequest(), t(acl.Write))
	plain(kmsg.InitProducerID, x(acl.Write))
	add(&kmsg.FindCoordinatorRequest{CoordinatorType: transactionKey, CoordinatorKey: tableID, CoordinatorKeys: []string{tableID}}, x(acl.Describe))
	plain(kmsg.AddPartitionsToTxn, x(acl.Write), t(acl.Write))
	plain(kmsg.AddOffsetsToTxn, x(acl.Write), g(acl.Read))
	plain(kmsg.TxnOffsetCommit, x(acl.Write), g(acl.Read), t(acl.Read))
	plain(kmsg.EndTxn, x(acl.Write))
	plain(kmsg.DescribeTransactions, x(acl.Describe))
	list(filled(kmsg.DescribeTransactions, topic), x(acl.Describe), t(acl.Describe))
	list(kmsg.NewPtrListTransactionsRequest(), x(acl.Describe))

	add(changed(topic, func(r *kmsg.DescribeConfigsRequest) { r.Resources[0].ResourceType = kmsg.ConfigResourceTypeTopic }), t(acl.DescribeConfigs))
	add(&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker}}}, c(acl.DescribeConfigs))
	plain(kmsg.DescribeLogDirs, c(acl.Describe))
	plain(kmsg.ListPartitionReassignments, c(acl.Describe))

	forClients := len(cases)
	plain(kmsg.CreateTopics, t(acl.Create))
	plain(kmsg.CreateTopics, c(acl.Create))
	plain(kmsg.CreatePartitions, t(acl.Alter))
	plain(kmsg.DeleteRecords, t(acl.Delete))
	for i, kind := range []kmsg.ConfigResourceType{kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker} {
		needs := []right{t(acl.AlterConfigs), c(acl.AlterConfigs)}[i]
		add(changed(topic, func(r *kmsg.AlterConfigsRequest) { r.Resources[0].ResourceType = kind }), needs)
		add(changed(topic, func(r *kmsg.IncrementalAlterConfigsRequest) { r.Resources[0].ResourceType = kind }), needs)
	}
	plain(kmsg.AlterPartitionAssignments, c(acl.Alter))
	plain(kmsg.DescribeACLs, c(acl.Describe))
	add(&kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{creationOf(t(acl.Read).rule())}}, c(acl.Alter))
	add(&kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{anyACL()}}, c(acl.Alter))
	plain(kmsg.DescribeClientQuotas, c(acl.DescribeConfigs))
	add(setQuota("other", "producer_byte_rate", 1), c(acl.AlterConfigs))
	plain(kmsg.DescribeUserSCRAMCredentials, c(acl.Describe))
	add(upsertScram("other"), c(acl.Alter))
	plain(kmsg.OffsetDelete, g(acl.Delete), t(acl.Read))
	plain(kmsg.DeleteGroups, g(acl.Delete))
	add(changed(topic, func(r *kmsg.DeleteTopicsRequest) { r.Topics[0].TopicID = [16]byte{} }), t(acl.Delete))
	for i := range cases[forClients:] {
		cases[forClients+i].notForClients = true
	}
	return cases
}

// ruleKind is a way of writing the rules about a right, and whether a user then has it.
type ruleKind struct {
	name, user string
	rules      []acl.Rule
	allows     bool
}

func ruleKinds(r right, forClients bool) []ruleKind {
	var (
		deny     = func(r *acl.Rule) { r.Permission = acl.Deny }
		all      = func(r *acl.Rule) { r.Operation = acl.All }
		named    = func(name string) func(*acl.Rule) { return func(r *acl.Rule) { r.Name = name } }
		prefixed = func(r *acl.Rule) { r.Type = acl.Prefixed }
		user     = func(name string) func(*acl.Rule) { return func(r *acl.Rule) { r.Principal = "User:" + name } }
		host     = func(host string) func(*acl.Rule) { return func(r *acl.Rule) { r.Host = host } }
		one      = func(change ...func(*acl.Rule)) []acl.Rule { return []acl.Rule{r.rule(change...)} }
		implying = map[kmsg.ACLOperation]kmsg.ACLOperation{acl.Describe: acl.Alter, acl.DescribeConfigs: acl.AlterConfigs}[r.operation]
	)
	kinds := []ruleKind{
		{"no rule", "restricted", nil, false},
		{"literal", "restricted", one(), true},
		{"all operations", "restricted", one(all), true},
		{"another operation", "restricted", one(func(r *acl.Rule) { r.Operation = kmsg.ACLOperationCreateTokens }), false},
		{"all users", "restricted", one(user("*")), true},
		{"another user", "restricted", one(user("client")), false},
		{"its host", "restricted", one(host("127.0.0.1")), true},
		{"its block", "restricted", one(host("127.0.0.0/8")), true},
		{"another host", "restricted", one(host("127.0.0.2")), false},
		{"allowed and denied", "restricted", append(one(), r.rule(deny)), false},
		{"all denied to all", "restricted", append(one(), r.rule(deny, all, user("*"))), false},
		{"denied to another host", "restricted", append(one(), r.rule(deny, host("10.0.0.0/8"))), true},
		{"a client without a rule", "client", nil, forClients},
		{"a client that is allowed", "client", one(user("client")), true},
		{"an admin that is denied", "admin", one(user("admin"), deny, all), true},
	}
	if implying != 0 {
		kinds = append(kinds, ruleKind{"implied", "restricted", one(func(r *acl.Rule) { r.Operation = implying }), true})
	}
	if r.resource != acl.Cluster {
		kinds = append(kinds,
			ruleKind{"wildcard", "restricted", one(named("*")), true},
			ruleKind{"prefixed", "restricted", one(prefixed, named("team.")), true},
			ruleKind{"a denied prefix", "restricted", append(one(), r.rule(deny, prefixed, named("t"))), false})
	}
	return kinds
}

// tableRules stands in for the stored rules, so that a thousand cases need no commit each.
type tableRules struct {
	*auth.Store
	rules   atomic.Pointer[[]acl.Rule]
	version atomic.Int64
}

func (s *tableRules) Read(ctx context.Context, _ int64) (auth.State, error) {
	state, err := s.Store.Read(ctx, 0)
	state.Version, state.Rules = s.version.Add(1), *s.rules.Load()
	return state, err
}

// tableRig has a topic with an offset of the group and an open transaction, and a connection for each role.
type tableRig struct {
	tlsBroker
	source  *tableRules
	clients map[string]*client
}

func newTableRig(t *testing.T) *tableRig {
	r := &tableRig{source: new(tableRules), clients: map[string]*client{}}
	r.source.rules.Store(new([]acl.Rule))
	r.tlsBroker = startTLS(t, withUsers(t), func(cfg *setup) { r.source.Store, cfg.source = auth.NewStore(cfg.plane.DB), r.source })
	for _, user := range []string{"restricted", "client", "admin"} {
		r.clients[user] = r.logIn(user)
	}
	return r
}

// prepare makes again what an allowed request may have deleted.
func (r *tableRig) prepare() meta.Topic {
	ctx := r.t.Context()
	found, err := r.plane.Topics.Find(ctx, []string{tableTopic}, nil)
	must(r.t, err)
	if len(found) == 0 {
		found = append(found, r.topic(tableTopic, 1))
		made, err := r.plane.Transactions.Init(ctx, tableID, meta.NoProducer(), 900_000)
		must(r.t, err)
		must(r.t, r.plane.Transactions.AddLogs(ctx, meta.TransactionalProducer{TransactionalID: tableID, Producer: made.Producer}, found[0].Logs))
	}
	if offsets, _ := r.plane.Groups.AllOffsets(ctx, tableGroup); len(offsets) == 0 {
		r.ask("admin", filled(kmsg.OffsetCommit, found[0]), 9)
	}
	return found[0]
}

func (r *tableRig) ask(user string, request kmsg.Request, version int16) kmsg.Response {
	request.SetVersion(version)
	return call[kmsg.Response](r.clients[user], request)
}

func (r *tableRig) setRules(rules []acl.Rule) {
	r.source.rules.Store(&rules)
	_, err := r.cfg.Access.Refresh(r.t.Context())
	must(r.t, err)
}

// state has all that the table's requests can change.
func (r *tableRig) state(topic meta.Topic) string {
	ctx := r.t.Context()
	catalog, _ := r.plane.Topics.CatalogVersion(ctx)
	bounds, _ := r.plane.Logs.Bounds(ctx, topic.Logs)
	offsets, _ := r.plane.Groups.AllOffsets(ctx, tableGroup)
	transaction, _ := r.plane.Transactions.Describe(ctx, tableID)
	access, _ := r.source.Store.Read(ctx, 0)
	return fmt.Sprint(catalog, bounds, offsets, transaction, access.Version)
}

func hasDenial(response kmsg.Response) bool {
	return slices.ContainsFunc(errorCodes(reflect.ValueOf(response)), func(code int16) bool {
		return isDenial(&refusal{code: kerr.TypedErrorForCode(code)})
	})
}

func TestEachAPIHasAnEntryAndACase(t *testing.T) {
	cases := accessCases(meta.Topic{})
	for key := range apiTable() {
		if _, listed := accessTable()[key]; !listed {
			t.Errorf("%s is missing from accessTable", key.Name())
		}
		if !slices.ContainsFunc(cases, func(c accessCase) bool { return c.request.Key() == key.Int16() }) {
			t.Errorf("%s is missing from accessCases", key.Name())
		}
	}
	c := start(t, func(cfg *setup) { cfg.unlisted = kmsg.DescribeCluster }).dial()
	c.send(&kmsg.DescribeClusterRequest{})
	c.expectEOF()
}

func TestEachAPIAgainstEachKindOfRule(t *testing.T) {
	r := newTableRig(t)
	for i, c := range accessCases(r.prepare()) {
		a := r.apis[kmsg.Key(c.request.Key())]
		if r.setRules(nil); len(c.needs) == 0 && hasDenial(r.ask("restricted", c.request, a.versions.newest)) {
			t.Errorf("%s is refused", a.key.Name())
		}
		for n, needed := range c.needs {
			kinds := ruleKinds(needed, !c.notForClients)
			// An idempotent producer needs either of two rights, of which one is on any topic.
			if a.key != kmsg.InitProducerID || needed.resource == acl.TransactionalID {
				kinds = append(kinds, ruleKind{"a client that is denied", "client", []acl.Rule{needed.rule(func(r *acl.Rule) { r.Principal, r.Permission = "User:client", acl.Deny })}, false})
				if needed.resource != acl.Cluster {
					kinds = append(kinds, ruleKind{"another name", "restricted", []acl.Rule{needed.rule(func(r *acl.Rule) { r.Name = "team." })}, false})
				}
			}
			for _, kind := range kinds {
				others := slices.Delete(slices.Clone(c.needs), n, n+1)
				if kind.name == "a client without a rule" && len(others) > 0 && c.notForClients {
					continue // it lacks only one of the two
				}
				for _, other := range others {
					kind.rules = append(slices.Clip(kind.rules), other.rule(func(r *acl.Rule) { r.Principal = "User:*" }))
				}
				r.setRules(kind.rules)
				oldest := a.versions.newest
				if kind.name == "no rule" && !c.lists {
					oldest = max(a.versions.oldest, map[kmsg.Key]int16{kmsg.Produce: 3, kmsg.DescribeLogDirs: 3, kmsg.FindCoordinator: 1}[a.key])
				}
				for version := oldest; version <= a.versions.newest; version++ {
					topic := r.prepare()
					before := r.state(topic)
					response := r.ask(kind.user, accessCases(topic)[i].request, version)
					allowed := !hasDenial(response)
					if encoded := string(response.AppendTo(nil)); c.lists && n == len(c.needs)-1 {
						allowed = allowed && (strings.Contains(encoded, needed.name()) || strings.Contains(encoded, string(topic.UUID[:])))
					}
					if allowed != kind.allows || !allowed && r.state(topic) != before {
						t.Errorf("%s v%d, %s on the %s, %s: allowed is %t, and the state went from %s to %s",
							a.key.Name(), version, needed.operation, needed.resource, kind.name, allowed, before, r.state(topic))
					}
				}
			}
		}
	}
}

func TestARefusalIsTheSameWhetherOrNotTheTopicExists(t *testing.T) {
	r := newTableRig(t)
	topic := r.prepare()
	missing := meta.Topic{Name: strings.ToUpper(topic.Name)}
	r.setRules([]acl.Rule{right{acl.Group, acl.All}.rule(), right{acl.TransactionalID, acl.All}.rule()})
	lastByName := map[kmsg.Key]int16{kmsg.Produce: 12, kmsg.Fetch: 12, kmsg.OffsetCommit: 9, kmsg.OffsetFetch: 9, kmsg.TxnOffsetCommit: 5}
	for i, c := range accessCases(topic) {
		if len(c.needs) == 0 || c.needs[len(c.needs)-1].resource != acl.Topic || c.lists {
			continue
		}
		a := r.apis[kmsg.Key(c.request.Key())]
		version, hasIDs := lastByName[a.key]
		if !hasIDs {
			version = a.versions.newest
		}
		there, absent := r.ask("restricted", c.request, version), r.ask("restricted", accessCases(missing)[i].request, version)
		if !hasDenial(there) || string(there.AppendTo(nil)) != strings.ReplaceAll(string(absent.AppendTo(nil)), missing.Name, topic.Name) {
			t.Errorf("%s: got %+v, and for a missing topic %+v", a.key.Name(), there, absent)
		}
		if hasIDs && strings.Contains(string(r.ask("restricted", c.request, a.versions.newest).AppendTo(nil)), topic.Name) {
			t.Errorf("%s tells the name that an id has", a.key.Name())
		}
	}
}

func TestACheckNeedsNoDatabase(t *testing.T) {
	r := newTableRig(t)
	topic := r.prepare()
	rules := make([]acl.Rule, 10_000)
	for i := range rules {
		rules[i] = right{acl.Topic, acl.Describe}.rule(func(r *acl.Rule) { r.Name += strings.Repeat(fmt.Sprint(i), min(i, 1)) })
	}
	r.setRules(rules)
	r.ask("admin", metadataRequest(0, topic.Name), 12)
	must(t, r.plane.DB.Close())
	for name, allowed := range map[string]bool{topic.Name: true, "other": false} {
		equal(t, name+" is described", !hasDenial(r.ask("restricted", metadataRequest(0, name), 12)), allowed)
	}
	wantCode(t, r.clients["restricted"].metadata(metadataRequest(12, topic.Name))[0].ErrorCode, nil)
}
