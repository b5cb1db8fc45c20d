package e2e

import (
	"syscall"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func awaitGroup(b *harness.Broker, group, state string, members int) {
	b.T.Helper()
	admin := b.Admin()
	testenv.Eventually(b.T, "the group to be "+state, func() bool {
		described, err := admin.DescribeGroups(harness.Context(b.T), group)
		return err == nil && described[group].State == state && len(described[group].Members) == members
	})
}

func TestAGroupGoesOnFromWhereItBeganThoughItPrintedNothing(t *testing.T) {
	t.Parallel()
	b := harness.SharedStack(t).Start("--group-initial-delay=1m")
	b.Write("orders", "old")
	first := cli(b, "consume orders -g new --from end --follow").Start(t)
	awaitGroup(b, "new", "PreparingRebalance", 1)
	first.Kill()

	offsets, err := b.Admin().FetchOffsets(harness.Context(t), "new")
	harness.Must(t, err)
	harness.WantEqual(t, "offset of a consumer that was killed before it had a partition", offsets["orders"][0].At, 1)
}

func TestRecordsWrittenWhileAGroupIsStoppedArePrinted(t *testing.T) {
	t.Parallel()
	b := harness.SharedStack(t).Start("--group-initial-delay=0")
	b.Write("orders", "old")
	b.Write("other", "one")
	// With a member in the group already, only a member can commit.
	neighbor := cli(b, "consume other -g new --follow").Start(t)
	awaitOutput(t, neighbor, "one\n")

	follow := cli(b, "consume orders -g new --from end --follow")
	first := follow.Start(t)
	admin := b.Admin()
	testenv.Eventually(t, "the consumer to commit where it begins", func() bool {
		offsets, err := admin.FetchOffsets(harness.Context(t), "new")
		_, committed := offsets.Lookup("orders", 0)
		return err == nil && committed
	})
	first.Signal(syscall.SIGINT)
	first.WantExit(0)
	harness.WantEqual(t, "first run", first.Stdout.String(), "")

	b.Write("orders", "1", "2", "3", "4", "5")
	awaitOutput(t, follow.Start(t), "1\n2\n3\n4\n5\n")
}
