package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/test/harness"
)

// BenchmarkAimEndOfATransaction times, in turn, the commit of an object without transactions, that of
// one whose batches open a transaction, and the end of that. The control plane has no object store here, so
// the end can upload nothing.
func BenchmarkAimEndOfATransaction(b *testing.B) {
	for _, partitions := range []int{1, 100, 1000} {
		b.Run(fmt.Sprint("partitions=", partitions), func(b *testing.B) {
			measured := samples{}
			for b.Loop() {
				plain, opening, end := timeTransactions(durableStack(b), partitions, 100**benchScale)
				measured.add("end-ms", millis(end))
				measured.add("end/commit", end.Seconds()/plain.Seconds())
				measured.add("opening/commit", opening.Seconds()/plain.Seconds())
			}
			measured.report(b)
		})
	}
}

func timeTransactions(s *harness.Stack, partitions, rounds int) (plain, opening, end time.Duration) {
	t, ctx, plane := s.T, s.T.Context(), openControlPlane(s)
	topic, err := plane.Topics.Create(ctx, meta.NewTopic{Name: "orders", Partitions: partitions})
	harness.Must(t, err)
	idempotent, err := plane.Cluster.NewProducerID(ctx)
	harness.Must(t, err)
	change, err := plane.Transactions.Init(ctx, "bench", meta.NoProducer(), 60_000)
	harness.Must(t, err)

	commit := func(prototype meta.Batch) time.Duration {
		batches := make([]meta.Batch, partitions)
		for i, log := range topic.Logs {
			batches[i] = prototype
			batches[i].Log, batches[i].Position, batches[i].Size, batches[i].Records = log, int32(i)*bytesPerExtent, bytesPerExtent, recordsPerExtent
		}
		object, err := plane.Objects.Reserve(ctx, time.Minute)
		harness.Must(t, err)
		began := time.Now()
		committed, err := plane.Objects.Commit(ctx, object, partitions*bytesPerExtent, batches)
		took := time.Since(began)
		harness.Must(t, err)
		harness.WantEqual(t, "extents", len(committed.Extents), partitions)
		return took
	}
	var plains, openings, ends []time.Duration
	for round := range int32(rounds) {
		producer := meta.TransactionalProducer{TransactionalID: "bench", Producer: change.Producer, V2: true}
		plains = append(plains, commit(meta.Batch{ProducerID: idempotent, BaseSequence: round * recordsPerExtent}))
		openings = append(openings, commit(meta.Batch{TransactionalID: "bench", AddsPartition: true, ProducerID: producer.ID, ProducerEpoch: producer.Epoch}))
		began := time.Now()
		change, err = plane.Transactions.End(ctx, producer, round%2 == 0)
		ends = append(ends, time.Since(began))
		harness.Must(t, err)
		harness.WantEqual(t, "control records", len(change.Logs), partitions)
	}
	return median(plains), median(openings), median(ends)
}
