package compat

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/test/harness"
)

// compatibilityTable returns the rows of the table under a heading of docs/compatibility.md.
func compatibilityTable(t testing.TB, heading string) (rows [][]string) {
	t.Helper()
	page, err := os.ReadFile("../../docs/compatibility.md")
	harness.Must(t, err)
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	for line := range strings.Lines(section) {
		if strings.HasPrefix(line, "| ") {
			rows = append(rows, strings.Split(strings.Trim(line, "| \n"), " | "))
		}
	}
	if len(rows) < 2 {
		t.Fatalf("docs/compatibility.md has no table under %q", heading)
	}
	return rows[1:]
}

func TestTheManualListsTheServedAPIs(t *testing.T) {
	t.Parallel()
	response, err := kmsg.NewPtrApiVersionsRequest().RequestWith(harness.Context(t), harness.EmbeddedStack(t).Start().Client())
	harness.Must(t, err)
	var served, listed []string
	for _, api := range response.ApiKeys {
		served = append(served, fmt.Sprintf("%d %s %d-%d", api.ApiKey, kmsg.NameForKey(api.ApiKey), api.MinVersion, api.MaxVersion))
	}
	// The manual has Kafka's names.
	kmsgSpelling := strings.NewReplacer("ProducerId", "ProducerID", "Sasl", "SASL", "Acls", "ACLs", "Scram", "SCRAM", "AlterPartitionReassignments", "AlterPartitionAssignments")
	for _, row := range compatibilityTable(t, "APIs") {
		listed = append(listed, kmsgSpelling.Replace(strings.Join(row[:3], " ")))
	}
	if !slices.Equal(listed, served) {
		t.Errorf("the manual lists:\n%s\nthe broker serves:\n%s", strings.Join(listed, "\n"), strings.Join(served, "\n"))
	}
}

// The tests of reported offsets send three records in one batch. This header
// withholds the second.
const withholdingKey, withholdingValue = "x-delay", "3600000"

func startWithADelayingTopic(t *testing.T) *harness.Broker {
	b := harness.EmbeddedStack(t).Start()
	createWithSettings(t, b.Admin(), "orders", 1, "delay.enable=true")
	return b
}

func wantOffsetsAsInManual(t *testing.T, client string, offsets []string) {
	t.Helper()
	for _, row := range compatibilityTable(t, "Offsets of withheld records") {
		if row[0] == client {
			harness.WantEqual(t, "offsets reported by "+client, strings.Join(offsets, ", "), row[1])
			return
		}
	}
	t.Errorf("the manual does not say that %s reports %s", client, offsets)
}

func TestCompatReportedOffsetsOfABatchWithAWithheldRecord(t *testing.T) {
	withEachForeignClient(t, func(t *testing.T, c foreignClient) {
		b := startWithADelayingTopic(t)
		app := c.forTopic(t, b, "orders", nil)
		t.Log(c.name, strings.TrimSpace(withVerb(app.command, "version").Succeeds(t)))
		wantOffsetsAsInManual(t, c.name, app.producer("none").send("0 a", "0 b "+withholdingKey+"="+withholdingValue, "0 c"))
	})
}

func TestFranzGoReportsOffsetsAsTheManualSays(t *testing.T) {
	t.Parallel()
	b := startWithADelayingTopic(t)
	records := []*kgo.Record{kgo.StringRecord("a"), kgo.StringRecord("b"), kgo.StringRecord("c")}
	records[1].Headers = []kgo.RecordHeader{{Key: withholdingKey, Value: []byte(withholdingValue)}}
	client := b.Client(kgo.DefaultProduceTopic("orders"), kgo.ManualFlushing())
	var offsets []string
	for _, record := range records {
		client.Produce(harness.Context(t), record, func(r *kgo.Record, err error) {
			if offsets = append(offsets, fmt.Sprint(r.Offset)); err != nil {
				t.Error(err)
			}
		})
	}
	harness.Must(t, client.Flush(harness.Context(t)))
	wantOffsetsAsInManual(t, "franz-go", offsets)
}

func TestSaramaReportsOffsetsAsTheManualSays(t *testing.T) {
	t.Parallel()
	b := startWithADelayingTopic(t)
	var messages []*sarama.ProducerMessage
	for _, value := range []string{"a", "b", "c"} {
		messages = append(messages, &sarama.ProducerMessage{Topic: "orders", Value: sarama.StringEncoder(value)})
	}
	messages[1].Headers = []sarama.RecordHeader{{Key: []byte(withholdingKey), Value: []byte(withholdingValue)}}
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	config.Producer.Flush.Messages, config.Producer.Flush.Frequency = len(messages), harness.WaitTimeout
	producer, err := sarama.NewSyncProducer([]string{b.Kafka}, config)
	harness.Must(t, err)
	defer producer.Close()
	harness.Must(t, producer.SendMessages(messages))
	var offsets []string
	for _, message := range messages {
		offsets = append(offsets, fmt.Sprint(message.Offset))
	}
	wantOffsetsAsInManual(t, "sarama", offsets)
}

// kcat gives all records the same headers, so here the first wins an id and the
// others are withheld.
func TestKcatReportsOffsetsAsTheManualSays(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	createWithSettings(t, b.Admin(), "orders", 1, "dedupe.enable=true")
	_, log := b.Kcat("-P", "-vv", "-t", "orders", "-p", "0", "-H", "x-dedupe-id=same", "-X", "batch.num.messages=3", "-X", "linger.ms=60000").
		WithInput("a\nb\nc\n").Run(t, 0)
	var offsets []string
	for _, match := range regexp.MustCompile(`delivered to partition 0 \(offset (-?\d+)\)`).FindAllStringSubmatch(log, -1) {
		offsets = append(offsets, match[1])
	}
	wantOffsetsAsInManual(t, "kcat", offsets)
}
