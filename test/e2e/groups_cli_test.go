package e2e

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func TestAGroupFromItsFirstReadToItsDeletion(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	run := func(args string) string { return collapseSpaces(b.Ebb(strings.Fields(args)...).Succeeds(t)) }
	b.CreateTopic("orders", 2)
	b.Ebb("produce", "orders", "-p1").WithInput("a\nb\nc\nd\n").Succeeds(t)
	harness.WantEqual(t, "no groups", run("group list --json"), "[]")

	harness.WantEqual(t, "first read", run("consume orders --group readers --from 1 --count 2"), "b c")
	harness.WantEqual(t, "list", run("group list"), "GROUP STATE MEMBERS LAG readers Empty 0 1")
	harness.WantText(t, run("group describe readers"), "readers Empty -", "orders 1 3 4 1 -")
	harness.WantEqual(t, "second read", run("consume orders --group readers"), "d")
	harness.WantEqual(t, "read at the end", run("consume orders --group readers"), "")

	harness.WantEqual(t, "dry run", run("group reset readers --to start --dry-run"), "TOPIC PARTITION OLD NEW LAG orders 0 - 0 0 orders 1 4 0 4")
	harness.WantEqual(t, "reset", run("group reset readers --to -3 -p1 --json"), `[{"topic":"orders","partition":1,"old":4,"new":1,"lag":3}]`)
	run("topic trim orders -p1 --before 2")
	harness.WantEqual(t, "lag after a trim", run("group list --json"), `[{"name":"readers","state":"Empty","members":0,"lag":2}]`)
	stdout, stderr := b.Ebb("consume", "orders", "--group=readers").Run(t, 0)
	harness.WantEqual(t, "read after the reset", stdout, "c\nd\n")
	harness.WantText(t, stderr, "Offsets 1 to 1 of partition 1 were deleted")

	harness.WantEqual(t, "delete", run("group delete readers"), `Group "readers" deleted.`)
	harness.WantEqual(t, "delete again", run("group delete readers --if-exists --json"), `{"name":"readers","result":"absent"}`)
	for _, args := range []string{"group describe readers", "group delete readers", "group reset readers --to end"} {
		b.Ebb(strings.Fields(args)...).Fails(t, 1, `group "readers" does not exist`, "group list")
	}
	b.Stop()
}

func TestAGroupWithMembersIsShownAndLeftAlone(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.Write("orders", "old")
	follower := b.Ebb("consume", "orders", "--group=readers", "--follow").Start(t)
	awaitOutput(t, follower, "old\n")

	var group struct {
		State      string
		Lag        int64
		Members    []struct{ ID, Host string }
		Partitions []struct{ Member string }
	}
	testenv.Eventually(t, "the follower to commit", func() bool {
		harness.Must(t, json.Unmarshal([]byte(b.Ebb("group", "describe", "readers", "--json").Succeeds(t)), &group))
		return group.Lag == 0
	})
	if group.State != "Stable" || len(group.Members) != 1 || group.Partitions[0].Member != group.Members[0].ID {
		t.Fatalf("the group is %+v", group)
	}
	harness.WantText(t, collapseSpaces(b.Ebb("group", "describe", "readers").Succeeds(t)), "readers Stable range", group.Members[0].ID+" - ebb 127.0.0.1 1")
	b.Ebb("group", "reset", "readers", "--to=start").Fails(t, 1, "has members: stop its consumers first")
	b.Ebb("group", "delete", "readers").Fails(t, 1, "has members: stop its consumers first")

	b.Write("orders", "new")
	awaitOutput(t, follower, "old\nnew\n")
	follower.Signal(syscall.SIGINT)
	follower.WantExit(0)
	harness.WantEqual(t, "after the signal", collapseSpaces(b.Ebb("group", "list").Succeeds(t)), "GROUP STATE MEMBERS LAG readers Empty 0 0")
}

func TestGroupNamesStayTextAndBadOnesAreRefused(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.Write("orders", "one")
	b.Ebb("group", "reset", "a'\x1b[2J", "--topic=orders", "--to=start").Succeeds(t)
	harness.WantText(t, collapseSpaces(b.Ebb("group", "list").Succeeds(t)), `a'\x1b[2J Empty 0 1`)

	for _, args := range []string{"consume orders --group \xff", "group describe \xff", "group delete \xff", "group reset \xff --to end"} {
		b.Ebb(strings.Fields(args)...).Fails(t, 1, "is not a group name")
	}
	b.Ebb("consume", "orders", "--group=readers", "-p0").Fails(t, 2, "--partition can't be used with --group")
	b.Ebb("group", "reset", "readers", "--topic=orders", "--to=2").Fails(t, 1, "offset 2 is beyond the end")
}
