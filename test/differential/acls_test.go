package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
)

type (
	rule       = kmsg.CreateACLsRequestCreation
	ruleFilter = kmsg.DeleteACLsRequestFilter
)

// operations is how many Kafka has, with Unknown and Any.
const operations = 16

func createACLs(rules ...rule) *kmsg.CreateACLsRequest {
	return &kmsg.CreateACLsRequest{Version: 3, Creations: rules}
}

func deleteACLs(filters ...ruleFilter) *kmsg.DeleteACLsRequest {
	return &kmsg.DeleteACLsRequest{Version: 3, Filters: filters}
}

func describeACLs(f ruleFilter) *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{
		Version: 3, ResourceType: f.ResourceType, ResourceName: f.ResourceName, ResourcePatternType: f.ResourcePatternType,
		Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
	}
}

// allowAll returns rules that let a user do anything.
func allowAll(user string) (rules []rule) {
	for resource, name := range map[kmsg.ACLResourceType]string{acl.Topic: "*", acl.Group: "*", acl.TransactionalID: "*", acl.Cluster: acl.ClusterName} {
		rules = append(rules, rule{
			ResourceType: resource, ResourceName: name, ResourcePatternType: acl.Literal, Principal: "User:" + user, Host: "*", Operation: acl.All, PermissionType: acl.Allow,
		})
	}
	return rules
}

func (s *scenario) tenantName() string { return s.prefix + "tenant" }

