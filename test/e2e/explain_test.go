package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// explain has one space between words.
func explain(b *harness.Broker, topic string) string {
	return strings.Join(strings.Fields(auditCommand(b, "explain", topic).Succeeds(b.T)), " ")
}

func TestExplainNamesTheRuleThatKeepsTheOldestRecord(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start("--jobs=none")
	for topic, test := range map[string]struct{ settings, want []string }{
		"week":    {nil, []string{"0 0 1", "time kept until 20", "retention.ms 604800000 (7d) default", "No dead bytes"}},
		"ever":    {[]string{"retention.ms=-1"}, []string{"forever kept for ever", "retention.ms -1 (no limit) topic"}},
		"eons":    {[]string{"retention.ms=9000000000000000000"}, []string{"9999-12-31T00:00:00Z (in over a century)"}},
		"sized":   {[]string{"retention.ms=-1", "retention.bytes=2048"}, []string{"size kept until the partition grows by 2 KiB"}},
		"expired": {[]string{"retention.ms=0"}, []string{"overdue waits for retention to trim 1 record", "by the time rule"}},
		"unread":  {[]string{"retention.consumed.enable=true"}, []string{"group kept until a group reads it", "or until 20"}},
	} {
		create := []string{"topic", "create", topic}
		for _, setting := range test.settings {
			create = append(create, "--set", setting)
		}
		b.Ebb(create...).Succeeds(t)
		b.Write(topic, "one")
		harness.WantText(t, explain(b, topic), test.want...)
	}

	var offsets kadm.Offsets
	offsets.AddOffset("unread", 0, 0, -1)
	harness.Must(t, b.Admin().CommitAllOffsets(harness.Context(t), "billing", offsets))
	harness.WantText(t, explain(b, "unread"), "kept until group billing reads on from offset 0")

	_, err := b.Admin().AlterBrokerConfigs(harness.Context(t), []kadm.AlterConfig{{Name: "log.retention.hours", Value: new("1")}})
	harness.Must(t, err)
	b.Ebb("topic", "create", "wide", "--partitions=501", "--set=delay.enable=true").Succeeds(t)
	late := &kgo.Record{Topic: "wide", Partition: 500, Headers: []kgo.RecordHeader{{Key: "x-delay", Value: []byte("3600000")}}}
	harness.Must(t, b.Client(kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(harness.Context(t), late).FirstErr())
	harness.WantText(t, explain(b, "wide"), "499 0 0 0 B 0 empty none 500 0 0 0 B 1 empty none", "retention.ms 3600000 (1h) cluster")

	auditCommand(b, "explain", "nothing").Fails(t, 1, `topic "nothing" does not exist, and the store holds nothing of it`)
	auditCommand(b, "explain", "a/b").Fails(t, 2, "invalid topic name")
	auditCommand(b, "explain", "week", "--sample=10001").Fails(t, 2, "--sample", "10000")
	b.Stop()
}

func TestExplainNamesTheTopicThatPinsADeletedOne(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		b.CreateTopic("clicks", 1)
		b.CreateTopic("audit", 1)
		producer := b.Client(kgo.ManualFlushing(), kgo.ProducerBatchCompression(kgo.NoCompression()))
		var answer struct {
			Exists  bool
			Storage struct {
				Exact       bool
				PinnedBytes int64 `json:"pinned_bytes"`
			}
		}
		// The client sends the two in one request once it knows both topics.
		rounds := 0
		testenv.Eventually(t, "the topics to share an object", func() bool {
			for _, topic := range []string{"clicks", "audit"} {
				producer.Produce(t.Context(), &kgo.Record{Topic: topic, Value: make([]byte, 10<<10)}, nil)
			}
			harness.Must(t, producer.Flush(harness.Context(t)))
			rounds++
			return len(s.DataKeys()) < 2*rounds
		})
		b.DeleteTopic("clicks")

		harness.Must(t, json.Unmarshal([]byte(auditCommand(b, "explain", "clicks", "--json").Succeeds(t)), &answer))
		harness.WantEqual(t, "exists, exact, KiB", fmt.Sprint(answer.Exists, answer.Storage.Exact, answer.Storage.PinnedBytes>>10), "false true 10")
		harness.WantText(t, explain(b, "clicks"), "Topic clicks was deleted", "10.1 KiB in 1 object that other topics pin: audit pins 10.1 KiB")

		b.DeleteTopic("audit")
		s.AwaitOnlyMarker()
		auditCommand(b, "explain", "clicks").Fails(t, 1, "the store holds nothing of it")
		b.Stop()
	})
}
