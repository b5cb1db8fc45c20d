package e2e

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// withOneSpace takes the alignment out of a table.
func withOneSpace(table string) string { return strings.Join(strings.Fields(table), " ") }

func TestTwoTeamsShareAClusterAndSeeOnlyTheirOwn(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	b, other := s.StartSecured(), s.Start()
	for _, team := range []string{"shop", "bank"} {
		b.AddUser(team, "restricted")
		cli(other, "acl allow "+team+" all --topic-prefix "+team+". --group-prefix "+team+".").Succeeds(t)
	}
	other.Stop()
	as := func(team, line string) harness.Command { return b.EbbAs(team, strings.Fields(line)...) }
	for _, team := range []string{"shop", "bank"} {
		as(team, "topic create "+team+".orders --set retention.consumed.enable=true").Succeeds(t)
		as(team, "produce "+team+".orders").WithInput(team + "\n").Succeeds(t)
	}
	harness.WantEqual(t, "its records", as("shop", "consume shop.orders -g shop.readers").Succeeds(t), "shop\n")
	for _, line := range []string{"topic list", "topic describe shop.orders", "group list", "group describe shop.readers"} {
		if shown := as("shop", line).Succeeds(t); strings.Contains(shown, "bank") {
			t.Errorf("%s shows %s", line, shown)
		}
	}
	harness.WantEqual(t, "the other's groups", as("bank", "group list --json").Succeeds(t), "[]\n")
	for _, line := range []string{
		"consume bank.orders", "consume bank.missing", "consume shop.orders -g bank.readers", "produce bank.orders", "topic create bank.new",
		"topic delete bank.orders", "topic describe bank.orders", "topic alter bank.orders --set retention.ms=1",
		"group reset shop.readers --topic bank.orders --to end", "group describe bank.readers", "transaction abort bank.writer",
	} {
		as("shop", line).WithInput("1\n").Fails(t, 1, "acl list")
	}
	harness.WantEqual(t, "the other's records", as("bank", "consume bank.orders").Succeeds(t), "bank\n")
	b.StopAndWantNoSecret()
}

func TestARuleReachesAnOpenConnectionToAnotherBroker(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	b, other := s.Start(), s.Start()
	b.CreateTopic("orders", 1)
	open := b.Client(kgo.DefaultProduceTopic("orders"))
	produces := func() bool { return open.ProduceSync(harness.Context(t), kgo.StringRecord("1")).FirstErr() == nil }
	harness.WantEqual(t, "it produces", produces(), true)

	_, note := cli(other, "acl allow shop read --topic orders").Run(t, 0)
	harness.WantText(t, note, "first rules", "ANONYMOUS")
	testenv.Eventually(t, "the anonymous client to be refused", func() bool { return !produces() })
	_, note = cli(other, "acl delete shop").Run(t, 0)
	harness.WantText(t, note, "an admin again")
	testenv.Eventually(t, "it to produce again", produces)
}

func TestRulesAndQuotasOnTheCommandLine(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	run := func(line string) string { return withOneSpace(cli(b, line).Succeeds(t)) }
	const header, read, write = "PERMISSION USER OPERATION RESOURCE PATTERN NAME HOST ", "allow shop read topic prefixed shop. *", "allow shop write topic prefixed shop. *"
	const group, denial = "allow shop read group literal g *", "deny * all topic literal shop.cards 10.0.0.0/8"
	harness.WantEqual(t, "allow", run("acl allow User:shop read,write --topic-prefix shop. --group g"), header+read+" "+write+" "+group)
	harness.WantEqual(t, "again", run("acl allow shop read --group g --json"), "[]")
	run("acl deny * all --topic shop.cards --host 10.0.0.0/8")
	harness.WantEqual(t, "for a topic", run("acl list --topic shop.cards"), header+read+" "+write+" "+denial)
	harness.WantEqual(t, "for a user", run("acl list bank"), header+denial)
	harness.WantEqual(t, "a dry run", run("acl delete shop read --dry-run"), header+read+" "+group)
	harness.WantEqual(t, "delete", run("acl delete shop read --topic-prefix shop."), header+read)
	harness.WantEqual(t, "the rest", run("acl list shop"), header+write+" "+denial+" "+group)
	cli(b, "acl delete shop --topic shop.").Fails(t, 1, "no rule is written so")

	for line, cause := range map[string]string{
		"acl allow shop raed --topic t":               "the nearest is read",
		"acl allow shop read":                         "name the resources",
		"acl deny shop read --topic shop.*":           "--topic-prefix without the *",
		"acl deny shop read --topic t --host a.b":     "not an IP address",
		"acl allow shop write --group g":              "a group has none of these operations",
		"acl allow shop read,write --group g":         "the operation write",
		"acl delete shop --topic=":                    "--topic is empty",
		"acl deny shop read --topic *.cards":          "--topic-prefix without the *",
		"acl deny shop read --topic-prefix shop/":     "topic name",
		"acl deny shop-* read --topic t":              "is not a user",
		"quota set --user * --fetch=1":                "--default-user",
		"quota set --produce 1MiB":                    "say whom",
		"quota set --user shop":                       "give --produce",
		"quota set --user a --default-user --fetch=1": "can't be used together",
		"quota set --user shop --fetch fast":          "for example --fetch=10MiB",
	} {
		cli(b, line).Fails(t, 2, cause)
	}

	for user, advice := range map[string]string{"anonymous": "in capitals", "ann,bob": "one user's name", "CN=shop,O=acme": "common name alone"} {
		_, note := cli(b, "acl deny "+user+" read --topic t").Run(t, 0)
		harness.WantText(t, note, advice)
	}

	run("quota set --default-client-id --fetch 5MiB/s")
	run("quota set --user shop --produce 1MiB --fetch 2MiB")
	run("quota set --user User:shop --fetch none")
	harness.WantEqual(t, "quotas", run("quota list"), "USER CLIENT ID PRODUCE FETCH shop - 1 MiB/s - - (default) - 5 MiB/s")
	run("quota delete --user shop")
	harness.WantEqual(t, "after a delete", run("quota list --json"), `[{"default_client_id":true,"consumer_byte_rate":5242880}]`)
	cli(b, "quota delete --user shop").Fails(t, 1, "no such quota")
	b.Stop()
}