// tenantsRules selects no rule of another scenario.
func (s *scenario) tenantsRules() ruleFilter {
	return ruleFilter{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny, Principal: new("User:" + s.tenantName()),
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

func (s *scenario) readRule() rule {
	return rule{
		ResourceType: acl.Topic, ResourceName: s.prefix + "a", ResourcePatternType: acl.Literal,
		Principal: "User:" + s.tenantName(), Host: "*", Operation: acl.Read, PermissionType: acl.Allow,
	}
}

// randomRule applies to no user or name of another scenario.
func (s *scenario) randomRule() rule {
	r := s.readRule()
	r.ResourceType = pick(s, acl.Topic, acl.Topic, acl.Topic, acl.Group, acl.Group, acl.TransactionalID, acl.Cluster)
	r.Operation = mostly(s, 4, kmsg.ACLOperation(3+s.rand.IntN(10)), acl.All, acl.Read)
	r.PermissionType = mostly(s, 5, acl.Allow, acl.Deny)
	r.Host = mostly(s, 5, "*", tenantHost, "127.0.0.3", "127.0.0.2/31", "10.0.0.0/8")
	r.ResourceName = map[kmsg.ACLResourceType]string{
		acl.Topic: s.prefix + pick(s, "a", "b", "c", "transacted"), acl.Group: pick(s, s.anyGroup().name, s.prefix+"x"), acl.TransactionalID: s.prefix + pick(s, "x", "y"),
	}[r.ResourceType]
	switch {
	case r.ResourceType == acl.Cluster:
		r.ResourceName = acl.ClusterName
	case r.ResourceName == "" || s.oneIn(4):
		r.ResourceName = "*"
	default:
		r.Principal = mostly(s, 6, r.Principal, "User:*", "User:"+s.prefix+"other")
		if r.Principal == "User:*" && r.Host == "*" && r.PermissionType == acl.Deny {
			r.Host = tenantHost // as only in Kafka is the anonymous user above the rules
		}
		if s.oneIn(2) {
			r.ResourcePatternType, r.ResourceName = acl.Prefixed, r.ResourceName[:len(s.prefix)+s.rand.IntN(2)]
		}
	}
	return r
}

func (s *scenario) randomFilter() ruleFilter {
	f, r := s.tenantsRules(), s.randomRule()
	f.ResourceType = pick(s, f.ResourceType, r.ResourceType)
	f.ResourcePatternType = pick(s, f.ResourcePatternType, r.ResourcePatternType, kmsg.ACLResourcePatternTypeMatch)
	f.ResourceName, f.Host = pick(s, nil, &r.ResourceName), mostly(s, 4, nil, &r.Host)
	f.Operation, f.PermissionType = mostly(s, 3, f.Operation, r.Operation), mostly(s, 3, f.PermissionType, r.PermissionType)
	if r.Principal != *f.Principal && f.ResourcePatternType != kmsg.ACLResourcePatternTypeMatch {
		f.Principal, f.ResourceName = nil, &r.ResourceName
	}
	return f
}

func createACLsEdges(s *scenario) {
	tenantEdges(s)
	s.atEachVersion(createACLs(), createACLs(s.readRule()), createACLs(s.readRule(), s.readRule()))
	changes := []func(*rule){
		func(r *rule) { r.ResourceName = "" },
		func(r *rule) { r.ResourceName = "no spaces" },
		func(r *rule) { r.ResourceName, r.ResourcePatternType = "*", acl.Prefixed },
		func(r *rule) { r.ResourceType, r.ResourceName = acl.Cluster, acl.ClusterName },
	}
	for _, principal := range []string{"", "User", "User:", "user:" + s.prefix, "Group:" + s.prefix, "User:" + s.prefix + ":a"} {
		changes = append(changes, func(r *rule) { r.Principal = principal })
	}
	for _, host := range []string{"", "localhost", "::1", "10.0.0.0/8", "10.0.0.0/33", "fd00::/8"} {
		changes = append(changes, func(r *rule) { r.Host = host })
	}
	for n := range int8(operations) {
		changes = append(changes, func(r *rule) { r.Operation = kmsg.ACLOperation(n) })
	}
	for n := range int8(8) {
		changes = append(changes, func(r *rule) { r.ResourceType = kmsg.ACLResourceType(n) })
	}
	for n := range int8(5) {
		changes = append(changes, func(r *rule) { r.ResourcePatternType = kmsg.ACLResourcePatternType(n) })
	}
	for n := range int8(4) {
		changes = append(changes, func(r *rule) { r.PermissionType = kmsg.ACLPermissionType(n) })
	}
	for _, change := range changes {
		r := s.readRule()
		change(&r)
		s.send(createACLs(r))
	}
}

// filterEdges makes rules of each kind, and returns filters for them.
func (s *scenario) filterEdges() (filters []ruleFilter) {
	s.send(createACLs(append(allowAll(s.tenantName()), s.readRule())...))
	for range 20 {
		s.send(createACLs(s.randomRule()))
	}
	with := func(change func(*ruleFilter)) {
		f := s.tenantsRules()
		change(&f)
		filters = append(filters, f)
	}
	for n := range int8(5) {
		with(func(f *ruleFilter) {
			f.ResourcePatternType, f.ResourceName = kmsg.ACLResourcePatternType(n), new(s.prefix+"a")
		})
		with(func(f *ruleFilter) { f.Operation = kmsg.ACLOperation(operations - 1 - n) })
	}
	with(func(f *ruleFilter) { f.ResourceName = new("") })
	with(func(f *ruleFilter) { f.Host = new(tenantHost) })
	with(func(f *ruleFilter) { f.Operation = kmsg.ACLOperationUnknown })
	with(func(f *ruleFilter) { f.PermissionType = kmsg.ACLPermissionTypeUnknown })
	with(func(f *ruleFilter) { f.PermissionType = acl.Deny })
	for n := range int8(8) {
		with(func(f *ruleFilter) { f.ResourceType = kmsg.ACLResourceType(7 - n) })
	}
	return filters
}

func describeACLsEdges(s *scenario) {
	for _, f := range s.filterEdges() {
		s.send(describeACLs(f))
	}
	s.atEachVersion(describeACLs(s.tenantsRules()))
}

func deleteACLsEdges(s *scenario) {
	for _, f := range s.filterEdges() {
		s.send(deleteACLs(f))
	}
	for _, version := range s.versions(kmsg.DeleteACLs) {
		s.send(createACLs(s.readRule()))
		s.send(at(version, deleteACLs()))
		s.send(at(version, deleteACLs(s.tenantsRules(), s.tenantsRules())))
	}
}

func randomCreateACLs(s *scenario)   { s.send(atAnyVersion(s, createACLs(some(s, s.randomRule)...))) }
func randomDescribeACLs(s *scenario) { s.send(atAnyVersion(s, describeACLs(s.randomFilter()))) }
func randomDeleteACLs(s *scenario)   { s.send(atAnyVersion(s, deleteACLs(some(s, s.randomFilter)...))) }
