package kafka

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/auth"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/testenv"
)

func creationOf(r acl.Rule) kmsg.CreateACLsRequestCreation {
	return kmsg.CreateACLsRequestCreation{
		ResourceType: r.Resource, ResourceName: r.Name, ResourcePatternType: r.Type, Principal: r.Principal, Host: r.Host, Operation: r.Operation, PermissionType: r.Permission,
	}
}

func anyACL() kmsg.DeleteACLsRequestFilter {
	return kmsg.DeleteACLsRequestFilter{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny, Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

func (c *client) addRules(rules ...acl.Rule) []kmsg.CreateACLsResponseResult {
	c.t.Helper()
	req := &kmsg.CreateACLsRequest{Version: 3}
	for _, r := range rules {
		req.Creations = append(req.Creations, creationOf(r))
	}
	return call[*kmsg.CreateACLsResponse](c, req).Results
}

func forAll(r *acl.Rule) { r.Principal = "User:*" }

func TestAnAnonymousClientIsAnAdminOnlyWhileThereIsNoRule(t *testing.T) {
	b := start(t)
	c := b.dial()
	b.topic(tableTopic, 1)
	b.topic("other", 1)
	results := c.addRules(right{acl.Topic, acl.Read}.rule(forAll), right{acl.Cluster, acl.Alter}.rule(forAll), right{acl.Topic, acl.Read}.rule(func(r *acl.Rule) { r.Host = "a.example" }))
	wantCode(t, results[0].ErrorCode|results[1].ErrorCode, nil)
	wantRefusal(t, results[2].ErrorCode, results[2].ErrorMessage, kerr.InvalidRequest, "not an IP address")
	equal(t, "topics", len(c.metadata(metadataRequest(12))), 1)

	described := call[*kmsg.DescribeACLsResponse](c, &kmsg.DescribeACLsRequest{
		Version: 3, ResourceType: acl.Topic, ResourceName: new(tableTopic), ResourcePatternType: kmsg.ACLResourcePatternTypeMatch, Operation: acl.Read, PermissionType: acl.Allow,
	}).Resources
	equal(t, "the rule", fmt.Sprint(len(described), described[0].ResourceName, described[0].ACLs[0].Principal), "1"+tableTopic+"User:*")
	deleted := call[*kmsg.DeleteACLsResponse](c, &kmsg.DeleteACLsRequest{Version: 3, Filters: []kmsg.DeleteACLsRequestFilter{{}, anyACL()}}).Results
	wantCode(t, deleted[0].ErrorCode, kerr.InvalidRequest)
	equal(t, "deleted rules", len(deleted[1].MatchingACLs), 2)
	equal(t, "topics", len(c.metadata(metadataRequest(12))), 2)
}

func TestAFetchThatWaitsGetsNoRecordAfterARuleDeniesIt(t *testing.T) {
	b := startTLS(t, withUsers(t))
	topic, admin, full, incremental := b.topic(tableTopic, 1), b.logIn("admin"), b.logIn("client"), b.logIn("client")
	opening := fetchRequest(12, topic, 0)
	opening.SessionEpoch = newSessionEpoch
	waiting := map[*client]*kmsg.FetchRequest{full: b.park(full, topic)}
	next := fetchRequest(12, topic, 0)
	next.SessionID, next.SessionEpoch, next.MaxWaitMillis = call[*kmsg.FetchResponse](incremental, opening).SessionID, 1, int32(maxFetchWait.Milliseconds())
	incremental.send(next)
	waiting[incremental] = next
	testenv.Eventually(t, "the fetch to begin", func() (acquired bool) {
		b.withSessions(func(cache *fetchSessionCache) { acquired = cache.byID[next.SessionID].idle == nil })
		return acquired
	})

	wantCode(t, admin.addRules(right{acl.Topic, acl.Read}.rule(forAll, func(r *acl.Rule) { r.Permission = acl.Deny }))[0].ErrorCode, nil)
	admin.mustProduce(topic, records(1))
	for c, req := range waiting {
		p := answerTo[*kmsg.FetchResponse](c, req).Topics[0].Partitions[0]
		wantCode(t, p.ErrorCode, kerr.TopicAuthorizationFailed)
		equal(t, "bytes of records", len(p.RecordBatches), 0)
	}
}

func TestARegexMatchesOnlyTheTopicsThatItsMemberMayDescribe(t *testing.T) {
	b := startTLS(t, withUsers(t))
	own, other, admin, member := b.topic(tableTopic, 1), b.topic("other", 1), b.logIn("admin"), b.logIn("restricted")
	admin.addRules(right{acl.Group, acl.Read}.rule(), right{acl.Topic, acl.Read}.rule())
	assigned := func(resp *kmsg.ConsumerGroupHeartbeatResponse) (ids []meta.UUID) {
		wantCode(t, resp.ErrorCode, nil)
		for _, topic := range resp.Assignment.Topics {
			ids = append(ids, topic.TopicID)
		}
		return ids
	}
	req := firstHeartbeat(1, "m")
	req.Group, req.SubscribedTopicNames, req.SubscribedTopicRegex = tableGroup, nil, new(".*")
	joined := member.beat(req)
	equal(t, "assigned", fmt.Sprint(assigned(joined)), fmt.Sprint([]meta.UUID{own.UUID}))

	describe := right{acl.Topic, acl.Describe}.rule(func(r *acl.Rule) { r.Name = "other" })
	admin.addRules(describe)
	later := assigned(member.beat(&kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: tableGroup, MemberID: "m", MemberEpoch: joined.MemberEpoch, RebalanceTimeoutMillis: -1}))
	equal(t, "the other topic is assigned after a new rule", slices.Contains(later, other.UUID), true)

	describe.Permission = acl.Deny
	admin.addRules(describe)
	group := call[*kmsg.ConsumerGroupDescribeResponse](member, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{tableGroup}}).Groups[0]
	wantCode(t, group.ErrorCode, kerr.TopicAuthorizationFailed)
	equal(t, "members shown", len(group.Members), 0)
}

