package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

const removedRecords = "ebb_compactor_removed_records_total"

// writeKeys writes the words of text, such as a=1 or the tombstone a=-, to the topic "table".
func writeKeys(b *harness.Broker, text string) {
	b.T.Helper()
	b.Ebb("produce", "table", "--key-separator==", "--null=-").WithInput(strings.ReplaceAll(text, " ", "\n")).Succeeds(b.T)
}

// readKeys is the reverse of writeKeys. A gap is no reason for a word on standard error.
func readKeys(b *harness.Broker, flags ...string) string {
	b.T.Helper()
	stdout, stderr := b.Ebb(append([]string{"consume", "table", "--key-separator==", "--null=-"}, flags...)...).Run(b.T, 0)
	harness.WantEqual(b.T, "notes", stderr, "")
	return collapseSpaces(stdout)
}

func TestACompactedTopicFromTheCommandLine(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start(mergeAtOnce)
		b.RunConfig("set --prefix tab cleanup.policy=compact")
		b.CreateTopic("table", 1)
		explain := func() string { return collapseSpaces(cli(b, "explain table").Succeeds(t)) }
		b.JobsCommand("pause", "compactor").Succeeds(t)
		writeKeys(b, "a=1 gone=1 b="+strings.Repeat("b", 50)+" a=2 gone=- c=")
		testenv.Eventually(t, "a pass to be due", func() bool { return strings.Contains(explain(), "wait for the job compactor") })

		b.JobsCommand("resume", "compactor").Succeeds(t)
		b.AwaitMetric(removedRecords, 2)
		rest := " a=2 gone=- c="
		harness.WantEqual(t, "read", readKeys(b), "b="+strings.Repeat("b", 50)+rest)
		harness.WantEqual(t, "read by a group from a gap", readKeys(b, "--group=readers", "--from=1"), readKeys(b))
		harness.WantText(t, b.Ebb("consume", "table", "--json", "--from=4").Succeeds(t), `"key":"gone","value":null`, `"key":"c","value":""`)
		harness.WantText(t, explain(), "0 6 0 B the next tombstones go in 1d", "cleanup.policy compact prefix tab")

		writeKeys(b, "a=3")
		b.RunConfig("set --topic table delete.retention.ms=0")
		b.AwaitMetric(removedRecords, 3)
		harness.WantText(t, explain(), "kept until min.cleanable.dirty.ratio is reached")

		b.Ebb("produce", "table").WithInput("no key").Fails(t, 2, "is compacted", "--key")
		b.Ebb("topic", "trim", "table", "--before=end").Fails(t, 1, "compact alone", "cleanup.policy=compact,delete")
		err := b.Client().ProduceSync(harness.Context(t), &kgo.Record{Topic: "table"}).FirstErr()
		harness.WantEqual[error](t, "a record without a key", err, kerr.InvalidRecord)
		cli(b, "check --deep").Succeeds(t)
	})
}

func TestATombstoneAndTheMaxLagEraseAKeysValuesFromTheStore(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	b := s.Start()
	b.CreateTopicWith("table", 1, "cleanup.policy=compact", "min.cleanable.dirty.ratio=1", "max.compaction.lag.ms=1000", "retention.erase.ms=1000")
	b.Ebb("produce", "table", "--key-separator==", "-znone").WithInput("user=a-secret-address\nother=stays\n").Succeeds(t)
	b.AwaitMetric(`ebb_compactor_bytes_total{operation="written"}`, 1)
	holds := func(text string) (found bool) {
		store := s.OpenStore()
		for object, err := range store.List(t.Context(), "") {
			harness.Must(t, err)
			data, _ := store.Get(t.Context(), object.Key, 0, object.Size) // it may be gone by now
			found = found || strings.Contains(string(data), text)
		}
		return found
	}
	harness.WantEqual(t, "the store has the value before", holds("a-secret-address"), true)
	writeKeys(b, "user=-")
	testenv.Eventually(t, "the value to leave the store", func() bool { return !holds("a-secret-address") })
	harness.WantEqual(t, "read", readKeys(b), "other=stays user=-")
	b.Stop()
}

func TestAnIdempotentProducerGoesOnAfterAllItsBatchesAreGone(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start(mergeAtOnce)
	b.CreateTopicWith("table", 1, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0")
	producer := b.Client(kgo.DefaultProduceTopic("table"), kgo.StopProducerOnDataLossDetected())
	send := func(value string) *kgo.Record {
		record, err := producer.ProduceSync(harness.Context(t), kgo.KeyStringRecord("a", value)).First()
		harness.Must(t, err)
		return record
	}
	first := send("1")
	send("2")
	writeKeys(b, "a=3")
	b.AwaitMetric(removedRecords, 2)
	next := send("4")
	harness.WantEqual(t, "offset, producer and epoch", fmt.Sprint(next.Offset, next.ProducerID, next.ProducerEpoch), fmt.Sprint(3, first.ProducerID, first.ProducerEpoch))
	b.Stop()
}

func TestARestoreOfACompactedTopicLosesNoKeyOfTheBackup(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start("--jobs=none")
		b.CreateTopicWith("table", 1, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0")
		writeKeys(b, "a=1 b=1 gone=1")
		b.Stop()
		backup, sources := backUp(s), s.DataKeys()

		b = s.Start(mergeAtOnce)
		writeKeys(b, "a=2 gone=- c=1")
		b.AwaitMetric(removedRecords, 2)
		testenv.Eventually(t, "the backup's object to go", func() bool { return noneStored(s, sources) })
		b.Stop()

		loadBackup(s, backup)
		harness.WantText(t, restoreCommand(s).Succeeds(t), "Compacted since the backup: 1 partition", "3 offsets beyond")
		b = s.Start()
		writeKeys(b, "d=1")
		harness.WantEqual(t, "read", readKeys(b), "b=1 a=2 gone=- c=1 d=1")
		b.Stop()
	})
}

func TestStatusNamesAPartitionThatCanNotBeCompacted(t *testing.T) {
	t.Parallel()
	s := harness.EmbeddedStack(t)
	b := s.Start("--jobs=none")
	b.CreateTopicWith("table", 1, "cleanup.policy=compact")
	writeKeys(b, "a=1 a=2")
	b.Stop()
	lost := s.DataKeys()
	_, err := s.OpenStore().Delete(t.Context(), lost)
	harness.Must(t, err)

	b = s.Start("--merge-delay=1s", "--jobs=retention,compactor")
	b.AwaitMetric("ebb_compactor_blocked_partitions", 1)
	stdout, _ := statusCommand(b).Run(t, 1)
	harness.WantText(t, stdout, "A partition can't be compacted", "topic table, partition 0", lost[0])
	harness.WantText(t, cli(b, "explain table").Succeeds(t), "can't be compacted: offsets 0-1")
}
