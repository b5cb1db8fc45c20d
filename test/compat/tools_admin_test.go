package compat

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/ebbstream/ebb/test/harness"
)

func TestCompatToolsManageTopics(t *testing.T) {
	b := startToolBrokers(t)
	const create = "topics --create --topic orders --partitions 2 --replication-factor 1 --config retention.ms=3600000"
	reassignment := toolFile(t, `{"version":1,"partitions":[{"topic":"orders","partition":0,"replicas":[1]}]}`)
	b.run([]toolStep{
		{line: create, want: "Created topic orders."},
		{line: create, exit: 1, refused: "TopicExistsException"},
		{line: create + " --if-not-exists"},
		{line: "topics --create --topic audit --replica-assignment 1,1,1", want: "Created topic audit."},
		{line: "topics --create --topic a:b", exit: 1, refused: "InvalidTopicException"},
		{line: "topics --list", want: "audit\norders"},
		{line: "topics --alter --topic orders --partitions 3"},
		{line: "topics --alter --topic orders --partitions 2", exit: 1, refused: "InvalidPartitionsException"},
		{line: "topics --describe", want: "Topic: orders PartitionCount: 3 ReplicationFactor: 1 Configs: retention.ms=3600000"},
		{line: "topics --describe --topic missing", exit: 1, refused: "does not exist"},
		{line: "topics --describe --topic ord.* --topics-with-overrides", want: "Configs: retention.ms=3600000"},
		{line: "topics --describe --under-replicated-partitions --unavailable-partitions --under-min-isr-partitions"},
		{line: "topics --describe --topic audit --at-min-isr-partitions", want: "Topic: audit Partition: 2 Leader: 1 Replicas: 1 Isr: 1"},

		{
			line:    "reassign-partitions --execute --throttle 1000000 --reassignment-json-file " + reassignment,
			compare: without(`"log_dirs":[^}]+`), want: "Successfully started partition reassignment for orders-0",
		},
		{line: "reassign-partitions --verify --reassignment-json-file " + reassignment, want: "Reassignment of partition orders-0 is completed"},

		{line: "topics --delete --topic aud.*"},
		{line: "topics --delete --topic audit", exit: 1, refused: "does not exist"},
		{line: "topics --delete --topic audit --if-exists"},
		{line: "topics --list", want: "orders"},
	}...)
}

func TestCompatToolsManageSettingsAndDescribeTheCluster(t *testing.T) {
	b := startToolBrokers(t)
	// Each broker has settings that the other lacks.
	common := only(`(?m)^(cleanup\.policy|max\.message\.bytes|message\.max\.bytes|node\.id|num\.partitions|(log\.)?retention\.(ms|bytes))=\S+`)
	b.run([]toolStep{
		{line: "topics --create --topic orders", want: "Created topic orders."},
		{
			line: "configs --alter --entity-type topics --entity-name orders --add-config retention.bytes=1000000,segment.bytes=2000000,cleanup.policy=[delete]",
			want: "Completed updating config for topic orders.",
		},
		{line: "configs --alter --topic orders --delete-config segment.bytes", want: "Completed updating config for topic orders."},
		{line: "configs --alter --topic orders --add-config retention.ms=soon", exit: 1, refused: "InvalidConfigurationException"},
		{line: "configs --alter --topic orders --add-config unknown=1", exit: 1, refused: "InvalidConfigurationException"},
		{line: "configs --alter --topic missing --add-config retention.ms=1", exit: 1, refused: "UnknownTopicOrPartitionException"},
		{line: "configs --describe --entity-type topics", want: "retention.bytes=1000000 sensitive=false synonyms={DYNAMIC_TOPIC_CONFIG:retention.bytes=1000000"},

		{line: "configs --alter --entity-type brokers --entity-default --add-config log.retention.ms=7200000", want: "Completed updating default config"},
		{line: "configs --describe --entity-type brokers", want: "Default configs for brokers in the cluster are:\nlog.retention.ms=7200000"},
		{line: "configs --alter --broker 1 --add-config message.max.bytes=2000000", want: "Completed updating config for broker 1."},
		{line: "configs --describe --topic orders --all", compare: common, want: "max.message.bytes=2000000\nretention.bytes=1000000\nretention.ms=7200000"},
		{line: "configs --describe --broker 1 --all", compare: common, want: "message.max.bytes=2000000\nnode.id=1"},
		{line: "configs --alter --broker 1 --delete-config message.max.bytes", want: "Completed updating config for broker 1."},
		{line: "configs --alter --broker-defaults --delete-config log.retention.ms", want: "Completed updating default config"},
		{line: "configs --describe --broker-defaults", want: "Default configs for brokers in the cluster are:"},

		{line: "cluster cluster-id", compare: only(`Cluster ID: \b`), want: "Cluster ID:"},
		{line: "broker-api-versions", compare: only(`\(id: .*|\b(Produce|Fetch|Metadata)\(\d\).*`), want: "Fetch(1): 4 to 18 [usable: 18]"},
	}...)
	// Ebb has few of Kafka's features.
	startTool(t, b.ebb.Kafka, "features describe", "").WantExit(0)
}

func TestCompatToolsSayWhatEbbLacks(t *testing.T) {
	onlyInCompat(t)
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopic("orders", 1)
	for _, step := range []toolStep{
		{line: "configs --alter --client app --add-config request_percentage=50", exit: 1, refused: "not a quota that Ebb has"},
		{line: "configs --alter --group readers --add-config consumer.session.timeout.ms=50000", exit: 1, refused: "only topics and brokers have settings"},
		{line: "leader-election --election-type preferred --all-topic-partitions", exit: 1, refused: "does not support ELECT_LEADERS"},
		{line: "transactions abort --topic orders --partition 0 --producer-id 1 --producer-epoch 0 --coordinator-epoch 0", exit: 1, refused: "WRITE_TXN_MARKERS"},
		{line: "share-groups --describe --group queue", refused: "does not support SHARE_GROUP_DESCRIBE"}, // which exits with 0 after any error
	} {
		t.Run(step.line, func(t *testing.T) { step.result(startTool(t, b.Kafka, step.line, "")) })
	}
}

// Tools ask each broker for its own settings, logs and groups, and put the answers together.
func TestCompatToolsSeeAClusterOfThreeWhole(t *testing.T) {
	onlyInCompat(t)
	t.Parallel()
	s := harness.SharedStack(t)
	b := s.Start("--broker-id=1")
	s.Start("--broker-id=2")
	s.Start("--broker-id=3")
	run := func(line string) string { return toolStep{}.result(startTool(t, b.Kafka, line, "")) }
	wantCount := func(line, part string, want int) {
		t.Helper()
		output := run(line)
		harness.WantEqual(t, part+" in:\n"+output, strings.Count(output, part), want)
	}

	run("topics --create --topic orders --partitions 12 --replication-factor 3 --config min.insync.replicas=2")
	const groups = 12
	for i := range groups {
		harness.CommitOffset(b, fmt.Sprint("readers-", i), "orders", kadm.Offset{LeaderEpoch: -1})
	}
	harness.WantEqual(t, "unhealthy partitions", run("topics --describe --under-replicated-partitions --unavailable-partitions --under-min-isr-partitions"), "")
	wantCount("configs --describe --entity-type brokers --all", "\nnode.id=", 3)
	wantCount("log-dirs --describe", `"partition":"orders-`, 12)
	wantCount("get-offsets", "__consumer_offsets:", 50)
	wantCount("consumer-groups --describe --all-groups", " orders 0 0 0 0 ", groups)
}
