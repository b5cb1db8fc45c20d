package differential

import (
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
)

// hasUnknownValue holds for a rule or a filter with the value Unknown.
func hasUnknownValue(d difference) (found bool) {
	eachField(reflect.ValueOf(d.request), func(_ reflect.Value, name string, field reflect.Value) {
		found = found || slices.Contains([]string{"ResourceType", "ResourcePatternType", "Operation", "PermissionType"}, name) && field.IsZero()
	})
	return found
}

func isByTenant(d difference) bool { return d.scenario.history[len(d.scenario.history)-1].byTenant }

func accessDifferences() []knownDifference {
	return []knownDifference{
		{page: "An ACL that could never apply", reason: "One that denies would fail in silence.", shows: []excuse{
			{apis: apis{kmsg.CreateACLs}, field: "Results", kafka: success, ebb: "INVALID_REQUEST", when: entryIs(func(r rule) bool {
				return !strings.HasPrefix(r.Principal, "User:") || r.Principal == "User:" || r.Host == "localhost" || r.ResourceType > acl.TransactionalID
			})},
		}},
		{page: "The only quotas", reason: notBuilt, shows: []excuse{
			{apis: apis{kmsg.AlterClientQuotas}, field: "Entries", kafka: success, ebb: "INVALID_REQUEST",
				when: entryIs(func(op quotaOp) bool { return !strings.HasSuffix(op.Key, "_byte_rate") })},
		}},
		{page: "for both SCRAM mechanisms", reason: "With two requests, an old password would work in between.", shows: []excuse{
			{apis: apis{kmsg.AlterUserSCRAMCredentials}, field: "Results", kafka: "DUPLICATE_RESOURCE", ebb: success,
				when: requestIs(func(r *kmsg.AlterUserSCRAMCredentialsRequest) bool {
					return len(r.Upsertions) == 2 && r.Upsertions[0].Mechanism != r.Upsertions[1].Mechanism
				})},
		}},
		{page: "A SCRAM user's name", reason: "Release 1's commands and routes take no other.", shows: []excuse{
			{apis: apis{kmsg.AlterUserSCRAMCredentials}, field: "Results", kafka: success, ebb: "UNACCEPTABLE_CREDENTIAL",
				when: entryIs(func(u upsertion) bool { return strings.Contains(u.Name, " ") })},
		}},
		{page: "A refusal can list less", reason: "No client reads more than its code.", shows: []excuse{
			{apis: apis{kmsg.ListPartitionReassignments}, field: "Topics.Partitions", kafka: success, ebb: absent,
				when: func(d difference) bool { return d.kafkaAnswer.isRefusal() }},
			{apis: apis{kmsg.ListOffsets}, field: "Topics.Partitions", kafka: "TOPIC_AUTHORIZATION_FAILED", ebb: absent, when: isRepeat},
		}},
		{page: "An illegal name", reason: keptAnswer, shows: []excuse{
			{apis: apis{kmsg.Metadata}, field: "Topics", kafka: "TOPIC_AUTHORIZATION_FAILED", ebb: "INVALID_TOPIC_EXCEPTION", when: requestIs(createsTopics)},
		}},
		{page: "the id of a deleted topic", reason: "The session has never learnt its name.", shows: []excuse{
			{apis: apis{kmsg.Fetch}, field: "Topics.Partitions", kafka: "TOPIC_AUTHORIZATION_FAILED|UNKNOWN_TOPIC_OR_PARTITION|INCONSISTENT_TOPIC_ID", ebb: "UNKNOWN_TOPIC_ID",
				when: allOf(isByTenant, requestIs(func(r *kmsg.FetchRequest) bool { return r.SessionEpoch > 0 }))},
		}},
		{page: "while it subscribes to a topic that it may not describe", reason: "Its assignment would show that the topic exists.", unseen: "Tenants do not join groups as classic members."},
		{page: "An anonymous client is an admin", reason: keptWorking, unseen: "It is a super user in Kafka, and rules allow it everything in Ebb."},
	}
}
