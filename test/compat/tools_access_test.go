package compat

import (
	"testing"

	"github.com/ebbstream/ebb/test/harness"
)

func TestCompatToolsManageACLsQuotasAndUsers(t *testing.T) {
	b := startToolBrokers(t, "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:ANONYMOUS")
	const shop = " --allow-principal User:shop"
	eachMechanism := func(output string) string { return inAnyOrder(only(`SCRAM-SHA[^,\s]+`)(output)) }
	b.run([]toolStep{
		{line: "acls --list"},
		{line: "acls --add --allow-principal User:ANONYMOUS --operation All --cluster", want: "(principal=User:ANONYMOUS, host=*, operation=ALL, permissionType=ALLOW)"},
		{line: "acls --add --producer --topic orders --transactional-id writer" + shop, compare: inAnyOrder, want: "operation=WRITE"},
		{line: "acls --add --consumer --topic shop. --group shop. --resource-pattern-type prefixed" + shop, compare: inAnyOrder, want: "patternType=PREFIXED"},
		{line: "acls --add --deny-principal User:* --deny-host 10.0.0.0/8 --operation Read --topic *", want: "permissionType=DENY"},
		{line: "acls --list", compare: inAnyOrder, want: "resourceType=TRANSACTIONAL_ID, name=writer"},
		{line: "acls --list --topic shop.cards --resource-pattern-type match", compare: inAnyOrder, want: "name=*"},
		{line: "acls --remove --force --operation Create --topic orders" + shop},
		{line: "acls --remove --force --group shop. --resource-pattern-type prefixed"},
		{line: "acls --list --principal User:shop", compare: inAnyOrder, want: "name=orders"},

		{line: "configs --alter --user shop --add-config producer_byte_rate=1048576,consumer_byte_rate=2097152", want: "Completed updating config for user shop."},
		{line: "configs --alter --user shop --client app --add-config producer_byte_rate=1024", want: "Completed updating config for client app."},
		{line: "configs --alter --client-defaults --add-config consumer_byte_rate=500000000", want: "Completed updating default config for clients"},
		{line: "configs --alter --user shop --delete-config consumer_byte_rate", want: "Completed updating config for user shop."},
		{line: "configs --describe --entity-type clients", want: "Quota configs for the default client-id are consumer_byte_rate=5.0E8"},
		{line: "configs --describe --user shop --client app", want: "producer_byte_rate=1024.0"},

		{line: "configs --alter --user shop --add-config SCRAM-SHA-256=[iterations=8192,password=first]", want: "Completed updating config for user shop."},
		{line: "configs --alter --user shop --add-config SCRAM-SHA-512=[password=second]", want: "Completed updating config for user shop."},
		{line: "configs --describe --entity-type users", compare: eachMechanism, want: "SCRAM-SHA-256=iterations=8192\nSCRAM-SHA-512=iterations=4096"},
		{line: "configs --alter --user shop --delete-config SCRAM-SHA-256", want: "Completed updating config for user shop."},
		{line: "configs --alter --user shop --delete-config SCRAM-SHA-256", exit: 1, refused: "ResourceNotFoundException"},
		{line: "configs --describe --user shop", want: "producer_byte_rate=1048576.0\nSCRAM credential configs for user-principal 'shop' are SCRAM-SHA-512"},
	}...)
}

// The rules are those of "Streams Security" in Kafka's documentation, and Kafka's tools make them.
func TestCompatStreamsRunsWithOnlyTheRightsThatItsDocsList(t *testing.T) {
	onlyInCompat(t)
	t.Parallel()
	b, model := harness.EmbeddedStack(t).Start("--listener=SASL://127.0.0.1:0?auth=sasl"), newClickModel()
	for _, topic := range []string{"users", "clicks", "counts"} {
		b.CreateTopic(topic, 3)
	}
	harness.Must(t, b.Client().ProduceSync(harness.Context(t), append(model.moves(200), model.clicks(500, 4)...)...).FirstErr())
	allow(b, "ANONYMOUS all --topic * --group * --cluster")
	const add = "acls --add --allow-principal User:team "
	for _, line := range []string{
		"configs --alter --user team --add-config SCRAM-SHA-256=[password=secret]",
		add + "--operation Read --topic users --topic clicks",
		add + "--operation Write --topic counts",
		add + "--operation All --resource-pattern-type prefixed --topic " + streamsGroup + " --group " + streamsGroup + " --transactional-id " + streamsGroup,
	} {
		startTool(t, b.Kafka, line, "").WantExit(0)
	}
	finishClickCounts(startClickCounts(t, b, []string{
		exactlyOnce, "bootstrap.servers=" + b.Listener("SASL"), "security.protocol=SASL_PLAINTEXT", "sasl.mechanism=SCRAM-SHA-256",
		`sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="team" password="secret";`,
	}), b, model)
	b.Stop() // a refusal would be a warning
}
