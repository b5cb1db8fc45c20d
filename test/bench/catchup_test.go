package bench

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/ebbstream/ebb/broker"
	"github.com/ebbstream/ebb/scheduler"
	"github.com/ebbstream/ebb/test/harness"
)

// BenchmarkAimCatchUp gives an hourly job an endless backlog in a broker on PostgreSQL. It
// reports the job's share of a worker, and the latest start of any built-in job.
func BenchmarkAimCatchUp(b *testing.B) {
	const length = 10 * time.Second
	measured := samples{}
	for b.Loop() {
		var (
			mu             sync.Mutex
			worked, latest time.Duration
		)
		backlog := func(_ context.Context, cycle *scheduler.Cycle) (result scheduler.Result, _ error) {
			for ; !cycle.ShouldYield(); result.Items++ {
				time.Sleep(5 * time.Millisecond) // a call to a database
			}
			result.More = true
			return result, nil
		}
		measure := func(ctx context.Context, cycle *scheduler.Cycle, job scheduler.Job) (scheduler.Result, error) {
			began := time.Now()
			result, err := job.Run(ctx, cycle)
			mu.Lock()
			defer mu.Unlock()
			if cycle.Name() == "bench.backlog" {
				worked += time.Since(began)
			} else {
				latest = max(latest, began.Sub(cycle.Tick()))
			}
			return result, err
		}
		s := durableStack(b)
		running, err := broker.Start(b.Context(), broker.Config{
			Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0", ControlPlane: s.Database, ObjectStore: s.Store, Logger: slog.New(slog.DiscardHandler),
			JobHook:   scheduler.HookFunc(measure),
			ExtraJobs: []scheduler.Spec{{Name: "bench.backlog", Job: scheduler.JobFunc(backlog), Interval: time.Hour, Budget: time.Second, CatchUp: true}},
		})
		harness.Must(b, err)
		began := time.Now()
		time.Sleep(length)
		took := time.Since(began)
		harness.Must(b, running.Shutdown())
		measured.add("%-of-a-worker", 100*worked.Seconds()/took.Seconds())
		measured.add("latest-start-ms", float64(latest.Microseconds())/1000)
	}
	measured.report(b)
}
