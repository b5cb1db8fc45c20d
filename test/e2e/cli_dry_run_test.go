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
	state := func() string {
		return cli(b, "topic list").Succeeds(t) + cli(b, "topic describe orders").Succeeds(t) + cli(b, "group list").Succeeds(t)
	}
	before := state()

	for _, line := range []string{
		"topic delete orders", "topic trim orders --before end", "topic alter orders --set retention.ms=1", "produce orders",
		"group delete readers", "consume orders -g readers", "jobs pause cleaner", "check --delete-unknown",
	} {
		cli(b, line).WithInput("c\n").WithEnv("EBB_DRY_RUN=true").Fails(t, 2, "EBB_DRY_RUN", "Nothing was changed")
	}
	s.ServeCommand().WithEnv("EBB_DRY_RUN=true").Fails(t, 2, "EBB_DRY_RUN")
	cli(b, "topic delete orders").WithEnv("EBB_DRYRUN=true").Fails(t, 2, "EBB_DRYRUN", "EBB_DRY_RUN")
	for line, want := range map[string]string{
		"consume orders": "a\nb\n", "group reset readers --to end": "orders", "config set --topic orders retention.bytes=0": "would delete",
	} {
		harness.WantText(t, cli(b, line).WithEnv("EBB_DRY_RUN=true").Succeeds(t), want)
	}
	harness.WantEqual(t, "the cluster", state(), before)

	cli(b, "topic delete orders").WithEnv("EBB_DRY_RUN=false").Succeeds(t)
}
