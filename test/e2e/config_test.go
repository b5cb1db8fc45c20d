package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func TestConfigShowsWhereEachValueComesFrom(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		const heading = "SETTING VALUE SOURCE\n"
		b := s.Start()
		b.CreateTopic("acme.eu.orders", 1)
		harness.WantEqual(t, "set on the cluster", b.RunConfig("set --cluster retention.ms=3d retention.bytes=-1"),
			heading+"log.retention.bytes -1 (no limit) cluster\nlog.retention.ms 259200000 (3d) cluster\n")
		b.RunConfig("set --prefix acme. dedupe.enable=true dedupe.retention=1h retention.bytes=1GiB")
		b.RunConfig("set --prefix acme.eu. dedupe.retention=24h segment.ms=1h")
		b.RunConfig("set --prefix . delay.enable=true")
		b.RunConfig("set --topic acme.eu.orders retention.bytes=2MiB retention.consumed.groups=a,b")

		shown := b.RunConfig("get --topic acme.eu.orders")
		harness.WantText(t, shown,
			"\nretention.bytes 2097152 (2 MiB) topic\n", "\nretention.consumed.groups a,b topic\n",
			"\ndedupe.retention 24h prefix acme.eu.\n", "\ndedupe.enable true prefix acme.\n",
			"\nretention.ms 259200000 (3d) cluster\n", "\ndelay.enable false default\n",
			"\nsegment.ms 3600000 (1h) prefix acme.eu. (no effect)\n")
		harness.WantEqual(t, "shows a key that is not set and has no effect", strings.Contains(shown, "preallocate"), false)
		harness.WantText(t, b.RunConfig("get --topic acme.eu.orders --all"), "\npreallocate false default (no effect)\n")
		harness.WantEqual(t, "a prefix without a policy", b.RunConfig("get --prefix acme.us. dedupe.retention --json"),
			`[{"key":"dedupe.retention","value":"1h","source":"prefix","prefix":"acme."}]`+"\n")
		harness.WantEqual(t, "a topic's key on the cluster", b.RunConfig("get --cluster retention.ms"), heading+"log.retention.ms 259200000 (3d) cluster\n")

		harness.WantEqual(t, "unset", b.RunConfig("unset --topic acme.eu.orders retention.bytes"), heading+"retention.bytes 1073741824 (1 GiB) prefix acme.\n")
		b.RunConfig("unset --prefix acme.eu. dedupe.retention segment.ms")
		harness.WantEqual(t, "prefixes", b.RunConfig("prefixes"), `PREFIX SETTING VALUE
. delay.enable true
acme. dedupe.enable true
acme. dedupe.retention 1h
acme. retention.bytes 1073741824 (1 GiB)
`)
		harness.WantText(t, b.RunConfig("prefixes --json"), `[{"prefix":".","values":{"delay.enable":"true"}},`)
		b.Stop()
	})
}

func TestConfigRefusesWrongUseAndBadValues(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	for line, want := range map[string]string{
		"get": "exactly one of",
		"set --prefix a --cluster retention.ms=1":     "exactly one of",
		"unset --topic a --prefix a retention.ms":     "exactly one of",
		"set --prefix= retention.ms=1":                "--prefix",
		"set --prefix acme.* retention.ms=1":          `"acme.*"`,
		"get --topic ../cluster":                      "--topic",
		"set --cluster retention.ms":                  "KEY=VALUE",
		"set --cluster retention.ms=1 retention.ms=2": "named twice",
		"set --cluster dedupe.id.header=\xff":         "not UTF-8",
	} {
		b.ConfigCommand(line).Fails(t, 2, want)
	}
	for line, want := range map[string]string{
		"get --topic absent": "use --prefix",
		"set --prefix a dedupe.enable=true dedupe.retention=90s": "at least 2m",
		"set --prefix a dedupe.retention=3600 --dry-run":         "with a unit",
		"unset --prefix a retension.ms":                          `unknown key "retension.ms"`,
	} {
		b.ConfigCommand(line).Fails(t, 1, want)
	}
	harness.WantEqual(t, "prefixes", b.RunConfig("prefixes --json"), "[]\n")
	harness.WantText(t, b.RunConfig("get --cluster"), "\nlog.retention.ms 604800000 (7d) default\n", "\ndedupe.retention 0 (for ever) default\n")
	b.Stop()
}

