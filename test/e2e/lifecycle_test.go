package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// sourceLines returns some real text: the lines of Go's HTTP package that are not empty.
func sourceLines(t *testing.T) []string {
	root := strings.TrimSpace(harness.Command{Program: "go", Args: []string{"env", "GOROOT"}, Dir: "."}.Succeeds(t))
	files, err := filepath.Glob(filepath.Join(root, "src", "net", "http", "[c-s]*.go"))
	harness.Must(t, err)
	var lines []string
	for _, file := range files {
		text, err := os.ReadFile(file)
		harness.Must(t, err)
		lines = slices.AppendSeq(lines, strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == '\n' }))
	}
	if len(lines) < 10_000 {
		t.Fatalf("found only %d lines under %s", len(lines), root)
	}
	return lines
}

// writeNumbered writes lines under their numbers, the first half with kcat and
// the second with franz-go, in a score of objects or more.
func writeNumbered(t *testing.T, b *harness.Broker, topic string, lines []string) {
	var keyed strings.Builder
	var records []*kgo.Record
	for number, line := range lines {
		if number < len(lines)/2 {
			fmt.Fprintf(&keyed, "%d:%s\n", number, line)
		} else {
			records = append(records, kgo.KeyStringRecord(strconv.Itoa(number), line))
		}
	}
	b.Kcat("-P", "-t", topic, "-K", ":").WithInput(keyed.String()).Succeeds(t)
	client := b.Client(kgo.DefaultProduceTopic(topic))
	for chunk := range slices.Chunk(records, len(records)/20) {
		harness.Must(t, client.ProduceSync(harness.Context(t), chunk...).FirstErr())
	}
}

// wantNumbered checks records, printed as "partition number line", against the
// lines written, and their order within each partition.
func wantNumbered(t *testing.T, printed string, lines []string, partitions int) {
	t.Helper()
	last, seen := map[string]int{}, map[int]bool{}
	for record := range strings.Lines(printed) {
		fields := strings.SplitN(record, " ", 3)
		number, err := strconv.Atoi(fields[1])
		harness.Must(t, err)
		if seen[number] || number < last[fields[0]] || fields[2] != lines[number]+"\n" {
			t.Fatalf("%q is repeated, out of order or not %q", record, lines[number])
		}
		last[fields[0]], seen[number] = number, true
	}
	harness.WantEqual(t, "lines", len(seen), len(lines))
	harness.WantEqual(t, "partitions", len(last), partitions)
}

func TestExpiredRecordsLeaveTheLogThenTheStoreAcrossARestart(t *testing.T) {
	const topic, partitions = "source", 16
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		// One delete a second keeps the cleanup going until the signal. The change of
		// retention has to skip the interval.
		b, lines := s.Start("--cleaner-max-objects=1", "--retention-interval=1h"), sourceLines(t)
		b.CreateTopic(topic, partitions)
		writeNumbered(t, b, topic, lines)

		wantNumbered(t, b.Kcat("-C", "-t", topic, "-e", "-f", `%p %k %s\n`).Succeeds(t), lines, partitions)
		var printed strings.Builder
		for _, record := range b.Read(topic, len(lines)) {
			fmt.Fprintf(&printed, "%d %s %s\n", record.Partition, record.Key, record.Value)
		}
		wantNumbered(t, printed.String(), lines, partitions)

		b.Ebb("topic", "alter", topic, "--set", "retention.ms=1").Succeeds(t)
		admin, ctx := b.Admin(), harness.Context(t)
		testenv.Eventually(t, "every start to reach its end", func() bool {
			starts, err := admin.ListStartOffsets(ctx, topic)
			harness.Must(t, err)
			var trimmed int64
			for _, start := range starts[topic] {
				trimmed += start.Offset
			}
			return trimmed == int64(len(lines))
		})
		b.AwaitMetric(`ebb_cleaner_objects_total{outcome="deleted"}`, 1)
		b.Stop()
		if len(s.DataKeys()) == 0 {
			t.Fatal("the cleanup was over before the signal")
		}

		b = s.Start()
		s.AwaitOnlyMarker()
		harness.WantEqual(t, "records", b.Ebb("consume", topic).Succeeds(t), "")
		b.Stop()
	})
}
