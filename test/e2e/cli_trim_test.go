package e2e

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/test/harness"
)

func stampedAt(value string, at time.Time) *kgo.Record {
	return &kgo.Record{Value: []byte(value), Timestamp: at}
}

func TestTrimByAgeKeepsWhatWasAppendedSince(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	b := s.Start()
	b.CreateTopic("orders", 1)
	producer, longAgo := newBatcher(b, "orders"), time.Now().Add(-48*time.Hour)
	sendTogether(b, producer, stampedAt("old", longAgo))
	sendTogether(b, producer, stampedAt("old and unstamped", time.UnixMilli(-1)))
	_, err := s.PostgresConn().Exec(t.Context(), "UPDATE extents SET appended_at = appended_at - 7200000")
	harness.Must(t, err)
	sendTogether(b, producer, stampedAt("backfilled", longAgo))
	sendTogether(b, producer, stampedAt("unstamped", time.UnixMilli(-1)))

	_, remarks := b.Ebb("topic", "trim", "orders", "--before=1h").Run(t, 0)
	harness.WantEqual(t, "after a trim by age", cli(b, "consume orders").Succeeds(t), "backfilled\nunstamped\n")
	harness.WantText(t, remarks, "2 records")

	anHourAgo := "--before=" + time.Now().Add(-time.Hour).Format(time.RFC3339)
	b.Ebb("topic", "trim", "orders", anHourAgo).Succeeds(t)
	harness.WantEqual(t, "after a trim by timestamp", cli(b, "consume orders").Succeeds(t), "unstamped\n")
}

func TestTrimKeepsARecordThatWasJustDelivered(t *testing.T) {
	t.Parallel()
	b := harness.SharedStack(t).Start()
	b.CreateTopicWith("orders", 1, "delay.enable=true")
	record := harness.RecordWithHeaders("due", "x-delay", "1")
	record.Timestamp = time.Now().Add(-48 * time.Hour)
	sendTogether(b, newBatcher(b, "orders"), record)
	awaitOrdersBounds(b, "0-1")

	for _, before := range []string{"1h", time.Now().Add(-time.Hour).Format(time.RFC3339)} {
		b.Ebb("topic", "trim", "orders", "--before", before).Succeeds(t)
		harness.WantEqual(t, "offsets after --before "+before, partitionBounds(b, "orders"), "0-1")
	}
}

func TestAGroupThatLetsRecordsGoIsNotMovedByAgePastFreshOnes(t *testing.T) {
	t.Parallel()
	b := harness.SharedStack(t).Start()
	b.CreateTopicWith("orders", 1, "retention.consumed.enable=true", "retention.consumed.groups=moved,started")
	sendTogether(b, newBatcher(b, "orders"), stampedAt("unstamped", time.UnixMilli(-1)))
	harness.WantText(t, cli(b, "group reset moved -t orders --to 1h --json").Succeeds(t), `"new":0`)
	harness.WantEqual(t, "records", cli(b, "consume orders -g started --from 1h").Succeeds(t), "unstamped\n")
}
