package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/internal/units"
	"github.com/ebbstream/ebb/test/harness"
)

type previewedLoss struct{ Records, Bytes int64 }

// writeTen writes ten records to a topic's only partition, and returns its size as it is printed.
func writeTen(b *harness.Broker, topic string) string {
	b.T.Helper()
	cli(b, "produce "+topic).WithInput(strings.Repeat("a record\n", 10)).Succeeds(b.T)
	return units.FormatSize(heldBy(b, topic).Bytes)
}

func heldBy(b *harness.Broker, topic string) previewedLoss {
	b.T.Helper()
	var described struct{ Partitions []previewedLoss }
	harness.Must(b.T, json.Unmarshal([]byte(cli(b, "topic describe --json "+topic).Succeeds(b.T)), &described))
	return described.Partitions[0]
}

func TestOnlyAYesOnATerminalDeletesATopic(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	question := "topic orders with 10 records (" + writeTen(b, "orders") + "). This can't be undone, unless retention.undo.ms was shortened lately."
	remove := cli(b, "topic delete orders")
	for _, keys := range []string{"\n", "n\n", "yes please\n", "\x04", "y\x04\x04"} {
		remove.OnTerminal(t).Asks(question).Type(keys).Ends(1, "nothing was changed")
	}
	interrupted := remove.WithEnv("EBB_YES=true").OnTerminal(t).Asks("EBB_YES is ignored")
	interrupted.Signal(os.Interrupt)
	interrupted.Ends(1, "nothing was changed")
	cli(b, "topic delete orders --dry-run --yes").OnTerminal(t).Ends(0, question, "dry run")
	harness.WantEqual(t, "records", heldBy(b, "orders").Records, 10)

	// A topic that the question did not name stays.
	waiting := cli(b, "topic delete orders late --if-exists").OnTerminal(t).Asks(question)
	b.CreateTopic("late", 1)
	waiting.Type(" YES \n").Ends(0, "Topic orders deleted.")
	cli(b, "topic describe orders").Fails(t, 1, "does not exist")
	cli(b, "topic delete late --yes").OnTerminal(t).Ends(0, "Topic late deleted.")
	cli(b, "topic delete late").OnTerminal(t).Ends(1, "does not exist")
}

func TestACommandWithAStreamThatIsNoTerminalDoesNotAsk(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	for _, redirect := range []func(*harness.Command){
		func(c *harness.Command) { c.Stdin = strings.NewReader("n\n") },
		func(c *harness.Command) { c.Stdout = io.Discard },
		func(c *harness.Command) { c.Stderr = io.Discard },
	} {
		b.CreateTopic("orders", 1) // which fails unless the last one is gone
		remove := cli(b, "topic delete orders")
		redirect(&remove)
		remove.OnTerminal(t).Ends(0)
	}
	cli(b, "topic describe orders").Fails(t, 1, "does not exist")
}

func TestARetentionWithoutItsUnitIsQuestioned(t *testing.T) {
	t.Parallel()
	b := harness.SharedStack(t).Start()
	b.CreateTopic("orders", 1)
	// Retention goes by the append, whatever the timestamp.
	future := &kgo.Record{Topic: "orders", Timestamp: time.Now().Add(time.Hour)}
	harness.Must(t, b.Client().ProduceSync(harness.Context(t), future).FirstErr())
	all := "11 records (" + writeTen(b, "orders") + ")"
	for _, line := range []string{"topic alter orders --set retention.ms=7", "config set --topic orders retention.ms=7",
		"config set --prefix ord retention.ms=7", "config set --cluster retention.ms=7"} {
		testenv.Eventually(t, "the records to be 7 ms old", func() bool { return strings.Contains(cli(b, line+" --dry-run").Succeeds(t), all) })
		cli(b, line).OnTerminal(t).Asks("from 7d to 7ms", "For 7 days, write retention.ms=7d.", all, "can't be undone").Type("\n").Ends(1)
	}
	for line, question := range map[string]string{
		"topic alter orders --set retention.ms=1d":                "delete 0 records (0 B) now, of the 11",
		"topic alter orders --set retention.bytes=0":              "from no limit to 0 B",
		"topic alter orders --set cleanup.policy=compact":         "Compaction would remove",
		"topic alter orders --set retention.consumed.enable=true": "as soon as the groups have read them",
		"config set --cluster log.retention.hours=1":              "from 7d to 1h",
	} {
		cli(b, line).OnTerminal(t).Asks(question).Type("\n").Ends(1)
	}
	cli(b, "topic alter orders --set retention.ms=soon").OnTerminal(t).Ends(1, "retention.ms")
	for _, line := range []string{"topic alter orders --set retention.ms=8d --set dedupe.enable=true --partitions 2", "config set --topic orders retention.ms=-1"} {
		cli(b, line).OnTerminal(t).Ends(0)
	}

	// What the topic would inherit is in another unit.
	cli(b, "config set --cluster log.retention.minutes=0 --yes").OnTerminal(t).Ends(0)
	cli(b, "config unset --topic orders retention.ms").OnTerminal(t).Asks(all).Type("\n").Ends(1)
	waiting := cli(b, "topic alter orders --unset retention.ms").OnTerminal(t).Asks("from no limit to 0", all)
	harness.WantEqual(t, "records", heldBy(b, "orders").Records, 11)
	waiting.Type("y\n").Ends(0, "altered")
	testenv.Eventually(t, "the trim", func() bool { return heldBy(b, "orders").Records == 0 })
}

