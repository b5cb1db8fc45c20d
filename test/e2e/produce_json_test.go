package e2e

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/test/harness"
)

// asDumped describes records as a stock client reads them, by partition and offset.
func asDumped(records []*kgo.Record) string {
	slices.SortStableFunc(records, func(a, b *kgo.Record) int { return cmp.Compare(a.Partition, b.Partition) })
	var text strings.Builder
	for _, r := range records {
		fmt.Fprintf(&text, "%d %d %#v %#v %#v\n", r.Partition, r.Timestamp.UnixMilli(), r.Key, r.Value, r.Headers)
	}
	return text.String()
}

func dumpFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "dump.json")
	harness.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestADumpLoadsAgainWhole(t *testing.T) {
	t.Parallel()
	b := harness.SharedStack(t).Start()
	b.CreateTopic("original", 3)
	fields := [][]byte{nil, {}, []byte("é \"q\"\r\n\x00\u202e\ufffd 😀}"), {0xff, 0x00, 0xc3}}
	times := []time.Time{time.UnixMilli(-1), time.UnixMilli(0), time.Now().AddDate(-3, 0, 0), time.Now().AddDate(50, 0, 0), time.Now()}
	var records []*kgo.Record
	for i := range 64 {
		r := &kgo.Record{Topic: "original", Partition: int32(i % 3), Timestamp: times[i%5], Key: fields[i%4], Value: fields[i/4%4]}
		for _, value := range fields[:i/16+1] {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: string(fields[i%4]), Value: value})
		}
		records = append(records, r)
	}
	harness.Must(t, b.ManualPartitionClient().ProduceSync(harness.Context(t), records...).FirstErr())
	var dump strings.Builder
	for partition := range 3 { // so a new topic has to grow after its first record
		dump.WriteString(cli(b, fmt.Sprint("consume original --json -p ", partition)).Succeeds(t))
	}

	cli(b, "produce piped --input json").WithInput(dump.String()).Fails(t, 0, "Wrote 64 records")
	cli(b, "produce filed --input json "+dumpFile(t, dump.String())).Succeeds(t)
	for _, topic := range []string{"piped", "filed"} {
		harness.WantEqual(t, topic, asDumped(b.Read(topic, 64)), asDumped(records))
	}
}

func TestADumpGoesToFewerPartitionsOnlyWhenToldHow(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	var dump strings.Builder
	for i := range 20 {
		fmt.Fprintf(&dump, `{"partition":%d,"key":"k%[1]d","value":"%d"}`+"\n", i%5, i)
	}
	b.CreateTopic("narrow", 2)
	b.CreateTopic("native", 2)
	load := "produce narrow --input json " + dumpFile(t, dump.String())
	cli(b, load).Fails(t, 1, "line 5", "partition 4", "--repartition", "--partitions 5", "Nothing was written")
	cli(b, load+" --repartition").Succeeds(t)
	var native []*kgo.Record
	for i := range 20 {
		native = append(native, &kgo.Record{Topic: "native", Key: fmt.Append(nil, "k", i%5), Value: fmt.Append(nil, i)})
	}
	harness.Must(t, b.Client().ProduceSync(harness.Context(t), native...).FirstErr())
	for _, partition := range []string{"0", "1"} {
		harness.WantEqual(t, partition, cli(b, "consume narrow -p "+partition).Succeeds(t), cli(b, "consume native -p "+partition).Succeeds(t))
	}
	cli(b, "produce huge --input json").WithInput(`{"partition":99999,"value":""}`).Fails(t, 1, "has 1 partition")
}

func TestABadRecordOfADumpIsNamedWithWhatWasWritten(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	const dump = `{"value":"a"}` + "\n\n" + `{"value":"b"}` + "\n" + `{"key":"c",` + "\n" + `{"value":"d"}` + "\n"
	cli(b, "produce orders --input json "+dumpFile(t, dump)).Fails(t, 1, "dump.json, line 4", "not valid JSON", "Nothing was written")
	cli(b, "topic describe orders").Fails(t, 1, "does not exist")
	cli(b, "produce orders --input json").WithInput(dump).Fails(t, 1, "standard input, line 4", "Wrote 2 records", "before that are written")
	harness.WantEqual(t, "the topic", cli(b, "consume orders").Succeeds(t), "a\nb\n")

	b.CreateTopicWith("table", 1, "cleanup.policy=compact", "max.message.bytes=1000")
	for second, cause := range map[string]string{`{"value":"v"}`: "no key", `{"key":"k","value":"` + strings.Repeat("v", 1000) + `"}`: "max.message.bytes"} {
		cli(b, "produce table --input json "+dumpFile(t, `{"key":"k","value":"v"}`+"\n"+second)).Fails(t, 1, "line 2", cause, "Nothing was written")
	}
	harness.WantEqual(t, "the table", b.SumOfEndOffsets("table"), 0)
	cli(b, "produce orders --input json --key k").Fails(t, 2, "--key")
	cli(b, "produce orders --repartition").Fails(t, 2, "--input json")
}

func TestALoadTellsWhereTheTopicChangesItsRecords(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopicWith("mail", 1, "dedupe.enable=true", "delay.enable=true", "message.timestamp.type=LogAppendTime")
	_, notes := cli(b, "produce mail --input json").WithInput(`{"value":"plain"}`).Run(t, 0)
	harness.WantEqual(t, "the notes", notes, "Wrote 1 record to mail.\n")
	dump := strings.Repeat(`{"value":"once","timestamp":1,"headers":[{"key":"x-dedupe-id","value":"1"}]}`, 2) +
		`{"value":"later","headers":[{"key":"x-delay","value":"3600000"}]}`
	cli(b, "produce mail --input json").WithInput(dump).Fails(t, 0, "id it has seen is dropped", "waits for its time", "new timestamps")
	harness.WantEqual(t, "the topic", cli(b, "consume mail").Succeeds(t), "plain\nonce\n")
}

func TestALoadGivesUpOnADeadBroker(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopic("orders", 1)
	in, out, err := os.Pipe()
	harness.Must(t, err)
	defer in.Close()
	defer out.Close()
	load := cli(b, "produce orders --input json --timeout 3s")
	load.Stdin = in
	p := load.Start(t)
	write := func() {
		_, err := io.WriteString(out, `{"value":"v","timestamp":1}`+"\n")
		harness.Must(t, err)
	}
	write()
	b.Read("orders", 1)
	b.Kill()
	write()
	p.WantExit(1)
	harness.WantText(t, p.Stderr.String(), "standard input, line ", "not acknowledged")
}
