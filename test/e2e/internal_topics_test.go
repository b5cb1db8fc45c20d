package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/test/harness"
)

func listsOffsetsTopicAsInternal(b *harness.Broker) bool {
	b.T.Helper()
	response, err := kmsg.NewPtrMetadataRequest().RequestWith(harness.Context(b.T), b.Direct())
	harness.Must(b.T, err)
	return slices.ContainsFunc(response.Topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == meta.OffsetsTopic && t.IsInternal })
}

func TestCommandsReadTheOffsetsTopicAndSayWhyTheyCannotChangeIt(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		const name = meta.OffsetsTopic
		b := s.Start()
		b.Write("orders", "one")
		harness.CommitOffset(b, "readers", "orders", kadm.Offset{At: 1, LeaderEpoch: -1})
		harness.CommitOffset(b, "readers", name, kadm.Offset{LeaderEpoch: -1})
		harness.WantEqual(t, "listed", listsOffsetsTopicAsInternal(b), true)

		for _, output := range []string{b.Ebb("topic", "list").Succeeds(t), b.Ebb("group", "describe", "readers").Succeeds(t)} {
			harness.WantText(t, output, "orders")
			harness.WantEqual(t, "it is in "+output, strings.Contains(output, name), false)
		}
		harness.WantText(t, b.Ebb("topic", "describe", name).Succeeds(t), "\n49 ", "compact")
		harness.WantEqual(t, "records", b.Ebb("consume", name).Succeeds(t), "")

		for _, change := range []harness.Command{
			b.Ebb("topic", "create", name),
			b.Ebb("topic", "alter", name, "--set", "retention.ms=1d"),
			b.Ebb("topic", "alter", name, "--partitions", "51"),
			b.Ebb("topic", "delete", name),
			b.Ebb("produce", name).WithInput("value\n"),
		} {
			change.Fails(t, 1, `topic "__consumer_offsets" is internal`)
		}
		b.Stop()
	})
}

func TestATopicThatRelease1NamedLikeTheOffsetsTopicStaysOrdinary(t *testing.T) {
	program := harness.Release1(t)
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		const name = meta.OffsetsTopic
		old := startRelease(s, program)
		old.Write(name, "one", "two")
		harness.CommitOffset(old, "readers", name, kadm.Offset{At: 1, LeaderEpoch: -1})
		old.Stop()

		b := s.Start()
		b.Write(name, "three")
		harness.WantEqual(t, "records", asLines(b.Read(name, 3)), "one\ntwo\nthree\n")
		harness.WantText(t, b.Ebb("topic", "list").Succeeds(t), name)
		harness.WantText(t, b.Ebb("group", "describe", "readers").Succeeds(t), name)
		harness.WantEqual(t, "internal", listsOffsetsTopicAsInternal(b), false)

		b.DeleteTopic(name)
		harness.WantEqual(t, "internal after the delete", listsOffsetsTopicAsInternal(b), true)
		harness.WantEqual(t, "offsets after the delete", b.SumOfEndOffsets(name), 0)
		b.Stop()
	})
}

func TestTheOffsetsTopicIsNotListedBesideRelease1(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	old := startRelease(s, harness.Release1(t))
	b := s.Start()
	b.Write("orders", "one")
	harness.CommitOffset(b, "readers", "orders", kadm.Offset{At: 1, LeaderEpoch: -1})
	harness.WantEqual(t, "listed beside release 1", listsOffsetsTopicAsInternal(b), false)
	old.Stop()
	harness.WantEqual(t, "listed after release 1", listsOffsetsTopicAsInternal(b), true)
	b.Stop()
}
