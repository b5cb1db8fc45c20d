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
	"github.com/ebbstream/ebb/internal/jobmetrics/metricstest"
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
			for r := <-started; len(r.logs.Find(slog.LevelDebug, "clients drained")) == 0; time.Sleep(time.Millisecond) {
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
