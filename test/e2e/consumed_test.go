package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// numberedLines are the numbers in [from, to), a line each.
func numberedLines(from, to int) string {
	var text strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintln(&text, i)
	}
	return text.String()
}

// fillQueue writes the numbers below 100 to "orders", ten in each object.
func fillQueue(b *harness.Broker) {
	producer := newBatcher(b, "orders")
	for from := 0; from < 100; from += 10 {
		var records []*kgo.Record
		for i := range 10 {
			records = append(records, harness.RecordWithHeaders(fmt.Sprint(from+i)))
		}
		sendTogether(b, producer, records...)
	}
}

// groupReads has a member join the group, read the numbers in [from, to), commit and leave.
func groupReads(b *harness.Broker, group string, from, to int) {
	b.T.Helper()
	got := b.Ebb("consume", "orders", "--group", group, "--count", fmt.Sprint(to-from)).Succeeds(b.T)
	harness.WantEqual(b.T, "read by "+group, got, numberedLines(from, to))
}

// wantBoundsAfterRetention gives retention its turn first.
func wantBoundsAfterRetention(b *harness.Broker, want string) {
	b.T.Helper()
	awaitWholeCycle(b, "retention")
	harness.WantEqual(b.T, "bounds", partitionBounds(b, "orders"), want)
}

func TestATopicIsTrimmedUpToItsSlowestGroup(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start("--group-initial-delay=0")
		b.CreateTopicWith("orders", 1, "retention.consumed.enable=true")
		fillQueue(b)
		wantBoundsAfterRetention(b, "0-100")

		groupReads(b, "slow", 0, 40)
		awaitOrdersBounds(b, "40-100")
		groupReads(b, "fast", 40, 100)
		wantBoundsAfterRetention(b, "40-100")
		testenv.Eventually(t, "what both have read to go", func() bool { return len(s.DataKeys()) == 6 })
		groupReads(b, "slow", 40, 45)
		awaitOrdersBounds(b, "45-100")

		b.Ebb("group", "delete", "slow").Succeeds(t)
		awaitOrdersBounds(b, "100-100")
		s.AwaitOnlyMarker()
		b.AwaitMetric(`ebb_retention_trimmed_bytes_total{reason="consumed"}`, 1)
		b.Stop()
	})
}

func TestAResetHoldsRecordsAgainOrLetsThemGo(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start("--group-initial-delay=0")
		b.CreateTopicWith("orders", 1, "retention.consumed.enable=true", "retention.consumed.groups=a,b")
		fillQueue(b)
		groupReads(b, "onlooker", 0, 5)
		groupReads(b, "a", 0, 100)
		wantBoundsAfterRetention(b, "0-100") // b counts before it exists

		b.Ebb("group", "reset", "a", "--to=30").Succeeds(t)
		groupReads(b, "b", 0, 100)
		awaitOrdersBounds(b, "30-100")
		groupReads(b, "a", 30, 50)
		awaitOrdersBounds(b, "50-100")
		b.Ebb("group", "reset", "a", "--to=end").Succeeds(t)
		awaitOrdersBounds(b, "100-100")
		b.Stop()
	})
}

func TestAnEmptyGroupHoldsItsRecordsPastTheOffsetsExpiry(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start("--group-initial-delay=0", "--offsets-expiry=1s")
		b.CreateTopicWith("orders", 1, "retention.consumed.enable=true")
		fillQueue(b)
		groupReads(b, "away", 0, 40)
		awaitOrdersBounds(b, "40-100")
		groupReads(b, "fast", 40, 100)

		// This one has been empty for less long, so its end shows that the others' time is up.
		b.Write("other", "one")
		b.Ebb("consume", "other", "--group=holds-nothing").Succeeds(t)
		testenv.Eventually(t, "a group to expire", func() bool {
			return !strings.Contains(b.Ebb("group", "list").Succeeds(t), "holds-nothing")
		})
		wantBoundsAfterRetention(b, "40-100")
		groupReads(b, "away", 40, 100)
		awaitOrdersBounds(b, "100-100")
		b.Stop()
	})
}
