package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/test/harness"
)

// compressibleLines shrink under every codec even one at a time: clients send a
// batch as it is if compression does not pay.
func compressibleLines(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintln(&text, i, strings.Repeat("ebb and flow ", 40))
	}
	return text.String()
}

// wantStored checks a topic's records, and the codec of the batches that hold them.
func wantStored(t *testing.T, b *harness.Broker, topic, lines string, codec int) {
	t.Helper()
	records := b.Read(topic, strings.Count(lines, "\n"))
	harness.WantEqual(t, "records of "+topic, asLines(records), lines)
	for i, record := range records {
		if got := int(record.Attrs.CompressionType()); got != codec || record.Offset != int64(i) {
			t.Errorf("record %d of %s has offset %d and codec %d, want codec %d", i, topic, record.Offset, got, codec)
			return
		}
	}
}

func TestFranzGoWritesWithEveryAcksValueAndCodec(t *testing.T) {
	modes := map[string][]kgo.Opt{
		"idempotent": {kgo.RequiredAcks(kgo.AllISRAcks())},
		"all":        {kgo.RequiredAcks(kgo.AllISRAcks()), kgo.DisableIdempotentWrite()},
		"leader":     {kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite()},
		"no-ack":     {kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite()},
	}
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b, lines := s.Start(), compressibleLines(40)
		for mode, options := range modes {
			for number, codec := range harness.Codecs {
				topic := mode + "." + codec.Name
				client := b.Client(append([]kgo.Opt{
					kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic(topic),
					kgo.ProducerBatchCompression(codec.Franz), kgo.ProducerBatchMaxBytes(8 << 10), // several batches
				}, options...)...)
				var records []*kgo.Record
				for line := range strings.Lines(lines) {
					records = append(records, kgo.StringRecord(strings.TrimSuffix(line, "\n")))
				}
				harness.Must(t, client.ProduceSync(harness.Context(t), records...).FirstErr())
				wantStored(t, b, topic, lines, number)
				client.Close()
			}
		}
		b.Stop()
	})
}
