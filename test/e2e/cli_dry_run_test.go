package e2e

import (
	"testing"

	"github.com/ebbstream/ebb/test/harness"
)

func TestNothingChangesUnderTheDryRunVariable(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	b := s.Start()
	b.Write("orders", "a", "b")
	cli(b, "consume orders -g readers -n 1").Succeeds(t)
	cli(b, "user set shop").WithInput("a password\n").Succeeds(t)
	cli(b, "quota set --user shop --produce 1MiB").Succeeds(t)
	state := func() string {
		return cli(b, "user list").Succeeds(t) + cli(b, "quota list").Succeeds(t) +
			cli(b, "topic list").Succeeds(t) + cli(b, "topic describe orders").Succeeds(t) + cli(b, "group list").Succeeds(t)
	}
	before := state()

	for _, line := range []string{"produce orders", "consume orders -g readers", "jobs pause cleaner", "topic create other"} {
		cli(b, line).WithInput("c\n").WithEnv("EBB_DRY_RUN=true").Fails(t, 2, "EBB_DRY_RUN", "Nothing was changed")
	}
	s.ServeCommand().WithEnv("EBB_DRY_RUN=true").Fails(t, 2, "EBB_DRY_RUN")
	cli(b, "topic delete orders").WithEnv("EBB_DRYRUN=true").Fails(t, 2, "EBB_DRYRUN", "EBB_DRY_RUN")
	for line, want := range map[string]string{
		"consume orders": "a\nb\n", "group reset readers --to end": "orders", "config set --topic orders retention.bytes=0": "would delete",
		"topic delete orders": "with 2 records", "topic trim orders --before end": "delete 2 records", "group delete readers": "with 1 offset",
		"topic alter orders --set retention.ms=1 --partitions 2": "to 1ms", "check --delete-unknown": "No findings",
		"user delete shop": "would delete user shop", "quota delete --user shop": "1 MiB/s",
	} {
		harness.WantText(t, cli(b, line).WithEnv("EBB_DRY_RUN=true").Succeeds(t), want)
	}
	cli(b, "user delete bank --dry-run").Fails(t, 1, "does not exist")
	cli(b, "quota delete --user bank --dry-run").Fails(t, 1, "no such quota")
	harness.WantEqual(t, "the cluster", state(), before)

	cli(b, "topic delete orders").WithEnv("EBB_DRY_RUN=false").Succeeds(t)
}
