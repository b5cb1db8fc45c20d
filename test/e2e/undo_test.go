package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func TestADeletedTopicComesBackUnderAnotherNameByteForByte(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start("--merge-delay=1ms")
		run := func(line string) string { return cli(b, line).Succeeds(t) }
		produce := func(topic, flags, lines string) { cli(b, "produce "+topic+" "+flags).WithInput(lines).Succeeds(t) }
		run("jobs pause merger")
		run("topic create orders --partitions 2 --set retention.undo.ms=1h --set dedupe.enable=true --set delay.enable=true")
		for i := range 6 {
			produce("orders", fmt.Sprintf("--partition %d --header x-dedupe-id=%d", i%2, i), fmt.Sprintf("record\xff %d\n", i))
		}
		produce("orders", "--header x-delay=3600000", "later\n")
		harness.CommitOffset(b, "billing", "orders", kadm.Offset{At: 2, LeaderEpoch: -1})
		state := func(topic string) string {
			var text strings.Builder
			for _, line := range []string{"consume %s --json --partition 0", "consume %s --json --partition 1", "config get --topic %s", "topic describe %s --json"} {
				text.WriteString(run(fmt.Sprintf(line, topic)))
			}
			return strings.ReplaceAll(text.String()+run("group describe billing --json"), topic, "TOPIC")
		}
		before := withoutSizes(state("orders"))

		b.DeleteTopic("orders")
		b.CreateTopic("orders", 1)
		b.Write("orders", "new")
		run("jobs resume merger")
		b.AwaitMetric(mergedBytes, 1)
		harness.WantText(t, withOneSpace(run("undo list")), "topic orders 1 2 6 ")
		harness.WantText(t, run("status"), "can be brought back")
		cli(b, "undo topic orders").Fails(t, 1, "already exists", "--as NAME")
		harness.WantText(t, run("undo topic orders --as old --dry-run"), "would bring back the topic old, with 6 records")
		harness.WantText(t, run("undo topic orders --as old"), "Brought back the topic old, with 6 records")

		produce("old", "--header x-dedupe-id=3", "a duplicate\n")
		harness.WantEqual(t, "the old topic", withoutSizes(state("old")), before)
		harness.WantText(t, run("delayed show old 1"), "later")
		harness.WantEqual(t, "the new one", run("consume orders"), "new\n")
		cli(b, "undo topic orders").Fails(t, 1, "nothing to undo", "undo list")
		run("check --deep")

		run("config set --topic old retention.undo.ms=0")
		b.DeleteTopic("old")
		harness.WantText(t, run("explain old"), "stays for an undo")
		harness.WantText(t, withOneSpace(run("undo list old")), "topic old 1 2 6 ")
		cli(b, "config set --cluster retention.undo.ms=31d").Fails(t, 1, "2592000000")
		b.Stop()
	})
}

var sizesInJSON = regexp.MustCompile(`"\w*(bytes|size)": ?\d+`)

// withoutSizes leaves out what merging changes.
func withoutSizes(text string) string { return sizesInJSON.ReplaceAllString(text, "") }

func TestAMistypedRetentionIsUndoneAndAfterTheWaitNothingIs(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		run := func(line string) string { return cli(b, line).Succeeds(t) }
		run("topic create orders --set retention.undo.ms=1h")
		b.Write("orders", "a", "b")
		// The old AlterConfigs also drops retention.undo.ms.
		altered, err := b.Admin().AlterTopicConfigsState(harness.Context(t), []kadm.AlterConfig{{Name: "retention.ms", Value: new("7")}}, "orders")
		harness.Must(t, err)
		harness.Must(t, altered[0].Err)
		testenv.Eventually(t, "the trim", func() bool { return run("consume orders") == "" })
		harness.WantText(t, run("explain orders"), "stays for an undo")
		cli(b, "undo trim orders").Fails(t, 1, "2 trimmed records", "retention would delete", "events orders")
		harness.WantText(t, withOneSpace(run("events orders")), "topic.config orders retention.ms - 7 ANONYMOUS 127.0.0.1:", "retention.undo.ms 3600000 - ")
		run("config set --topic orders retention.ms=7d")
		harness.WantText(t, run("undo trim orders"), "Brought back 2 records")
		harness.WantEqual(t, "records", run("consume orders"), "a\nb\n")
		run("config set --topic orders retention.undo.ms=2h")
		cli(b, "topic delete orders").OnTerminal(t).Asks("can be undone for 2h", "undo topic orders").Type("y\n").Ends(0)
		run("undo topic orders")

		kept := len(s.DataKeys())
		for _, topic := range []string{"deleted", "trimmed"} {
			run("topic create " + topic + " --set retention.undo.ms=1s")
			b.Write(topic, "secret")
		}
		run("topic delete deleted")
		run("topic trim trimmed --before end")
		testenv.Eventually(t, "their objects to go", func() bool { return len(s.DataKeys()) == kept })
		cli(b, "undo topic deleted").Fails(t, 1, "retention.undo.ms has passed")
		cli(b, "undo trim trimmed").Fails(t, 1, "no trimmed record that is within its retention.undo.ms")
		cli(b, "undo topic other").Fails(t, 1, "no topic with the name other has been deleted")
		b.Stop()
	})
}
