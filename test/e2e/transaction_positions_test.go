package e2e

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func TestTheLastRecordsAreCountedFromBeforeTheLastControlRecords(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopic("orders", 1)
	newTransactor(b, "p").begin("a b c").end(kgo.TryCommit)
	harness.WantEqual(t, "the last record", readOrders(b, "--from=-1"), "c")
	cli(b, "topic trim orders --before=-2").Succeeds(t)
	harness.WantEqual(t, "the last two, after a trim", readOrders(b), "b c")
}

func TestConsumeBeginsAtTheRightPlaceWhileATransactionIsOpen(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopic("orders", 1)
	b.Write("orders", "plain")
	open := newTransactor(b, "open").begin("a b c")

	harness.WantEqual(t, "from an offset beyond the stable one", readOrders(b, "--from=2"), "")
	harness.WantEqual(t, "the last record", readOrders(b, "--from=-1"), "plain")
	follower := b.Ebb("consume", "orders", "--from=end", "--follow", "--group=followers", "--count=1").Start(t)
	testenv.Eventually(t, "the follower to commit its place", func() bool {
		committed, err := b.Admin().FetchOffsets(harness.Context(t), "followers")
		return err == nil && len(committed) > 0
	})
	harness.Must(t, open.write("d"))
	open.end(kgo.TryCommit)
	follower.WantExit(0)
	harness.WantEqual(t, "the follower's first record", follower.Stdout.String(), "a\n")
}
