package differential

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func groupDifferences() []knownDifference {
	const longest = 1024
	joins := func(group string) condition {
		return func(d difference) bool { return d.request.(*kmsg.JoinGroupRequest).Group == d.scenario.prefix+group }
	}
	return []knownDifference{
		{page: "An empty group waits 500 ms", reason: keptAnswer, unseen: needsTime},
		{page: "A session timeout must lie", reason: "There is no setting for it.", unseen: "Kafka has its defaults."},
		{page: "A group's name is", reason: "It is a key of the control plane, and PostgreSQL has no NUL in text.", shows: []excuse{
			{apis: apis{kmsg.JoinGroup}, kafka: success, ebb: "INVALID_GROUP_ID",
				when: requestIs(func(r *kmsg.JoinGroupRequest) bool {
					return len(r.Group) > longest || strings.Contains(r.Group, "\x00")
				})},
			{apis: apis{kmsg.FindCoordinator}, field: "|Coordinators", kafka: success, ebb: "INVALID_GROUP_ID", when: requestIs(func(r *kmsg.FindCoordinatorRequest) bool {
				return len(r.CoordinatorKey+strings.Join(r.CoordinatorKeys, "")) > longest
			})},
		}},
		{page: "A static member that returns with other topics", reason: "Otherwise nobody would read its new topics.", shows: []excuse{
			{apis: apis{kmsg.JoinGroup}, field: "Generation|SkipAssignment", kafka: "1|true", ebb: "2|false", when: joins("resubscribes")},
		}},
		{page: "creates no group", reason: kafkaBug, shows: []excuse{
			{apis: apis{kmsg.DescribeGroups}, field: "Groups", kafka: success, ebb: "GROUP_ID_NOT_FOUND", when: isNamed("refused")},
		}},
		{page: "may change to other assignors", reason: keptWorking, shows: []excuse{
			{apis: apis{kmsg.JoinGroup}, kafka: "INCONSISTENT_GROUP_PROTOCOL", ebb: success, when: joins("switches")},
		}},
		{page: "A member's commit to a group that does not exist", reason: "Classic clients join again after that code, and programs handle it.", shows: []excuse{
			{apis: apis{kmsg.OffsetCommit}, field: "Topics.Partitions", kafka: "GROUP_ID_NOT_FOUND", ebb: "ILLEGAL_GENERATION",
				when: requestIs(func(r *kmsg.OffsetCommitRequest) bool { return r.Version >= 9 && r.Generation >= 0 })},
			{apis: apis{kmsg.TxnOffsetCommit}, field: "Topics.Partitions", kafka: "GROUP_ID_NOT_FOUND", ebb: "ILLEGAL_GENERATION"},
		}},
		{page: "`uniform` picks other partitions", reason: "KIP-848 leaves the choice to the assignor.", unseen: "Groups of several members are sent `range`."},
		{page: "a regular expression at once", reason: "There is nothing to gain from a wait.", shows: []excuse{
			{apis: apis{kmsg.ConsumerGroupHeartbeat}, field: "Assignment.Topics", kafka: absent, ebb: success,
				when: requestIs(func(r *consumerHeartbeat) bool { return r.SubscribedTopicRegex != nil })},
		}},
		{page: "joins without topics", reason: kafkaBug, unseen: "What Kafka assigns then is arbitrary, so random members join with a topic."},
		{page: "may repeat its join", reason: "A lost response would otherwise stop the member for good.", shows: []excuse{
			{apis: apis{kmsg.ConsumerGroupHeartbeat}, kafka: "UNRELEASED_INSTANCE_ID", ebb: success, when: func(d difference) bool {
				return d.request.(*consumerHeartbeat).Group == d.scenario.prefix+"repeated"
			}},
		}},
		{page: "becomes classic again", reason: "A member's target may still be held by another.", shows: []excuse{
			{apis: apis{kmsg.DescribeGroups}, field: "Groups.Members.MemberAssignment", kafka: anyValue, ebb: anyValue, when: func(d difference) bool {
				return d.scenario.group(d.key(0)).converted && d.kafkaAnswer.child("Groups["+d.key(0)+"]").child("State").value != `"Stable"`
			}},
		}},
		{page: "takes no epoch of its own", reason: "A leave does not ask the control plane for the topics.", shows: []excuse{
			{apis: apis{kmsg.ConsumerGroupHeartbeat}, field: "MemberEpoch", kafka: anyValue, ebb: anyValue, diverges: true, when: oneEpochLess},
			{apis: apis{kmsg.JoinGroup}, field: "Generation", kafka: anyValue, ebb: anyValue, diverges: true, when: oneEpochLess},
			{apis: apis{kmsg.ConsumerGroupDescribe}, field: "Groups.Epoch|Groups.AssignmentEpoch|Groups.Members.MemberEpoch", kafka: anyValue, ebb: anyValue, diverges: true, when: oneEpochLess},
		}},
		{page: "a topic that was deleted since it joined", reason: "A sync does not ask the control plane for the topics.", shows: []excuse{
			{apis: apis{kmsg.SyncGroup}, field: "MemberAssignment", kafka: anyValue, ebb: anyValue, when: func(d difference) bool {
				return d.scenario.group(d.request.(*kmsg.SyncGroupRequest).Group).converted &&
					slices.ContainsFunc(slices.Collect(maps.Keys(d.scenario.deleted)), func(topic string) bool { return strings.Contains(d.ebb, topic) })
			}},
		}},
		{page: "repeats its member id", reason: "Kafka does so too in a classic group, and no client reads it.", shows: []excuse{
			{apis: apis{kmsg.JoinGroup}, field: "MemberID", kafka: `""`, ebb: anyValue, when: func(d difference) bool {
				req := d.request.(*kmsg.JoinGroupRequest)
				return d.scenario.group(req.Group).converted && d.kafkaAnswer.value != success && d.ebb == strconv.Quote(req.MemberID)
			}},
		}},
		{page: "Any broker answers `OffsetFetch`", reason: "Every acknowledged offset is in the control plane.", unseen: needsBrokers},
		{page: "The retention time in an `OffsetCommit`", reason: keptAnswer, unseen: needsTime},
		{page: "a leader epoch that the cluster has not reached", reason: "Java would ignore all metadata after offsets were copied from another cluster.", shows: []excuse{
			{apis: apis{kmsg.OffsetFetch}, field: "Groups.Topics.Partitions.LeaderEpoch", kafka: "7", ebb: "-1"},
		}},
	}
}

// oneEpochLess holds if Ebb is behind Kafka, after a topic changed between a leave and the next heartbeat.
func oneEpochLess(d difference) bool {
	kafka, _ := strconv.Atoi(d.kafka)
	ebb, _ := strconv.Atoi(d.ebb)
	return kafka == ebb+1 && slices.ContainsFunc(slices.Collect(maps.Values(d.scenario.groups)), func(g *groupState) bool { return g.changedAfterLeave })
}
