package differential

import (
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func topicDifferences() []knownDifference {
	const (
		noLeaders  = "No broker holds a partition."
		noReplicas = "The object store replicates, and tools that are written for Kafka must work all the same."
	)
	repeatsABroker := func(ids []int32) bool { return len(ids) > 1 && ids[0] == ids[1] }
	return []knownDifference{
		{page: "Any broker serves any partition", reason: noLeaders, unseen: needsBrokers},
		{page: "An old leader does not refuse", reason: noLeaders, unseen: needsBrokers},
		{page: "names itself as the controller", reason: "Any broker takes admin requests.", unseen: needsBrokers},
		{page: "A replication factor is stored", reason: noReplicas, shows: []excuse{
			{apis: apis{kmsg.CreateTopics}, field: "Topics", kafka: "INVALID_REPLICATION_FACTOR", ebb: success, when: entryIs(func(t newTopic) bool { return t.ReplicationFactor > 1 })},
		}},
		{page: "only the number of replicas is kept", reason: noReplicas, shows: []excuse{
			{apis: apis{kmsg.CreateTopics}, field: "Topics", kafka: "INVALID_REPLICA_ASSIGNMENT", ebb: success, when: entryIs(func(a newAssignment) bool { return repeatsABroker(a.Replicas) })},
			{apis: apis{kmsg.CreatePartitions}, field: "Topics", kafka: "INVALID_REPLICA_ASSIGNMENT", ebb: success, diverges: true,
				when: entryIs(func(g growth) bool { return g.Assignment != nil && len(g.Assignment) == 0 })},
			{apis: apis{kmsg.AlterPartitionAssignments}, field: "Topics.Partitions", kafka: "INVALID_REPLICA_ASSIGNMENT", ebb: "NONE|INVALID_REPLICATION_FACTOR",
				when: entryIs(func(p kmsg.AlterPartitionAssignmentsRequestTopicPartition) bool {
					return repeatsABroker(p.Replicas) || len(p.Replicas) > 0 && p.Replicas[0] != nodeID
				})},
		}},
		{page: "`/object-store`", reason: "There is no disk.", shows: []excuse{
			{apis: apis{kmsg.DescribeLogDirs}, field: "Dirs.Dir", kafka: anyValue, ebb: `"/object-store"`},
			{apis: apis{kmsg.DescribeLogDirs}, field: "Dirs.TotalBytes|Dirs.UsableBytes", kafka: anyValue, ebb: "-1"},
		}},
		{page: "created on first use is in the answer", reason: keptAnswer, shows: []excuse{
			{apis: apis{kmsg.Metadata}, field: "Topics", kafka: "UNKNOWN_TOPIC_OR_PARTITION", ebb: success, when: requestIs(createsTopics)},
		}},
		{page: "on first use only if an ACL allows that", reason: "In release 1, creating topics was for admins.", unseen: needsUsers},
		{page: "`a.b` and `a_b`", reason: keptWorking, shows: []excuse{
			{apis: apis{kmsg.CreateTopics}, field: "Topics", kafka: "INVALID_TOPIC_EXCEPTION", ebb: success, when: isNamed("a_b")},
			{apis: apis{kmsg.CreateTopics}, field: "Topics", kafka: "INVALID_REQUEST", ebb: success, when: keyIs(0, "__cluster_metadata")},
		}},
		{page: "up to 100,000 partitions", reason: keptWorking, shows: []excuse{
			{apis: apis{kmsg.CreateTopics}, field: "Topics", kafka: "POLICY_VIOLATION", ebb: "NONE|INVALID_PARTITIONS", when: entryIs(func(t newTopic) bool { return t.NumPartitions > 10_000 })},
			{apis: apis{kmsg.CreatePartitions}, field: "Topics", kafka: "POLICY_VIOLATION", ebb: "INVALID_PARTITIONS", when: entryIs(func(g growth) bool { return g.Count > 100_000 })},
		}},
		{page: "has 50 empty partitions", reason: "Offsets are rows of the control plane.", shows: []excuse{
			{apis: apis{kmsg.OffsetFetch}, field: "Groups.Topics.Partitions", kafka: success, ebb: absent, when: keyIs(1, offsetsTopic)},
		}},
		{page: "A request that names it always finds it", reason: "It has no rows that could be created.", unseen: "Kafka has created it before the first request."},
		{page: "where Kafka refuses only the first two", reason: "It has no rows that could be changed.", shows: []excuse{
			{apis: apis{kmsg.CreatePartitions, kmsg.AlterPartitionAssignments}, field: "Topics|Topics.Partitions", kafka: success, ebb: "INVALID_TOPIC_EXCEPTION", when: keyIs(0, offsetsTopic)},
			{apis: apis{kmsg.AddPartitionsToTxn}, field: "Topics.Partitions", kafka: "TOPIC_AUTHORIZATION_FAILED", ebb: "INVALID_TOPIC_EXCEPTION", when: keyIs(0, offsetsTopic)},
		}},
		{page: "that was created with release 1", reason: "What users stored must stay readable.", unseen: "It takes release 1."},
	}
}

// ebbSettings are those that Kafka never had, and droppedSettings those that it had until version 4.
func ebbSettings() []string {
	return []string{
		"dedupe.enable", "dedupe.id.header", "dedupe.require.id", "dedupe.retention", "delay.enable",
		"retention.consumed.enable", "retention.consumed.groups", "retention.consumed.keep.bytes", "retention.erase.ms", "retention.undo.ms",
	}
}

func droppedSettings() []string {
	return []string{
		"message.downconversion.enable", "message.format.version", "message.timestamp.difference.max.ms",
		"log.message.downconversion.enable", "log.message.format.version", "log.message.timestamp.difference.max.ms",
	}
}

func settingDifferences() []knownDifference {
	var (
		describes  = apis{kmsg.CreateTopics, kmsg.DescribeConfigs}
		describe   = apis{kmsg.DescribeConfigs}
		alter      = apis{kmsg.IncrementalAlterConfigs}
		extra      = slices.Concat(ebbSettings(), droppedSettings())
		ofABroker  = keyIs(0, "BROKER", "BROKER 1")
		notDynamic = []string{"transaction.max.timeout.ms", "auto.create.topics.enable", "num.partitions", "default.replication.factor", "log.retention.hours"}
		// Kafka has no default for these, but takes the value of another key.
		derived = []string{
			"retention.ms", "log.retention.ms", "flush.ms", "log.flush.interval.ms", "segment.ms", "log.roll.ms", "segment.jitter.ms", "log.roll.jitter.ms",
		}
		topicOnly = []string{
			"leader.replication.throttled.replicas", "follower.replication.throttled.replicas", "errors.deadletterqueue.group.enable",
			"remote.log.copy.disable", "remote.log.delete.on.disable", "remote.storage.enable",
		}
	)
	return []knownDifference{
		{page: "are stored and have no effect", reason: keptWorking, shows: []excuse{
			{apis: apis{kmsg.CreateTopics}, field: "Topics", kafka: "INVALID_CONFIG", ebb: success, when: names(
				"compression.gzip.level=0", "segment.bytes=14", "segment.bytes=1048575", "remote.storage.enable=true",
				"follower.replication.throttled.replicas=x", "follower.replication.throttled.replicas=0", "leader.replication.throttled.replicas=*,0:1")},
		}},
		{page: "Ebb's own settings", reason: keptWorking, shows: []excuse{
			{apis: describes, field: "Topics.Configs|Resources.Configs", kafka: absent, ebb: success, when: keyIs(1, extra...)},
			{apis: apis{kmsg.CreateTopics}, field: "Topics", kafka: "INVALID_CONFIG", ebb: success, when: names(extra...)},
		}},
		{page: "No timestamp is refused", reason: keptWorking, shows: []excuse{
			{apis: apis{kmsg.Produce}, field: "Topics.Partitions", kafka: "INVALID_TIMESTAMP", ebb: success, when: func(d difference) bool {
				return isNamed("recent")(d) || batchIs(func(b batchSummary) bool { return b.MaxTimestamp > time.Now().Add(time.Hour).UnixMilli() })(d)
			}},
			{apis: describes, field: "Topics.Configs.Value|Resources.Configs.Value|Resources.Configs.ConfigSynonyms.Value", kafka: `"3600000"`, ebb: `"9223372036854775807"`,
				when: keyIs(1, "message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms")},
		}},
		{page: "A retention limit below -1", reason: "A release 1 broker would take it for a limit, and delete records.", shows: []excuse{
			{apis: apis{kmsg.CreateTopics}, field: "Topics", kafka: success, ebb: "INVALID_CONFIG", when: names("retention.bytes=-2")},
			{apis: alter, field: "Resources", kafka: success, ebb: "INVALID_REQUEST", when: allOf(ofABroker, names("log.retention.ms=-2"))},
		}},
		{page: "unsetting a key that does not exist", reason: "`ebb topic alter` must keep failing on a misspelt key.", shows: []excuse{
			{apis: alter, field: "Resources", kafka: "NONE|UNKNOWN_TOPIC_OR_PARTITION", ebb: "INVALID_CONFIG", diverges: true,
				when: entryIs(func(c kmsg.IncrementalAlterConfigsRequestResourceConfig) bool {
					return c.Op == opDelete && c.Name == "unknown"
				})},
		}},
		{page: "without the spaces around it", reason: keptAnswer, shows: []excuse{
			{apis: apis{kmsg.CreateTopics}, field: "Topics.Configs.Value", kafka: anyValue, ebb: anyValue, when: func(d difference) bool {
				return strings.ReplaceAll(d.kafka, " ", "") == d.ebb
			}},
		}},
		{page: "A broker has only the settings", reason: "The others are of parts that Ebb does not have.", shows: []excuse{
			{apis: describe, field: "Resources.Configs", kafka: success, ebb: absent, when: keyIs(0, "BROKER 1")},
			{apis: alter, field: "Resources", kafka: success, ebb: "INVALID_REQUEST", when: allOf(ofABroker, names("num.io.threads", "unknown"))},
			{apis: describe, field: "Resources", kafka: success, ebb: "INVALID_REQUEST", when: keyIs(0, "BROKER_LOGGER 1", "GROUP_CONFIG g")},
		}},
		{page: "Brokers share their settings", reason: "A broker keeps nothing, so the cluster's settings are the only place.", shows: []excuse{
			{apis: describe, field: "Resources.Configs.Source|Resources.Configs.ConfigSynonyms.Source", kafka: "DYNAMIC_BROKER_CONFIG", ebb: "DYNAMIC_DEFAULT_BROKER_CONFIG"},
			{apis: describe, field: "Resources.Configs.ReadOnly", kafka: "true", ebb: "false", when: keyIs(1, notDynamic...)},
			{apis: alter, field: "Resources", kafka: "INVALID_REQUEST", ebb: success, when: allOf(ofABroker, names(append(notDynamic, "retention.ms")...))},
		}},
		{page: "Defaults are always described", reason: keptAnswer, shows: []excuse{
			{apis: describe, field: "Resources.Configs", kafka: absent, ebb: success, when: keyIs(0, "BROKER")},
			{apis: describe, field: "Resources.Configs", kafka: absent, ebb: success,
				when: keyIs(1, "leader.replication.throttled.rate", "follower.replication.throttled.rate", "replica.alter.log.dirs.io.max.bytes.per.second")},
			{apis: describe, field: "Resources.Configs.ConfigSynonyms", kafka: absent, ebb: success, when: func(d difference) bool {
				return d.key(0) == "BROKER" || keyIs(1, slices.Concat(derived, topicOnly)...)(d)
			}},
			{apis: describe, field: "Resources.Configs.ConfigSynonyms.Name|Resources.Configs.ConfigSynonyms.Value", kafka: `"log.retention.hours"|"168"`, ebb: `"log.retention.ms"|"604800000"`},
			{apis: describe, field: "Resources.Configs.Value", kafka: "null", ebb: anyValue, when: allOf(ofABroker, keyIs(1, derived...))},
		}},
		{page: "inherits from a name prefix", reason: "Kafka has no prefixes.", unseen: "Kafka has no prefixes."},
	}
}
