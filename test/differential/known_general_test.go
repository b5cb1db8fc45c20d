package differential

import (
	"regexp"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Reasons that several differences share.
const (
	notBuilt    = "Ebb does not have the feature."
	keptWorking = "Release 1 accepted such requests, and programs that send them must keep working."
	keptAnswer  = "Release 1 answered so, and programs may rely on it."
	kafkaBug    = "Kafka's answer is a bug."
)

// Why one node's answers to single requests can't show a difference.
const (
	needsBrokers = "It takes several brokers."
	needsTime    = "It is a matter of time."
	needsUsers   = "It takes several users."
)

func unsupportedFeatures() []knownDifference {
	unlisted := excuse{apis: apis{kmsg.ApiVersions}, field: "ApiKeys", kafka: success, ebb: absent, when: func(d difference) bool {
		key, _ := strconv.Atoi(d.key(0))
		_, listed := d.scenario.rig.ebb.versions[kmsg.Key(key)]
		return !listed
	}}
	return []knownDifference{
		{page: "| an empty `cleanup.policy` |", reason: "Release 1 would read it as delete.", shows: []excuse{
			{apis: apis{kmsg.CreateTopics}, field: "Topics", kafka: success, ebb: "INVALID_CONFIG", when: names("cleanup.policy=")},
		}},
		{page: "their APIs are not listed", reason: notBuilt, shows: []excuse{unlisted}},
		{page: "| feature levels", reason: notBuilt, shows: []excuse{
			{apis: apis{kmsg.ApiVersions}, field: "SupportedFeatures|FinalizedFeatures", kafka: success, ebb: absent},
			{apis: apis{kmsg.ApiVersions}, field: "FinalizedFeaturesEpoch", kafka: anyValue, ebb: "0"},
		}},
		{page: "| Kerberos |", reason: notBuilt, unseen: "Kafka is set up with the same mechanisms."},
		{page: "| message formats 0 and 1 |", reason: "A closed connection would not tell the client why.", shows: []excuse{
			{apis: apis{kmsg.Produce}, kafka: noResponse, ebb: success, when: versionBelow(3)},
			{apis: apis{kmsg.Produce}, field: "Closed", kafka: "true", ebb: "false", when: versionBelow(3)},
		}},
		{page: "| reading offsets from `__consumer_offsets` |", reason: "Offsets are rows of the control plane.", shows: []excuse{
			{apis: apis{kmsg.DescribeLogDirs}, field: "Dirs.Topics.Partitions.Size", kafka: anyValue, ebb: "0", when: keyIs(1, offsetsTopic)},
		}},
	}
}

var validSoftware = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

func requestDifferences() []knownDifference {
	byID := entryIs(func(t kmsg.MetadataRequestTopic) bool { return t.TopicID != [16]byte{} })
	unnamed := entryIs(func(t kmsg.MetadataRequestTopic) bool { return t.Topic == nil && t.TopicID == [16]byte{} })
	refusedWhole := func(d difference) bool { return byID(d) && d.request.GetVersion() < 12 || unnamed(d) }
	return []knownDifference{
		{page: "that Kafka 4 has dropped", reason: keptWorking, shows: []excuse{
			{apis: apis{kmsg.ApiVersions}, field: "ApiKeys.MinVersion", kafka: "1|2", ebb: "0", when: keyIs(0, "2", "8", "9", "19", "20", "23", "29", "30", "31", "32", "35")},
		}},
		{page: "before the version that brought them", reason: keptWorking, shows: []excuse{
			{apis: apis{kmsg.Produce}, field: "Topics.Partitions", kafka: "UNSUPPORTED_COMPRESSION_TYPE", ebb: success, diverges: true,
				when: allOf(versionBelow(7), batchIs(func(b batchSummary) bool { return b.Attributes&codecBits == zstdCodec }))},
			{apis: apis{kmsg.ListOffsets}, field: "Topics.Partitions", kafka: "UNSUPPORTED_VERSION", ebb: "NONE|UNKNOWN_TOPIC_OR_PARTITION|UNKNOWN_LEADER_EPOCH|FENCED_LEADER_EPOCH",
				when: func(d difference) bool {
					since := map[int64]int16{-3: 7, -4: 8, -5: 9, -6: 11}
					return entryIs(func(p kmsg.ListOffsetsRequestTopicPartition) bool {
						return d.key(1) == strconv.Itoa(int(p.Partition)) && d.request.GetVersion() < since[p.Timestamp]
					})(d)
				}},
			{apis: apis{kmsg.Metadata}, field: "Topics", kafka: "INVALID_REQUEST|absent", ebb: "NONE|UNKNOWN_TOPIC_ID|absent", when: allOf(versionBelow(12), byID)},
			{apis: apis{kmsg.Metadata}, field: "Brokers|ClusterID|ControllerID", kafka: "absent|null|-1", ebb: `NONE|"the-cluster"|1`, when: refusedWhole},
		}},
		{page: "any software name", reason: keptWorking, shows: []excuse{
			{apis: apis{kmsg.Produce}, field: "Topics.Partitions", kafka: "INVALID_RECORD", ebb: success, when: batchIs(func(b batchSummary) bool { return b.FirstOffset != 0 })},
			{apis: apis{kmsg.ListOffsets}, field: "Topics.Partitions", kafka: "FENCED_LEADER_EPOCH", ebb: success,
				when: entryIs(func(p kmsg.ListOffsetsRequestTopicPartition) bool { return p.CurrentLeaderEpoch < -1 })},
			{apis: apis{kmsg.OffsetForLeaderEpoch}, field: "Topics.Partitions", kafka: "FENCED_LEADER_EPOCH", ebb: success,
				when: entryIs(func(p kmsg.OffsetForLeaderEpochRequestTopicPartition) bool { return p.CurrentLeaderEpoch < -1 })},
			{apis: apis{kmsg.OffsetForLeaderEpoch}, field: "Topics.Partitions.LeaderEpoch|Topics.Partitions.EndOffset", kafka: anyValue, ebb: "-1",
				when: entryIs(func(p kmsg.OffsetForLeaderEpochRequestTopicPartition) bool { return p.LeaderEpoch < -1 })},
			{apis: apis{kmsg.ApiVersions}, kafka: "INVALID_REQUEST", ebb: success, when: requestIs(func(r *kmsg.ApiVersionsRequest) bool {
				return !validSoftware.MatchString(r.ClientSoftwareName) || !validSoftware.MatchString(r.ClientSoftwareVersion)
			})},
			{apis: apis{kmsg.SyncGroup}, kafka: "INCONSISTENT_GROUP_PROTOCOL", ebb: "NONE|UNKNOWN_MEMBER_ID|FENCED_INSTANCE_ID|ILLEGAL_GENERATION|REBALANCE_IN_PROGRESS|INVALID_GROUP_ID",
				when: requestIs(func(r *kmsg.SyncGroupRequest) bool {
					return r.Version >= 5 && (r.ProtocolType == nil || r.Protocol == nil || *r.Protocol == "")
				})},
			{apis: apis{kmsg.InitProducerID}, kafka: "INVALID_REQUEST", ebb: success, when: requestIs(func(r *kmsg.InitProducerIDRequest) bool {
				return r.TransactionalID != nil && *r.TransactionalID == ""
			})},
		}},
		{page: "answers for both names and ids", reason: kafkaBug, shows: []excuse{
			{apis: apis{kmsg.Metadata}, field: "Topics", kafka: absent, ebb: "NONE|UNKNOWN_TOPIC_OR_PARTITION|INVALID_TOPIC_EXCEPTION|TOPIC_AUTHORIZATION_FAILED", diverges: true,
				when: allOf(byID, entryIs(func(t kmsg.MetadataRequestTopic) bool { return t.TopicID == [16]byte{} }))},
		}},
		{page: "`UNKNOWN_SERVER_ERROR`", reason: kafkaBug, shows: []excuse{
			{apis: apis{kmsg.Metadata}, field: "|Topics", kafka: "UNKNOWN_SERVER_ERROR|INVALID_REQUEST", ebb: "NONE|INVALID_TOPIC_EXCEPTION", when: unnamed},
			{apis: apis{kmsg.Fetch}, field: "|Topics.Partitions", kafka: "UNKNOWN_SERVER_ERROR", ebb: success, when: requestIs(func(r *kmsg.FetchRequest) bool { return r.MaxBytes < 0 })},
			{apis: apis{kmsg.Fetch}, field: "Topics.Partitions", kafka: "UNKNOWN_SERVER_ERROR", ebb: success,
				when: entryIs(func(p kmsg.FetchRequestTopicPartition) bool { return p.PartitionMaxBytes < 0 })},
			{apis: apis{kmsg.Produce}, field: "Topics.Partitions", kafka: "UNKNOWN_SERVER_ERROR", ebb: "UNSUPPORTED_COMPRESSION_TYPE|INVALID_RECORD",
				when: batchIs(func(b batchSummary) bool { return b.Attributes&codecBits != 0 })},
			{apis: apis{kmsg.CreateACLs}, field: "Results", kafka: "UNKNOWN_SERVER_ERROR", ebb: "INVALID_REQUEST"},
			{apis: apis{kmsg.CreateACLs, kmsg.DescribeACLs, kmsg.DeleteACLs}, kafka: noResponse, ebb: "NONE|INVALID_REQUEST", when: hasUnknownValue},
			{apis: apis{kmsg.IncrementalAlterConfigs}, field: "Resources", kafka: "UNKNOWN_SERVER_ERROR", ebb: "INVALID_REQUEST",
				when: entryIs(func(c kmsg.IncrementalAlterConfigsRequestResourceConfig) bool { return c.Op > opSubtract })},
		}},
		{page: "is answered once", reason: "A short request could otherwise ask for a response of any size.", shows: []excuse{
			{apis: apis{kmsg.DescribeConfigs, kmsg.DescribeGroups, kmsg.ConsumerGroupDescribe, kmsg.OffsetFetch, kmsg.DescribeTransactions, kmsg.AddPartitionsToTxn},
				field: "Resources|Groups|Topics.Partitions|Groups.Topics.Partitions|TransactionStates", kafka: success, ebb: absent, when: isRepeat},
		}},
		{page: "An unknown user", reason: "Failing earlier would tell a stranger which users exist.", shows: []excuse{
			{apis: apis{kmsg.SASLAuthenticate}, kafka: "SASL_AUTHENTICATION_FAILED|no answer", ebb: success, when: requestIs(func(r *kmsg.SASLAuthenticateRequest) bool {
				return string(r.SASLAuthBytes) == unknownUser
			})},
		}},
	}
}