func TestATrimDeletesWhatItsQuestionNamed(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	size := writeTen(b, "orders")
	var previews []previewedLoss
	harness.Must(t, json.Unmarshal([]byte(cli(b, "topic trim orders --before 5 --dry-run --json").Succeeds(t)), &previews))
	harness.WantEqual(t, "half", previews[0], previewedLoss{5, heldBy(b, "orders").Bytes / 2})
	harness.WantText(t, cli(b, "topic trim orders --before -3 --dry-run").Succeeds(t), "7 records (about ")
	cli(b, "topic trim orders --before start").OnTerminal(t).Ends(0)

	waiting := cli(b, "topic trim orders --before end").OnTerminal(t).Asks("10 records (" + size + ")")
	b.Write("orders", "meanwhile")
	waiting.Type("y\n").Ends(0)
	harness.WantEqual(t, "the rest", cli(b, "consume orders").Succeeds(t), "meanwhile\n")

	b.CreateTopicWith("table", 1, "cleanup.policy=compact")
	cli(b, "topic trim table --before end --dry-run").Fails(t, 1, "cleanup.policy=compact,delete")
}

func TestAQuestionAboutAGroupCountsWhatConsumedRetentionWouldDelete(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start("--jobs=none")
	b.CreateTopicWith("queue", 1, "retention.consumed.enable=true")
	writeTen(b, "queue")
	for group, offset := range map[string]int64{"slow": 2, "middle": 6, "fast": 9} {
		harness.CommitOffset(b, group, "queue", kadm.Offset{At: offset, LeaderEpoch: -1})
	}
	before := cli(b, "group list").Succeeds(t)
	for line, question := range map[string][]string{
		"group reset slow --to end":   {"replace 1 offset", "skip 8 records (about ", "then delete about 4 records"},
		"group reset fast --to 5":     {"skip 0 records", "read 4 records (about "},
		"group delete slow":           {`group "slow" with 1 offset in 1 topic`, "then delete about 4 records"},
		"group delete slow middle no": {"then delete about 4 records", "then delete about 3 records"},
	} {
		cli(b, line).OnTerminal(t).Asks(question...).Type("n\n").Ends(1)
	}
	cli(b, "group delete no --dry-run").Fails(t, 1, "does not exist")
	harness.WantText(t, cli(b, "group delete slow --dry-run --json").Succeeds(t), `"result":"would_delete","offsets":1,"records":4,"records_accuracy":"about"`)
	harness.WantEqual(t, "the groups", cli(b, "group list").Succeeds(t), before)

	cli(b, "group reset new --topic queue --to start").OnTerminal(t).Ends(0)
	cli(b, "group reset slow --to 3").OnTerminal(t).Asks().Type("y\n").Ends(0)
	harness.WantText(t, withOneSpace(cli(b, "group reset slow --to 3 --dry-run").Succeeds(t)), "queue 0 3 3 7")
	cli(b, "group delete slow").OnTerminal(t).Asks().Type("y\n").Ends(0, `Group "slow" deleted.`)
}

