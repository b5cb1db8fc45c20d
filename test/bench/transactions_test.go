package bench

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// transactionCosts are the medians of a commit without transactions, of one whose batches open a
// transaction, and of the end of that.
type transactionCosts struct{ plain, opening, end time.Duration }

// BenchmarkAimEndOfATransaction gives the control plane no object store, so the end can upload nothing.
func BenchmarkAimEndOfATransaction(b *testing.B) {
	for _, partitions := range []int{1, 100, 1000} {
		b.Run(fmt.Sprint("partitions=", partitions), func(b *testing.B) {
			measured := samples{}
			for b.Loop() {
				began := time.Now()
				times := measureTransactions(durableStack(b), partitions, 100**benchScale, func() time.Duration { return time.Since(began) })
				measured.add("end-ms", millis(times.end))
				measured.add("end/commit", times.end.Seconds()/times.plain.Seconds())
				measured.add("opening/commit", times.opening.Seconds()/times.plain.Seconds())
			}
			trips := countRoundTrips(durableStack(b), partitions)
			measured.add("commit-trips", float64(trips.plain))
			measured.add("end-trips", float64(trips.end))
			measured.report(b)
		})
	}
}

func TestACommitTakesTwoRoundTripsAndTheEndOfATransactionThree(t *testing.T) {
	t.Parallel()
	harness.WantEqual(t, "round trips", countRoundTrips(harness.SharedStack(t), 10), transactionCosts{plain: 2, opening: 2, end: 3})
}

// countRoundTrips measures by a clock that ticks once for each.
func countRoundTrips(s *harness.Stack, partitions int) transactionCosts {
	var trips atomic.Int64
	proxy := testenv.ProxyPostgres(s.T, s.Database)
	proxy.Rewrite(func(request []byte) []byte {
		trips.Add(1)
		return request
	})
	return measureTransactions(&harness.Stack{T: s.T, Database: proxy.URL}, partitions, 21, func() time.Duration { return time.Duration(trips.Load()) })
}

func measureTransactions(s *harness.Stack, partitions, rounds int, clock func() time.Duration) transactionCosts {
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
		began := clock()
		committed, err := plane.Objects.Commit(ctx, object, partitions*bytesPerExtent, batches)
		took := clock() - began
		harness.Must(t, err)
		harness.WantEqual(t, "extents", len(committed.Extents), partitions)
		return took
	}
	var plains, openings, ends []time.Duration
	for round := range int32(rounds) {
		producer := meta.TransactionalProducer{TransactionalID: "bench", Producer: change.Producer, V2: true}
		plains = append(plains, commit(meta.Batch{ProducerID: idempotent, BaseSequence: round * recordsPerExtent}))
		openings = append(openings, commit(meta.Batch{TransactionalID: "bench", AddsPartition: true, ProducerID: producer.ID, ProducerEpoch: producer.Epoch}))
		began := clock()
		change, err = plane.Transactions.End(ctx, producer, round%2 == 0)
		ends = append(ends, clock()-began)
		harness.Must(t, err)
		harness.WantEqual(t, "control records", len(change.Logs), partitions)
	}
	return transactionCosts{median(plains), median(openings), median(ends)}
}
