package compat

import (
	"strings"
	"syscall"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func TestCompatToolsManageAClassicGroup(t *testing.T) { manageAGroup(startToolBrokers(t), "classic") }

func TestCompatToolsManageAGroupOfTheConsumerProtocol(t *testing.T) {
	manageAGroup(startToolBrokers(t), "consumer")
}

// manageAGroup takes a group of one protocol through its life.
func manageAGroup(b toolBrokers, protocol string) {
	const (
		describe = "consumer-groups --describe --group readers"
		reset    = "consumer-groups --reset-offsets --group readers"
	)
	b.run([]toolStep{
		{line: "topics --create --topic orders --config retention.ms=-1", want: "Created topic orders."},
		{line: "verifiable-producer --topic orders --max-messages 10 --message-create-time 1700000000000", compare: only(`"acked":\d+`), want: `"acked":10`},
		{line: describe, refused: "GroupIdNotFoundException"},
		{
			line: "console-consumer --topic orders --group readers --from-beginning --max-messages 4 --command-property group.protocol=" + protocol,
			want: "0\n1\n2\n3",
		},
		{line: describe, want: "readers orders 0 4 10 6 - - -"},
	}...)

	kafka, ebb := b.start("verifiable-consumer --topic orders --group-id readers --verbose --group-protocol "+protocol, "")
	members := []*harness.Process{kafka, ebb}
	for _, member := range members {
		testenv.Eventually(b.t, "a member to commit the end", func() bool { return strings.Contains(verifiableEvents(member.Stdout.String()), "orders-0:10") })
	}
	b.run([]toolStep{
		{line: "consumer-groups --list --state stable --type " + protocol, want: "readers"},
		{line: "consumer-groups --list --state empty", want: "GROUP STATE"},
		{line: "groups --list", want: "readers"},
		{line: "consumer-groups --describe --all-groups --verbose", want: "readers orders 0 - 10 10 0"},
		{line: describe + " --members --verbose", want: "orders:0"},
		{line: describe + " --state --verbose", want: "Stable"},
		{line: reset + " --topic orders --to-earliest --execute", want: "can only be reset if the group 'readers' is inactive"},
		{line: "consumer-groups --delete-offsets --group readers --topic orders", refused: "actively subscribed"},
		{line: "consumer-groups --delete --group readers", refused: "GroupNotEmptyException"},
	}...)
	for _, member := range members {
		member.Signal(syscall.SIGTERM)
		member.WantExit(128 + int(syscall.SIGTERM))
		harness.WantEqual(b.t, "the member's events", verifiableEvents(member.Stdout.String()),
			"[startup_complete partitions_assigned 4 5 6 7 8 9 shutdown_requested partitions_revoked shutdown_complete] map[orders-0:10]")
	}

	b.run([]toolStep{
		{line: describe + " --state", want: "Empty 0"},
		{line: reset + " --all-topics --to-earliest --dry-run", want: "readers orders 0 0"},
		{line: reset + " --topic orders:0 --shift-by -3 --execute", want: "readers orders 0 7"},
		{line: reset + " --topic orders --to-current --dry-run --export", want: "orders,0,7"},
		{line: reset + " --topic orders --to-datetime 2020-01-01T00:00:00.000 --execute", want: "readers orders 0 0"},
		{line: reset + " --from-file " + toolFile(b.t, "orders,0,5\n") + " --execute", want: "readers orders 0 5"},
		{line: "consumer-groups --reset-offsets --group new --topic orders --to-latest --execute", want: "new orders 0 10"},
		{line: "consumer-groups --describe --all-groups", want: "readers orders 0 5 10 5"},
		{line: "consumer-groups --list --type --state", compare: inAnyOrder, want: "new Classic Empty"},
		{line: "consumer-groups --delete-offsets --group readers --topic orders", want: "orders 0 Successful"},
		{line: "consumer-groups --delete --group readers --group new", compare: only("was successful"), want: "was successful"},
		{line: "consumer-groups --delete --group readers", refused: "GroupIdNotFoundException"},
		{line: "consumer-groups --list"},
	}...)
}
