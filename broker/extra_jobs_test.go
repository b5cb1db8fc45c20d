package broker

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/builtin"
	"github.com/ebbstream/ebb/internal/clustermarker"
	"github.com/ebbstream/ebb/internal/jobmetrics/metricstest"
	"github.com/ebbstream/ebb/internal/jobstore"
	"github.com/ebbstream/ebb/internal/supervisor"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/scheduler"
)

// produceToOwnBroker uses a new client, so that the broker must still accept connections.
func produceToOwnBroker(ctx context.Context, value string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(FromContext(ctx).Addr()), kgo.DefaultProduceTopic("t"), kgo.AllowAutoTopicCreation())
	if err != nil {
		return err
	}
	defer client.Close()
	return client.ProduceSync(ctx, kgo.StringRecord(value)).FirstErr()
}

func TestAJobUsesItsBrokerFromItsFirstCycleToItsLast(t *testing.T) {
	onBothStacks(t, func(t *testing.T, config Config) {
		config.ShutdownGrace = time.Hour // so that only the job's end can end the shutdown
		waiting := make(chan struct{})
		first := config
		first.ExtraJobs = []scheduler.Spec{{
			Name: "shop.orders", Interval: time.Hour, Timeout: time.Minute,
			Job: scheduler.JobFunc(func(ctx context.Context, cycle *scheduler.Cycle) (scheduler.Result, error) {
				err := errors.Join(FromContext(ctx).ready(), FromContext(ctx).PauseJob(ctx, "sweeper", ""), produceToOwnBroker(ctx, "first"))
				close(waiting)
				<-cycle.Stopped()
				return scheduler.Result{}, errors.Join(err, produceToOwnBroker(ctx, "last"))
			}),
		}}
		r := startRig(t, first)
		<-waiting
		r.ok(r.Shutdown())
		metricstest.Expect(t, r.series, `ebb_job_cycles_total{name="shop.orders",outcome="stopped"}`, 1)
		if warnings := r.logs.AtLeast(slog.LevelWarn); len(warnings) > 0 {
			t.Fatalf("logged %q", warnings)
		}
		if got := startRig(t, config).consume("t", 2); !slices.Equal(got, []string{"first", "last"}) {
			t.Errorf("the job wrote %q", got)
		}
	})
}

func TestAJobThatOutlastsTheGraceDoesNotKeepClientsFromBeingDrained(t *testing.T) {
	t.Parallel()
	started := make(chan *rig, 1)
	config := embeddedConfig(t)
	config.ShutdownGrace, config.ExtraJobs = 4*time.Second, []scheduler.Spec{{
		Name: "shop.stuck", Interval: time.Hour,
		Job: scheduler.JobFunc(func(ctx context.Context, _ *scheduler.Cycle) (scheduler.Result, error) {
			r := <-started
			for len(r.logs.Find(slog.LevelDebug, "clients drained")) == 0 {
				time.Sleep(time.Millisecond)
			}
			return scheduler.Result{}, ctx.Err()
		}),
	}}
	r := startRig(t, config)
	started <- r
	testenv.Eventually(t, "the job to run", func() bool { return len(started) == 0 })
	r.ok(r.Shutdown())
	metricstest.Expect(t, r.series, `ebb_job_cycles_total{name="shop.stuck",outcome="ok"}`, 1)
}

func TestTheHookWrapsTheBuiltInJobsAndPassesOnItsContext(t *testing.T) {
	t.Parallel()
	type key struct{}
	var seen sync.Map
	config := embeddedConfig(t)
	config.JobHook = scheduler.HookFunc(func(ctx context.Context, cycle *scheduler.Cycle, job scheduler.Job) (scheduler.Result, error) {
		seen.Store(cycle.Name(), FromContext(ctx))
		return job.Run(context.WithValue(ctx, key{}, 7), cycle)
	})
	config.ExtraJobs = []scheduler.Spec{{
		Name: "shop.value", Interval: time.Hour,
		Job: scheduler.JobFunc(func(ctx context.Context, _ *scheduler.Cycle) (scheduler.Result, error) {
			return scheduler.Result{Items: ctx.Value(key{}).(int)}, nil
		}),
	}}
	r := startRig(t, config)
	if result, err := r.RunJob(t.Context(), "shop.value"); result.Items != 7 || err != nil {
		t.Errorf("the cycle gave %+v, %v", result, err)
	}
	for _, job := range builtin.Names() {
		testenv.Eventually(t, "the hook to see "+job, func() bool {
			b, _ := seen.Load(job)
			return b == r.Broker
		})
	}
	if FromContext(t.Context()) != nil {
		t.Error("a context of no cycle has a broker")
	}
}

func TestADailySingletonRunsOnceAcrossRestarts(t *testing.T) {
	onBothStacks(t, func(t *testing.T, config Config) {
		var runs atomic.Int32
		config.ExtraJobs = []scheduler.Spec{{
			Name: "shop.daily", Interval: 24 * time.Hour, Singleton: true,
			Job: scheduler.JobFunc(func(context.Context, *scheduler.Cycle) (scheduler.Result, error) {
				runs.Add(1)
				return scheduler.Result{}, nil
			}),
		}}
		for _, step := range []struct {
			skip time.Duration // of the database's clock
			runs int32
		}{{0, 1}, {time.Hour, 1}, {2 * time.Hour, 1}, {25 * time.Hour, 2}} {
			r := startRig(t, config)
			r.stores.controlPlane.DB.AdvanceClock(step.skip)
			testenv.Eventually(t, "the next run to be hours away", func() bool {
				job, err := r.supervisor.Job("shop.daily")
				r.ok(err)
				return job.Next != nil && *job.Next > time.Hour && job.Holder == "" && runs.Load() >= step.runs
			})
			r.ok(r.Shutdown())
			if got := runs.Load(); got != step.runs {
				t.Fatalf("%d runs after %v, want %d", got, step.skip, step.runs)
			}
		}
	})
}

