// Package supervisor adds cluster-wide control and status to one broker's scheduler. It
// applies the cluster's job pauses, keeps a history of recent cycles, runs a job on
// request until it has no work left, and records a forced shutdown.
//
// It uses only the scheduler's public API.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"

	"github.com/ebbstream/ebb/internal/dbclass"
	"github.com/ebbstream/ebb/internal/jobmetrics"
	"github.com/ebbstream/ebb/internal/jobreport"
	"github.com/ebbstream/ebb/internal/jobstore"
	"github.com/ebbstream/ebb/scheduler"
)

// recordTimeout fits within the time that a broker gives its stores to close.
const recordTimeout = 400 * time.Millisecond

// Errors that a request for a job can return, in addition to [scheduler.ErrUnknownJob] and
// [scheduler.ErrStopped].
var (
	ErrPaused          = errors.New("the job is paused")
	ErrNotOnThisBroker = errors.New("this broker does not run the job")
)

// Store is what a [Supervisor] needs of [jobstore.Store].
type Store interface {
	State(ctx context.Context) (jobstore.State, error)
	Pause(ctx context.Context, reason string, jobs ...string) error
	Resume(ctx context.Context, job string) error
	RecordForcedShutdown(ctx context.Context) error
}

// Config describes a [Supervisor]. It has no defaults.
type Config struct {
	Store Store
	Jobs  []scheduler.Spec
	// Known names jobs that can be paused from here even if they only run elsewhere.
	Known []string

	// These are passed on to the scheduler. Hook runs within the supervisor's own.
	Hook       scheduler.HookFunc
	Singletons scheduler.SingletonStore
	Instance   string
	Workers    int
	Logger     *slog.Logger
	Registerer prometheus.Registerer
}

// Supervisor is safe for concurrent use.
type Supervisor struct {
	config    Config
	scheduler *scheduler.Scheduler
	jobs      []*supervised
	forced    prometheus.Gauge

	refreshing  *semaphore.Weighted // serializes refresh, so that older state never replaces newer
	stopPolling context.CancelFunc
	polling     sync.WaitGroup

	mu       sync.Mutex // guards the rest, and the jobs' histories
	cluster  jobstore.State
	busy     []bool    // by worker
	graceEnd time.Time // zero until the shutdown
}

// supervised is a job of this broker.
type supervised struct {
	scheduler.Spec
	history
	reported jobreport.Report // zero unless the job is built in

	running *semaphore.Weighted             // held by a call of Run
	tally   atomic.Pointer[jobreport.Tally] // of that call; nil between them
}

// Open makes a scheduler for the jobs and pauses those that the cluster has
// paused. The caller starts and stops the scheduler, and then calls Close.
func Open(ctx context.Context, config Config) (_ *Supervisor, err error) {
	s := &Supervisor{
		config: config, refreshing: semaphore.NewWeighted(1), busy: make([]bool, len(config.Jobs)),
		forced: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "ebb_forced_shutdown_timestamp_seconds",
			Help: "Unix time at which a broker of the cluster last outran its shutdown grace; zero if none has.",
		}),
	}
	for _, spec := range config.Jobs {
		s.jobs = append(s.jobs, &supervised{Spec: spec, reported: jobreport.Of(spec.Job), running: semaphore.NewWeighted(1)})
	}
	s.scheduler, err = scheduler.New(scheduler.Config{
		Hook: scheduler.HookFunc(s.around), Singletons: config.Singletons, Instance: config.Instance,
		Workers: config.Workers, Logger: config.Logger, Registerer: config.Registerer,
	}, config.Jobs...)
	if err != nil {
		return nil, err
	}
	if err := jobmetrics.Register(config.Registerer, s.forced); err != nil {
		return nil, err
	}
	if err := s.refresh(ctx); err != nil {
		return nil, err
	}
	polls, stopPolling := context.WithCancel(dbclass.With(context.WithoutCancel(ctx), dbclass.Jobs))
	s.stopPolling = stopPolling
	s.polling.Go(func() { s.poll(polls) })
	return s, nil
}

// Scheduler is for starting and stopping the jobs. Only the supervisor pauses them.
func (s *Supervisor) Scheduler() *scheduler.Scheduler { return s.scheduler }

// Workers is how many jobs can run at once.
func (s *Supervisor) Workers() int { return s.config.Workers }

// ForcedShutdown is when a broker of the cluster last exceeded its shutdown grace, or
// zero.
func (s *Supervisor) ForcedShutdown() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cluster.ForcedShutdown
}

// Stopping marks the start of a shutdown, which counts as forced if Close is called after
// grace has passed.
func (s *Supervisor) Stopping(grace time.Duration) {
	s.stopPolling()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.graceEnd = time.Now().Add(grace)
}

// Close stops the polling, and needs the control plane open. A process that exits can't be
// scraped, so a forced shutdown is recorded there, for the other brokers and the next
// start to export.
func (s *Supervisor) Close() error {
	s.stopPolling()
	defer s.polling.Wait()
	s.mu.Lock()
	forced := !s.graceEnd.IsZero() && !time.Now().Before(s.graceEnd)
	s.mu.Unlock()
	if !forced {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), recordTimeout)
	defer cancel()
	if err := s.config.Store.RecordForcedShutdown(ctx); err != nil {
		s.config.Logger.Info("no metric will show this forced shutdown", "error", err) // the shutdown has logged its warning already
	}
	return nil
}

// find returns a job of this broker.
func (s *Supervisor) find(name string) (*supervised, error) {
	for _, j := range s.jobs {
		if j.Name == name {
			return j, nil
		}
	}
	if _, err := s.Job(name); err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("%w %s: ask a broker that does", ErrNotOnThisBroker, name)
}