func TestACancelOfDelayedRecordsCountsThem(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopicWith("mail", 1, "delay.enable=true")
	cli(b, "produce mail -H x-delay=3600000 -k a").WithInput(strings.Repeat("x\n", 1100)).Succeeds(t)
	cli(b, "produce mail -H x-delay=3600000 -k b").WithInput("x\n").Succeeds(t)
	preview := func(selection string) (l previewedLoss) {
		harness.Must(t, json.Unmarshal([]byte(cli(b, "delayed cancel mail --dry-run --json "+selection).Succeeds(t)), &l))
		return l
	}
	one := preview("1")
	if one.Records != 1 || one.Bytes <= 0 {
		t.Fatalf("one record is %+v", one)
	}
	harness.WantEqual(t, "by key", preview("-k a").Records, 1100)
	harness.WantEqual(t, "all", preview("--all").Records, 1101)
	harness.WantText(t, cli(b, "topic delete mail --dry-run").Succeeds(t), "any delayed ones")
	cli(b, "delayed cancel mail --all").OnTerminal(t).Asks("1101 delayed records (about ").Type("n\n").Ends(1)
	cli(b, "delayed cancel mail -k b").OnTerminal(t).Asks("1 delayed record (").Type("y\n").Ends(0, "Cancelled 1 record.")
	harness.WantEqual(t, "the rest", preview("--all").Records, 1100)
}

func TestAnAnswerAbortsOnlyTheTransactionThatItIsAbout(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopic("orders", 1)
	writer := newTransactor(b, "writer").begin("a b c")
	harness.WantText(t, cli(b, "transaction abort writer --dry-run").Succeeds(t), "abort up to 3 records")
	waiting := cli(b, "transaction abort writer").OnTerminal(t).Asks("up to 3 records")
	harness.Must(t, writer.EndTransaction(harness.Context(t), kgo.TryCommit))
	writer.begin("d")
	waiting.Type("y\n").Ends(1, "has ended meanwhile")
	cli(b, "transaction abort writer").OnTerminal(t).Asks("up to 1 record ").Type("y\n").Ends(0, "is aborted")
	harness.WantEqual(t, "committed", cli(b, "consume orders").Succeeds(t), "a\nb\nc\n")
}

func TestAUserWhoMayNotSeeSizesOrSettingsIsStillAsked(t *testing.T) {
	t.Parallel()
	s := harness.EmbeddedStack(t)
	other := s.Start()
	writeTen(other, "orders")
	writeTen(other, "logs")
	for _, rule := range []string{"delete --topic orders", "describe,alter-configs --topic logs"} {
		cli(other, "acl allow shop "+rule).Succeeds(t)
	}
	other.Stop()
	b := s.StartSecured()
	b.AddUser("shop", "restricted")
	for line, question := range map[string][]string{
		"topic delete orders":                      {"10 records (size unknown)", "only where retention.undo.ms is above 0"},
		"topic trim orders --before 4":             {"4 records (size unknown)"},
		"topic alter logs --set retention.bytes=1": {"up to 10 records (size unknown)", "can't be undone"},
	} {
		b.EbbAs("shop", strings.Fields(line)...).OnTerminal(t).Asks(question...).Type("n\n").Ends(1)
	}
	b.EbbAs("shop", "topic", "delete", "orders").OnTerminal(t).Asks().Type("y\n").Ends(0, "deleted")
}

func TestDryRunsWorkWithABrokerOfRelease1(t *testing.T) {
	t.Parallel()
	b := startRelease(harness.EmbeddedStack(t), harness.Release1(t))
	size := writeTen(b, "orders")
	cli(b, "consume orders -g readers -n 1").Succeeds(t)
	b.CreateTopicWith("mail", 1, "delay.enable=true")
	cli(b, "produce mail -H x-delay=3600000").WithInput("x\n").Succeeds(t)
	for line, want := range map[string]string{
		"topic delete orders":                      "10 records (" + size + "). This can't be undone.",
		"topic trim orders --before 4":             "4 records (about ",
		"topic alter orders --set retention.ms=1":  fmt.Sprintf("about 10 records (about %s)", size),
		"config set --topic orders retention.ms=1": "10 records (" + size + ")",
		"group delete readers":                     "1 offset in 1 topic",
		"group reset readers --to end":             "orders",
		"delayed cancel mail --all":                "1 delayed record (size unknown)",
	} {
		harness.WantText(t, cli(b, line+" --dry-run").Succeeds(t), want)
	}
	cli(b, "group delete no --dry-run").Fails(t, 1, "does not exist")
	harness.WantEqual(t, "records", heldBy(b, "orders").Records, 10)
}
