package e2e

import (
	"testing"
	"time"

	"github.com/ebbstream/ebb/test/harness"
)

func TestASlipInACommandDeletesNothing(t *testing.T) {
	t.Parallel()
	b := harness.SharedStack(t).Start()
	b.Write("orders", "a")
	nextYear := time.Now().AddDate(1, 0, 0).Format(time.RFC3339)
	cli(b, "topic trim orders --before "+nextYear).Fails(t, 2, "future")
	cli(b, "topic trim orders --before end --partition=").Fails(t, 2, "--partition", "empty")
	cli(b, "topic trim orders --before end").WithEnv("EBB_PARTITION=").Fails(t, 2, "EBB_PARTITION", "empty")
	cli(b, "topic trim orders --before 7d --before end").Fails(t, 2, "--before", "more than once")
	harness.WantText(t, cli(b, "help topic delete -- orders").Succeeds(t), "Usage")
	harness.WantEqual(t, "offsets", partitionBounds(b, "orders"), "0-1")
}
