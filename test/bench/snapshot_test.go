package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/test/harness"
)

// BenchmarkAimHeldSnapshot makes the commits of 8 minutes at the default flush interval, back to back, while another
// session holds a snapshot. It compares the last with those before the snapshot. A produce
// waits for a flush and its commit, so produce-held/free adds the interval to both.
func BenchmarkAimHeldSnapshot(b *testing.B) {
	const flushInterval, sampled = 250 * time.Millisecond, 50
	for _, partitions := range []int{100, 1000} {
		b.Run(fmt.Sprint("partitions=", partitions), func(b *testing.B) {
			measured := samples{}
			for b.Loop() {
				s := durableStack(b)
				commit := newCommitter(s, partitions)
				mean := func(commits int) (total time.Duration) { // not the median: many rows leave their pages at once
					for range commits {
						total += commit()
					}
					return total / time.Duration(commits)
				}
				free, holder := mean(sampled), s.PostgresConn()
				_, err := holder.Exec(b.Context(), `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM logs`)
				harness.Must(b, err)
				mean(int(8*time.Minute/flushInterval) - sampled)
				held := mean(sampled)
				harness.Must(b, holder.Close(b.Context()))

				measured.add("free-ms", millis(free))
				measured.add("held-ms", millis(held))
				measured.add("produce-held/free", (flushInterval+held).Seconds()/(flushInterval+free).Seconds())
			}
			measured.report(b)
		})
	}
}

// newCommitter returns a function that times a commit with an idempotent batch for each partition of a new topic.
func newCommitter(s *harness.Stack, partitions int) func() time.Duration {
	t, ctx, plane := s.T, s.T.Context(), openControlPlane(s)
	topic, err := plane.Topics.Create(ctx, meta.NewTopic{Name: "orders", Partitions: partitions})
	harness.Must(t, err)
	producer, err := plane.Cluster.NewProducerID(ctx)
	harness.Must(t, err)
	var round int32
	return func() time.Duration {
		object, err := plane.Objects.Reserve(ctx, time.Minute)
		harness.Must(t, err)
		batches := idempotentBatches(topic, producer, round)
		round++
		began := time.Now()
		committed, err := plane.Objects.Commit(ctx, object, partitions*bytesPerExtent, batches)
		took := time.Since(began)
		harness.Must(t, err)
		harness.WantEqual(t, "extents", len(committed.Extents), partitions)
		return took
	}
}
