package e2e

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/ebbstream/ebb/test/harness"
)

func TestACommitBeyondTheEndLetsNoRecordGoHoweverTheLogGrows(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		b.CreateTopic("queue", 1)
		newDirectClient(b).configure("queue", "retention.consumed.enable", "true")
		startAfterCommit := func(offset int64) int64 {
			t.Helper()
			harness.CommitOffset(b, "workers", "queue", kadm.Offset{At: offset, LeaderEpoch: -1})
			auditCommand(b, "jobs", "run", "retention").Succeeds(t)
			starts, err := b.Admin().ListStartOffsets(harness.Context(t), "queue")
			harness.Must(t, err)
			return starts["queue"][0].Offset
		}
		startAfterCommit(10)
		b.Write("queue", numbered("unread", 12)...)
		harness.WantEqual(t, "start after the same commit again", startAfterCommit(10), 0)
		harness.WantEqual(t, "start after a commit of what was read", startAfterCommit(3), 3)
		b.Stop()
	})
}

func TestACommittedLeaderEpochThatTheClusterHasNotReachedIsNotHandedBack(t *testing.T) {
	t.Parallel()
	b := harness.SharedStack(t).Start()
	b.Write("orders", "one")
	for committed, want := range map[int32]int32{-1: -1, 0: 0, 7: -1} {
		harness.CommitOffset(b, "moved", "orders", kadm.Offset{At: 1, LeaderEpoch: committed})
		offsets, err := b.Admin().FetchOffsets(harness.Context(t), "moved")
		harness.Must(t, err)
		harness.WantEqual(t, "epoch", offsets["orders"][0].LeaderEpoch, want)
	}
	b.Stop()
}
