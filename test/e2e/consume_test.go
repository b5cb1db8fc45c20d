package e2e

import (
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func TestConsumeSelectsRecords(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopic("days", 3)
	client := b.Client(kgo.DefaultProduceTopic("days"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	day := func(n int) time.Time { return time.Date(2020, 1, n, 0, 0, 0, 0, time.UTC) }
	harness.Must(t, client.ProduceSync(harness.Context(t),
		&kgo.Record{Value: []byte("a"), Timestamp: day(1)},
		&kgo.Record{Value: []byte("b"), Timestamp: day(2)},
		&kgo.Record{Value: []byte("c"), Timestamp: day(3)},
		&kgo.Record{Partition: 1, Value: []byte("\xff"), Timestamp: day(1), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("v")}}},
	).FirstErr())

	for flags, want := range map[string]string{
		"-p 0,2":                      "a\nb\nc\n",
		"-p 0 --count 2":              "a\nb\n",
		"--from 2":                    "c\n",
		"-p 0 --from -2":              "b\nc\n",
		"--from 2020-01-01T12:00:00Z": "b\nc\n",
		"--from 1h":                   "",
		"-p 1 --json": `{"topic":"days","partition":1,"offset":0,"timestamp":1577836800000,` +
			`"key":null,"value":null,"value_base64":"/w==","headers":[{"key":"h","value":"v"}]}` + "\n",
	} {
		harness.WantEqual(t, flags, b.Ebb(strings.Fields("consume days "+flags)...).Succeeds(t), want)
	}
	b.Ebb("consume", "days", "--from=4").Fails(t, 1, "offset 4 is beyond the end")
	b.Ebb("consume", "days", "-p3").Fails(t, 1, "no partition 3")
	b.Ebb("consume", "dais", "--follow").Fails(t, 1, `topic "dais" does not exist`)
}

func awaitOutput(t *testing.T, p *harness.Process, want string) {
	t.Helper()
	testenv.Eventually(t, "the consumer to print", func() bool { return len(p.Stdout.String()) >= len(want) || !p.Running() })
	harness.WantEqual(t, "output", p.Stdout.String(), want)
}

func TestFollowingSeesNewRecordsAndPartitionsUntilASignal(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.Write("orders", "old")
	follower := b.Ebb("consume", "orders", "--follow").Start(t)
	awaitOutput(t, follower, "old\n")
	b.Write("orders", "new")
	awaitOutput(t, follower, "old\nnew\n")
	b.Ebb("topic", "alter", "orders", "--partitions=2").Succeeds(t)
	b.Ebb("produce", "orders", "--partition=1").WithInput("elsewhere\n").Succeeds(t)
	awaitOutput(t, follower, "old\nnew\nelsewhere\n")
	follower.Signal(syscall.SIGINT)
	follower.WantExit(0)
}

func TestFollowingEndsWhenTheTopicIsDeleted(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.Write("doomed", "one")
	follower := b.Ebb("consume", "doomed", "--follow").Start(t)
	awaitOutput(t, follower, "one\n")
	b.DeleteTopic("doomed")
	follower.WantExit(1)
	harness.WantText(t, follower.Stderr.String(), `topic "doomed" does not exist`)
}

func TestConsumeEndsWhenTheLogEmptiesUnderIt(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	lines := compressibleLines(12_000) // more than the consumer fetches ahead
	b.Ebb("produce", "orders", "--compression=none").WithInput(lines).Succeeds(t)

	r, w := pipe(t)
	consume := b.Ebb("consume", "orders")
	consume.Stdout = w
	consumer := consume.Start(t)
	harness.Must(t, w.Close())
	harness.Must(t, r.SetReadDeadline(time.Now().Add(harness.WaitTimeout)))
	first := make([]byte, 1)
	_, err := r.Read(first)
	harness.Must(t, err)

	b.Ebb("topic", "trim", "orders", "--before=end").Succeeds(t)
	rest, err := io.ReadAll(r)
	harness.Must(t, err)
	consumer.WantExit(0)
	if printed := string(first) + string(rest); !strings.HasPrefix(lines, printed) {
		t.Errorf("the %d bytes printed are not the start of the log", len(printed))
	}
	harness.WantText(t, consumer.Stderr.String(), "to 11999 of partition 0 were deleted")
}
