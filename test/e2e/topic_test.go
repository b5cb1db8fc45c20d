package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/test/harness"
)

type topicDescription struct {
	Partitions []struct{ Start, End, Records, Bytes int64 }
	Settings   map[string]setting
}

type setting struct{ Value, Source string }

func describe(t *testing.T, b *harness.Broker, topic string) (d topicDescription) {
	t.Helper()
	harness.Must(t, json.Unmarshal([]byte(b.Ebb("topic", "describe", topic, "--json").Succeeds(t)), &d))
	return d
}

// collapseSpaces takes the alignment out of a table.
func collapseSpaces(table string) string { return strings.Join(strings.Fields(table), " ") }

func TestTopicFromCreationToDeletion(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		harness.WantEqual(t, "create", b.Ebb("topic", "create", "orders", "--partitions=2", "--set", "retention.ms=1h").Succeeds(t),
			"Topic orders created with 2 partitions.\n")
		b.Ebb("produce", "orders", "-p1").WithInput("a\nb\nc\n").Succeeds(t)
		harness.WantText(t, collapseSpaces(b.Ebb("topic", "list").Succeeds(t)), "TOPIC PARTITIONS RECORDS SIZE orders 2 3 ")
		harness.WantText(t, collapseSpaces(b.Ebb("topic", "describe", "orders").Succeeds(t)), "0 0 0 0 0 B 1 0 3 3 ", "retention.ms 3600000 (1h) topic")
		harness.WantText(t, b.Ebb("topic", "describe", "orders", "--all").Succeeds(t), "segment.bytes")

		b.Ebb("topic", "alter", "orders", "--partitions=3", "--unset=retention.ms", "--set=retention.bytes=4KiB").Succeeds(t)
		harness.WantEqual(t, "trim", collapseSpaces(b.Ebb("topic", "trim", "orders", "-p1", "--before=2").Succeeds(t)), "PARTITION START DELETED 1 2 2")
		topic := describe(t, b, "orders")
		harness.WantEqual(t, "retention.ms", topic.Settings["retention.ms"], setting{"604800000", "default"})
		harness.WantEqual(t, "retention.bytes", topic.Settings["retention.bytes"], setting{"4096", "topic"})
		if p := topic.Partitions; len(p) != 3 || p[1].Start != 2 || p[1].End != 3 || p[1].Records != 1 || p[1].Bytes == 0 {
			t.Errorf("partitions: %+v", p)
		}
		harness.WantEqual(t, "records", b.Ebb("consume", "orders").Succeeds(t), "c\n")

		harness.WantEqual(t, "delete", b.Ebb("topic", "delete", "orders").Succeeds(t), "Topic orders deleted.\n")
		harness.WantEqual(t, "list", b.Ebb("topic", "list", "--json").Succeeds(t), "[]\n")
		s.AwaitOnlyMarker()
		b.Stop()
	})
}

func TestRefusedTopicCommandNamesTheCauseAndChangesNothing(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopic("orders", 2)
	b.Write("orders", "one")
	before := b.Ebb("topic", "describe", "orders").Succeeds(t)
	for _, test := range []struct {
		args  string
		code  int
		cause string
	}{
		{"create orders", 1, "exists"},
		{"create orders --if-not-exists --partitions=5", 0, ""},
		{"create a/b", 1, "a/b"},
		{"alter orders --partitions=4 --set retention.ms=soon", 1, "soon"},
		{"alter orders --partitions=1 --set retention.ms=1", 1, "partitions"},
		{"alter orders --set retension.ms=1", 1, "retension.ms"},
		{"alter orders --set retention.ms=1 --unset retention.ms", 2, "twice"},
		{"trim orders --before=1", 2, "--partition"},
		{"trim orders -p0 --before=9", 1, "beyond the end"},
		{"describe nothing", 1, "does not exist"},
		{"delete nothing", 1, "does not exist"},
		{"delete nothing --if-exists", 0, ""},
	} {
		b.Ebb(strings.Fields("topic "+test.args)...).Fails(t, test.code, test.cause)
	}
	harness.WantEqual(t, "the topic", b.Ebb("topic", "describe", "orders").Succeeds(t), before)
}