func TestADryRunTellsWhatTheChangeThenDeletes(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		b.Write("acme.a", "1", "2", "3")
		b.Write("acme.own", "1", "2")
		b.Write("other", "1", "2")
		b.RunConfig("set --topic acme.own retention.bytes=-1")

		type loss struct {
			Topic          string
			Records, Bytes int
		}
		var losses []loss
		harness.Must(t, json.Unmarshal([]byte(b.RunConfig("set --prefix acme. retention.bytes=1 --dry-run --json")), &losses))
		if len(losses) != 1 || losses[0].Topic != "acme.a" || losses[0].Records != 2 {
			t.Fatalf("the dry run tells %+v, want 2 records of acme.a", losses)
		}
		harness.WantText(t, b.RunConfig("set --cluster retention.bytes=1 --dry-run"), "\nacme.a 2 ", "\nother 1 ", "would delete 3 records")
		harness.WantText(t, b.RunConfig("set --cluster dedupe.enable=true --dry-run"), "no topic's retention")
		harness.WantText(t, b.RunConfig("get --topic acme.a"), "\nretention.bytes -1 (no limit) default\n", "\ndedupe.enable false default\n")

		const trimmed = `ebb_retention_trimmed_bytes_total{reason="size"}`
		b.RunConfig("set --prefix acme. retention.bytes=1")
		b.AwaitMetric(trimmed, 1)
		harness.WantEqual(t, "bytes trimmed", int(b.Metric(trimmed)), losses[0].Bytes)
		harness.WantEqual(t, "what is left", asLines(b.Read("acme.a", 1)), "3\n")

		harness.WantText(t, b.RunConfig("unset --topic acme.own retention.bytes --dry-run"), "\nacme.own 1 ", "would delete 1 record ")
		harness.WantText(t, b.RunConfig("get --topic acme.own"), "\nretention.bytes -1 (no limit) topic\n")
		b.Stop()
	})
}

// Tools copy back, as a topic's own, whatever Kafka's API calls the topic's own.
func TestKafkaClientsSeeAPrefixsValueAsInherited(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopic("acme.orders", 1)
	b.RunConfig("set --cluster retention.ms=2000")
	b.RunConfig("set --prefix acme. retention.ms=1000")

	request := kmsg.NewPtrDescribeConfigsRequest()
	request.IncludeSynonyms = true
	request.Resources = []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "acme.orders", ConfigNames: []string{"retention.ms"}},
	}
	response, err := request.RequestWith(harness.Context(t), b.Client())
	harness.Must(t, err)
	config := response.Resources[0].Configs[0]
	var described strings.Builder
	fmt.Fprintln(&described, *config.Value, config.Source)
	for _, synonym := range config.ConfigSynonyms {
		fmt.Fprintln(&described, synonym.Name, *synonym.Value, synonym.Source)
	}
	harness.WantEqual(t, "described", described.String(), `1000 DYNAMIC_DEFAULT_BROKER_CONFIG
retention.ms 1000 DYNAMIC_DEFAULT_BROKER_CONFIG
log.retention.ms 2000 DYNAMIC_DEFAULT_BROKER_CONFIG
log.retention.ms 604800000 DEFAULT_CONFIG
`)
	b.Stop()
}

func TestAPrefixsPolicyReachesAnotherBrokerWithNoRestart(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	first, second := s.Start(), s.Start()
	partition := partitionsLedBy("acme.orders", first, second)[1]
	producer := second.ManualPartitionClient()
	isDropped := func() bool {
		record := harness.RecordWithID("acme.orders", "same")
		record.Partition = partition
		harness.Must(t, producer.ProduceSync(harness.Context(t), record).FirstErr())
		return record.Offset == -1
	}
	for range 2 {
		harness.WantEqual(t, "dropped with dedupe off", isDropped(), false)
	}
	first.RunConfig("set --prefix acme. dedupe.enable=true")
	testenv.Eventually(t, "the second broker to drop a duplicate", isDropped)
	wantDropped(second, 1)
	first.RunConfig("unset --prefix acme. dedupe.enable")
	testenv.Eventually(t, "the second broker to keep a duplicate", func() bool { return !isDropped() })
}
