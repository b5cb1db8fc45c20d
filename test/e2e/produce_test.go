package e2e

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/ebbstream/ebb/test/harness"
)

// pipe returns the ends of a pipe that is closed when the test ends.
func pipe(t *testing.T) (r, w *os.File) {
	r, w, err := os.Pipe()
	harness.Must(t, err)
	t.Cleanup(func() { r.Close(); w.Close() })
	return r, w
}

func TestProduceReadsFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	long := strings.Repeat("x", 900_000)
	produce := b.Ebb("produce", "lines", "windows.txt", "-", "utf16.txt").WithInput("\x1b[2J\xff\x00\n" + long)
	produce.Dir = t.TempDir()
	harness.Must(t, os.WriteFile(filepath.Join(produce.Dir, "windows.txt"), []byte("\uFEFFone\r\n\r\ntwo"), 0o600))
	harness.Must(t, os.WriteFile(filepath.Join(produce.Dir, "utf16.txt"), []byte("\xff\xfe\xe9\x00\r\x00\n\x00"), 0o600))

	stdout, stderr := produce.Run(t, 0)
	warning, summary, _ := strings.Cut(stdout+stderr, "\n")
	harness.WantText(t, warning, "Line 1 of standard input is not UTF-8", "iconv")
	harness.WantEqual(t, "output", summary, "Wrote 6 records to lines.\n")
	harness.WantEqual(t, "records", b.Ebb("consume", "lines").Succeeds(t), "one\n\ntwo\n\x1b[2J\xff\x00\n"+long+"\né\n")
}

func TestProduceRefusesTextThatItWouldMisread(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	const oldMac, unmarked = "one\rtwo\r", "o\x00k\x00\n\x00"
	b.Ebb("produce", "lines").WithInput(oldMac).Fails(t, 1, "line 1", `tr '\r' '\n'`, "--raw")
	b.Ebb("produce", "lines").WithInput(unmarked).Fails(t, 1, "line 1", "iconv -f UTF-16LE", "--raw")
	b.Ebb("produce", "lines", "--raw").WithInput(oldMac).Succeeds(t)
	harness.WantEqual(t, "records", b.Ebb("consume", "lines").Succeeds(t), oldMac+"\n")
}

func TestProduceSetsKeysHeadersPartitionAndCodec(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopic("orders", 3)
	b.Ebb("produce", "orders", "-p", "2", `--key-separator=\t`, "-H", "a=1,2", "-H", "b=").WithInput("k\tv\tw\n").Succeeds(t)
	b.Ebb("produce", "orders", "-p", "2", "--key=fixed").WithInput("x\n").Succeeds(t)
	harness.WantEqual(t, "read by kcat", b.Kcat("-C", "-t", "orders", "-c", "2", "-f", `%p|%k|%s|%h\n`).Succeeds(t), "2|k|v\tw|a=1,2,b=\n2|fixed|x|\n")
	harness.WantEqual(t, "read by ebb", b.Ebb("consume", "orders", "--keys").Succeeds(t), "k\tv\tw\nfixed\tx\n")

	lines := compressibleLines(3)
	for number, codec := range harness.Codecs {
		b.Ebb("produce", codec.Name, "--compression", codec.Name).WithInput(lines).Succeeds(t)
		wantStored(t, b, codec.Name, lines, number)
	}
}

func TestProduceStopsAtABadLineAndNamesIt(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.Ebb("produce", "keyed", "--key-separator=:").WithInput("a:1\r\n\r\nb 2\nc:3\n").Fails(t, 1, "line 3", `"b 2"`, "--key-separator", "Wrote 1 record ")
	harness.WantEqual(t, "records", b.Ebb("consume", "keyed").Succeeds(t), "1\n")

	long := strings.Repeat("x", 2<<20) + "\n"
	stderr := b.Ebb("produce", "long").WithInput("short\n"+long).Fails(t, 1, "line 2", "longer", "Wrote 1 record ")
	_, advice, _ := strings.Cut(stderr, "To allow more: ")
	harness.Command{Program: "sh", Args: []string{"-ec", advice}}.Succeeds(t)
	b.Ebb("produce", "long").WithInput(long).Succeeds(t)
	harness.WantEqual(t, "records", b.Ebb("consume", "long").Succeeds(t), "short\n"+long)
}

func TestProduceRefusesAMistakeBeforeItWrites(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopic("orders", 1)
	b.Ebb("produce", "orders", "-", "missing.txt").WithInput("x\n").Fails(t, 1, "missing.txt", "no such file")
	b.Ebb("produce", "orders", "-", "./").WithInput("x\n").Fails(t, 1, "directory", "./*")
	b.Ebb("produce", "orders", "--partition=1").WithInput("x\n").Fails(t, 1, "no partition 1")
	b.Ebb("produce", "my orders").WithInput("x\n").Fails(t, 1, `"my orders" is not a topic name`)

	_, err := b.Admin().AlterBrokerConfigs(harness.Context(t), []kadm.AlterConfig{{Name: "auto.create.topics.enable", Value: new("false")}})
	harness.Must(t, err)
	b.Ebb("produce", "other").WithInput("x\n").Fails(t, 1, "topic create other")
	harness.WantEqual(t, "topics", b.Ebb("topic", "list", "--json").Succeeds(t), `[{"name":"orders","partitions":1,"records":0,"bytes":0}]`+"\n")
}

func TestProduceEndsWhileItsInputStaysOpen(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	startProducer := func(topic string) (*harness.Process, io.Writer) {
		b.CreateTopic(topic, 1)
		produce := b.Ebb("produce", topic, "--timeout=3s")
		r, w := pipe(t)
		produce.Stdin = r
		p := produce.Start(t)
		_, err := io.WriteString(w, "1\n")
		harness.Must(t, err)
		b.Read(topic, 1)
		return p, w
	}

	p, _ := startProducer("interrupted")
	p.Signal(syscall.SIGINT)
	p.WantExit(1)
	harness.WantText(t, p.Stderr.String(), "Wrote 1 record ", "ebb: interrupted")

	p, input := startProducer("abandoned")
	b.Stop()
	_, err := io.WriteString(input, "2\n")
	harness.Must(t, err)
	p.WantExit(1)
	harness.WantText(t, p.Stderr.String(), "Wrote 1 record ", "line 2: not acknowledged")
}
