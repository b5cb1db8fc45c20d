package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/ebbstream/ebb/internal/jobmetrics/metricstest"
	"github.com/ebbstream/ebb/scheduler"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

// harness is a scheduler inside a synctest bubble, with a record of what it did.
type harness struct {
	*scheduler.Scheduler
	t        *testing.T
	registry *prometheus.Registry
	epoch    time.Time

	mu     sync.Mutex
	starts map[string][]time.Duration // of each job's cycles, since epoch
	lines  []string                   // logged above info
}

func newHarness(t *testing.T, workers int, specs ...scheduler.Spec) *harness {
	t.Helper()
	return newHarnessWith(t, scheduler.Config{Workers: workers}, specs...)
}

func newHarnessWith(t *testing.T, config scheduler.Config, specs ...scheduler.Spec) *harness {
	t.Helper()
	specs = slices.Clone(specs)
	h := &harness{t: t, registry: prometheus.NewRegistry(), epoch: time.Now(), starts: map[string][]time.Duration{}}
	for i, spec := range specs {
		specs[i].Job = scheduler.JobFunc(func(ctx context.Context, cycle *scheduler.Cycle) (scheduler.Result, error) {
			h.mu.Lock()
			h.starts[spec.Name] = append(h.starts[spec.Name], time.Since(h.epoch))
			h.mu.Unlock()
			return spec.Job.Run(ctx, cycle)
		})
	}
	config.Logger, config.Registerer = slog.New(slog.NewTextHandler(h, &slog.HandlerOptions{Level: slog.LevelInfo + 1})), h.registry
	var err error
	h.Scheduler, err = scheduler.New(config, specs...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		h.Cancel()
		h.Wait(context.WithoutCancel(t.Context()))
	})
	return h
}

func (h *harness) Write(line []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lines = append(h.lines, string(line))
	return len(line), nil
}

// until lets everything happen that is due up to the given time since the epoch.
func (h *harness) until(at time.Duration) {
	time.Sleep(at - time.Since(h.epoch))
	synctest.Wait()
}

func (h *harness) startsOf(job string) []time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.starts[job])
}

func (h *harness) expectStarts(job string, want ...time.Duration) {
	h.t.Helper()
	if got := h.startsOf(job); !slices.Equal(got, want) {
		h.t.Errorf("%s started at %v, want %v", job, got, want)
	}
}

func (h *harness) expectMetric(series string, want float64) {
	h.t.Helper()
	metricstest.Expect(h.t, h.registry, series, want)
}

// expectStatus takes the time of the next cycle since the epoch, or -1 for none.
func (h *harness) expectStatus(job string, next time.Duration, want scheduler.Status) {
	h.t.Helper()
	got, err := h.Status(job)
	gotNext := time.Duration(-1)
	if !got.Next.IsZero() {
		gotNext, got.Next = got.Next.Sub(h.epoch), time.Time{}
	}
	if err != nil || got != want || gotNext != next {
		h.t.Errorf("%s is next due at %v with %+v, %v; want %v with %+v", job, gotNext, got, err, next, want)
	}
}

func (h *harness) ok(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

// expectCycles checks every outcome of a job; those that want omits must be zero.
func (h *harness) expectCycles(job string, want map[string]float64) {
	h.t.Helper()
	for _, outcome := range []string{"ok", "stopped", "cancelled", "error", "panic"} {
		h.expectMetric(fmt.Sprintf("ebb_job_cycles_total{name=%q,outcome=%q}", job, outcome), want[outcome])
	}
}

// expectLog checks that one line was logged above info for each text, and no other.
func (h *harness) expectLog(texts ...string) {
	h.t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.EqualFunc(h.lines, texts, strings.Contains) {
		h.t.Errorf("logged %q, want lines with %q", h.lines, texts)
	}
}

func every(interval time.Duration, name string, job scheduler.JobFunc) scheduler.Spec {
	return scheduler.Spec{Name: name, Job: job, Interval: interval}
}

// takes is a job whose first cycles last the given times, and the rest no time.
func takes(times ...time.Duration) scheduler.JobFunc {
	return func(context.Context, *scheduler.Cycle) (scheduler.Result, error) {
		if len(times) > 0 {
			time.Sleep(times[0])
			times = times[1:]
		}
		return scheduler.Result{}, nil
	}
}

// endless is a job that always has another unit of work.
func endless(unit time.Duration) scheduler.JobFunc {
	return func(_ context.Context, cycle *scheduler.Cycle) (scheduler.Result, error) {
		result := scheduler.Result{More: true}
		for ; !cycle.ShouldYield(); result.Items++ {
			time.Sleep(unit)
		}
		return result, nil
	}
}

func hangs(ctx context.Context, _ *scheduler.Cycle) (scheduler.Result, error) {
	<-ctx.Done()
	return scheduler.Result{}, ctx.Err()
}

// fails is a job whose first n cycles fail.
func fails(n int) scheduler.JobFunc {
	return func(context.Context, *scheduler.Cycle) (scheduler.Result, error) {
		if n--; n >= 0 {
			return scheduler.Result{}, errors.New("no luck")
		}
		return scheduler.Result{}, nil
	}
}

// calendar ticks at each multiple of a duration. A synctest bubble begins at midnight UTC.
type calendar time.Duration

func (c calendar) Next(t time.Time) time.Time {
	return t.Truncate(time.Duration(c)).Add(time.Duration(c))
}

// onlyAt is a calendar that always gives the same time.
type onlyAt time.Time

func (c onlyAt) Next(time.Time) time.Time { return time.Time(c) }