func TestAClassicMemberIsAssignedNoTopicThatItMayNotDescribe(t *testing.T) {
	b := startTLS(t, withUsers(t))
	b.topic(tableTopic, 1)
	b.topic("secret", 7)
	member := b.logIn("restricted")
	b.logIn("admin").addRules(right{acl.Group, acl.Read}.rule(func(r *acl.Rule) { r.Name = acl.Wildcard }), right{acl.Topic, acl.Read}.rule())
	beat := func(group string) int16 {
		req := firstHeartbeat(1, "m")
		req.Group, req.SubscribedTopicNames = group, []string{tableTopic}
		return member.beat(req).ErrorCode
	}
	join := func(group, topic string) int16 {
		subscription := kmsg.ConsumerMemberMetadata{Topics: []string{topic}}
		return call[*kmsg.JoinGroupResponse](member, &kmsg.JoinGroupRequest{
			Version: 3, Group: group, SessionTimeoutMillis: 300_000, RebalanceTimeoutMillis: 300_000, ProtocolType: "consumer",
			Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
		}).ErrorCode
	}
	wantCode(t, beat("joined"), nil)
	wantCode(t, join("joined", tableTopic), nil)
	for _, topic := range []string{"secret", "missing"} {
		wantCode(t, join("joined", topic), kerr.TopicAuthorizationFailed)
		wantCode(t, join(topic, topic), nil) // a classic group does not read its members' subscriptions
		wantCode(t, beat(topic), kerr.TopicAuthorizationFailed)
	}
}

func TestARequestThatHasWaitedRunsWithThePresentRights(t *testing.T) {
	b := startTLS(t, withUsers(t))
	topic, c, other := b.topic(tableTopic, 1), b.logIn("admin"), b.logIn("client")
	fetch, deletion := b.park(c, topic), &kmsg.DeleteTopicsRequest{Version: 4, TopicNames: []string{tableTopic}}
	c.send(deletion)
	b.awaitQueued(1)
	_, _, err := auth.NewStore(b.plane.DB).Set(t.Context(), auth.UserChange{Name: "admin", Role: auth.RoleClient})
	must(t, err)
	_, err = b.cfg.Access.Refresh(t.Context())
	must(t, err)
	other.mustProduce(topic, records(1))
	answerTo[*kmsg.FetchResponse](c, fetch)
	wantCode(t, answerTo[*kmsg.DeleteTopicsResponse](c, deletion).Topics[0].ErrorCode, kerr.TopicAuthorizationFailed)
}

func upsertScram(user string) *kmsg.AlterUserSCRAMCredentialsRequest {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
		{Name: user, Mechanism: 1, Iterations: 8192, Salt: []byte("salt"), SaltedPassword: make([]byte, 32)},
	}}
}

func TestAUsersCredentialsChangeWholeOrNotAtAll(t *testing.T) {
	b := start(t)
	c := b.dial()
	alter := func(req *kmsg.AlterUserSCRAMCredentialsRequest) int16 {
		return call[*kmsg.AlterUserSCRAMCredentialsResponse](c, req).Results[0].ErrorCode
	}
	for want, spoil := range map[*kerr.Error]func(*kmsg.AlterUserSCRAMCredentialsRequestUpsertion){
		kerr.UnsupportedSaslMechanism: func(u *kmsg.AlterUserSCRAMCredentialsRequestUpsertion) { u.Mechanism = 3 },
		kerr.UnacceptableCredential:   func(u *kmsg.AlterUserSCRAMCredentialsRequestUpsertion) { u.Mechanism = 2 }, // the hash is too short
		kerr.DuplicateResource:        func(*kmsg.AlterUserSCRAMCredentialsRequestUpsertion) {},
	} {
		req := upsertScram("ann")
		req.Upsertions = append(req.Upsertions, req.Upsertions[0])
		spoil(&req.Upsertions[1])
		wantCode(t, alter(req), want)
	}
	wantCode(t, alter(upsertScram("no name")), kerr.UnacceptableCredential)
	equal(t, "users", len(b.cfg.Access.Current().Users), 0)

	wantCode(t, alter(upsertScram("ann")), nil)
	equal(t, "role", b.cfg.Access.Current().Users[0].Role, auth.RoleRestricted)
	infos := call[*kmsg.DescribeUserSCRAMCredentialsResponse](c, &kmsg.DescribeUserSCRAMCredentialsRequest{}).Results[0].CredentialInfos
	equal(t, "credentials", fmt.Sprint(len(infos), infos[0].Mechanism, infos[0].Iterations), "1 1 8192")
	deletion := &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "ann", Mechanism: 1}}}
	wantCode(t, alter(deletion), nil)
	wantCode(t, alter(deletion), kerr.ResourceNotFound)
}