func TestTheAPIShowsAJobsBackoff(t *testing.T) {
	t.Parallel()
	config := embeddedConfig(t)
	config.ExtraJobs = []scheduler.Spec{{
		Name: "shop.fails", Interval: time.Hour, MaxBackoff: 90 * time.Minute,
		Job: scheduler.JobFunc(func(context.Context, *scheduler.Cycle) (scheduler.Result, error) {
			return scheduler.Result{}, errors.New("no")
		}),
	}}
	r := startRig(t, config)
	testenv.Eventually(t, "the backoff to show", func() bool {
		status, body := r.get("/v1/jobs")
		return status == http.StatusOK && strings.Contains(strings.ReplaceAll(body, " ", ""), `"backoff_seconds":5400`)
	})
	if job, _ := r.supervisor.Job("shop.fails"); *job.Next < 80*time.Minute {
		t.Errorf("the next run is in %v", *job.Next)
	}
}

func TestWritesAreFlushedAtAShortIntervalWhileAShutdownWaitsForAJob(t *testing.T) {
	t.Parallel()
	running, finish := make(chan struct{}), make(chan struct{})
	config := embeddedConfig(t)
	config.FlushInterval, config.ShutdownGrace = 10*time.Second, time.Hour
	config.ExtraJobs = []scheduler.Spec{{
		Name: "shop.slow", Interval: time.Hour, Timeout: time.Hour,
		Job: scheduler.JobFunc(func(context.Context, *scheduler.Cycle) (scheduler.Result, error) {
			close(running)
			<-finish
			return scheduler.Result{}, nil
		}),
	}}
	r := startRig(t, config)
	defer close(finish)
	r.topic("t")
	<-running
	go func() { _ = r.Shutdown() }() // the rig's cleanup waits for it
	testenv.Eventually(t, "the shutdown to begin", func() bool { return r.ready() != nil })

	began := time.Now()
	for range 4 {
		r.produce("t", "x")
	}
	if took := time.Since(began); took < 3*stoppingFlushInterval || took >= 3*config.FlushInterval {
		t.Errorf("four writes in turn took %v, want three waits of %v", took, stoppingFlushInterval)
	}
}

func TestABrokerThatRefusesWritesTakesNoLease(t *testing.T) {
	t.Parallel()
	config := embeddedConfig(t)
	config.ExtraJobs = []scheduler.Spec{{
		Name: "shop.daily", Interval: 24 * time.Hour, Singleton: true,
		Job: scheduler.JobFunc(func(context.Context, *scheduler.Cycle) (scheduler.Result, error) { return scheduler.Result{}, nil }),
	}}
	r, other := startRig(t, config), startRig(t, embeddedConfig(t))
	_, err := r.RunJob(t.Context(), "shop.daily")
	r.ok(err)
	marker, err := other.stores.objects.Get(t.Context(), clustermarker.Key, 0, 1000)
	r.ok(err)
	testenv.Eventually(t, "the broker to find another cluster's marker", func() bool {
		r.ok(r.stores.objects.Put(t.Context(), clustermarker.Key, marker))
		return r.stores.fence.Writable() != nil
	})

	state := func() string {
		value, _, err := jobstore.NewSingletons(r.stores.controlPlane.DB).Load(t.Context(), "shop.daily")
		r.ok(err)
		return string(value)
	}
	before := state()
	if _, err := r.RunJob(t.Context(), "shop.daily"); !errors.Is(err, clustermarker.ErrMismatch) {
		t.Errorf("RunJob = %v", err)
	}
	if after := state(); after != before {
		t.Errorf("the singleton's state went from %s to %s", before, after)
	}
}

func TestOneRequestToRunASingletonThatCatchesUpGivesOneRun(t *testing.T) {
	t.Parallel()
	const steps = 4
	var cycles atomic.Int32
	config := embeddedConfig(t)
	config.ExtraJobs = []scheduler.Spec{{
		Name: "shop.steps", Schedule: never{}, Singleton: true, CatchUp: true,
		Job: scheduler.JobFunc(func(ctx context.Context, cycle *scheduler.Cycle) (scheduler.Result, error) {
			cycles.Add(1)
			cursor := append(cycle.Cursor(), 0)
			return scheduler.Result{Items: 1, More: len(cursor) < steps}, cycle.SaveCursor(ctx, cursor)
		}),
	}}
	r := startRig(t, config)
	ran, err := r.supervisor.Run(t.Context(), supervisor.RunRequest{Job: "shop.steps", Limit: 10 * time.Second})
	r.ok(errors.Join(err, ran.Err, r.Shutdown()))
	if ran.Cycles != steps || ran.More || cycles.Load() != steps {
		t.Errorf("the request gave %+v, and the job had %d cycles; want %d", ran, cycles.Load(), steps)
	}
}

// never is a calendar without ticks.
type never struct{}

func (never) Next(time.Time) time.Time { return time.Time{} }
