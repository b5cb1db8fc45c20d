package scheduler

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const defaultWorkers = 2

var (
	// ErrUnknownJob means that a scheduler has no job of the given name.
	ErrUnknownJob = errors.New("unknown job")

	// ErrStopped means that a cycle did not run because the scheduler has stopped.
	ErrStopped = errors.New("the scheduler has stopped")
)

// Config configures a [Scheduler]. The zero value works.
type Config struct {
	Workers int          // how many cycles may run at once; 2 by default
	Logger  *slog.Logger // [slog.Default] by default
	Hook    Hook         // wraps every cycle; nil for none

	// Registerer takes the metrics, and nil exposes none. They stay there after a stop,
	// until another scheduler replaces them.
	Registerer prometheus.Registerer

	// Singletons is the store that a [Spec.Singleton] needs.
	Singletons SingletonStore
	// Instance names this scheduler as the holder of a singleton. It is only for people to
	// read. The default is the host's name and the process id.
	Instance string
}

// Scheduler runs a fixed set of jobs. It is safe for concurrent use, and can't
// be started again once stopped.
type Scheduler struct {
	workers int
	logger  *slog.Logger
	metrics *metrics
	hook    Hook
	entries []*entry
	drained chan struct{} // closed once the scheduler has stopped and none of its goroutines runs

	// running is the stop flag. It is cancelled under mu, and read without it.
	running context.Context
	stop    context.CancelFunc

	mu    sync.Mutex  // never held while a job or the logger runs
	timer *time.Timer // fires at the next tick of any job; nil before Start
	busy  int         // cycles running
	polls int         // goroutines that follow a singleton
}

// New returns a scheduler for specs. No tick passes until [Scheduler.Start].
func New(config Config, specs ...Spec) (*Scheduler, error) {
	if config.Workers < 0 {
		return nil, fmt.Errorf("scheduler: %d workers: the number must be positive", config.Workers)
	}
	s := &Scheduler{
		workers: cmp.Or(config.Workers, defaultWorkers),
		logger:  cmp.Or(config.Logger, slog.Default()),
		metrics: newMetrics(),
		hook:    config.Hook,
		drained: make(chan struct{}),
	}
	if s.hook == nil {
		s.hook = HookFunc(nil)
	}
	for _, spec := range specs {
		if err := s.add(spec.withDefaults(), config); err != nil {
			return nil, fmt.Errorf("scheduler: %w", err)
		}
	}
	s.running, s.stop = context.WithCancel(context.Background())
	if err := s.registerMetrics(config.Registerer); err != nil {
		return nil, fmt.Errorf("scheduler: %w", err)
	}
	return s, nil
}

func (s *Scheduler) add(spec Spec, config Config) error {
	if err := spec.validate(); err != nil {
		return fmt.Errorf("job %q: %w", spec.Name, err)
	}
	if _, err := s.lookup(spec.Name); err == nil {
		return fmt.Errorf("two jobs are named %q", spec.Name)
	}
	e := &entry{Spec: spec, metrics: s.metrics.forJob(spec.Name)}
	if spec.Singleton {
		if config.Singletons == nil {
			return fmt.Errorf("job %q is a singleton, which needs Config.Singletons", spec.Name)
		}
		e.singleton = &singleton{Spec: spec, store: config.Singletons, instance: cmp.Or(config.Instance, defaultInstance()), id: rand.Text()}
	}
	s.entries = append(s.entries, e)
	return nil
}

func defaultInstance() string {
	host, _ := os.Hostname() // the process id alone will do
	return fmt.Sprintf("%s/%d", host, os.Getpid())
}

// isStarted is for a caller that holds s.mu.
func (s *Scheduler) isStarted() bool { return s.timer != nil }

func (s *Scheduler) isStopped() bool { return s.running.Err() != nil }

// Start begins the schedule, with a first tick at once for every job that has an
// Interval and is not a Singleton. It does nothing on a scheduler that has been
// started or stopped.
func (s *Scheduler) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStarted() || s.isStopped() || len(s.entries) == 0 {
		return
	}
	now := time.Now()
	for _, e := range s.entries {
		e.start(now)
		if e.Singleton {
			s.polls++
			go s.poll(e)
		}
	}
	s.timer = time.AfterFunc(0, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.dispatch()
	})
	s.dispatch()
}

// RunNow runs one cycle of the named job as soon as a worker is free, and
// returns its result. The cycle starts after the call does, so it waits for one
// that is running; callers that wait together share a cycle. The ticks stay
// where they were.
//
// It works on a paused job and before Start. After Stop it runs nothing and
// returns [ErrStopped]. The end of ctx ends the wait, but not the cycle. A singleton
// that runs on another scheduler gives [ErrNotHolder].
//
// If a singleton's cycle returns More, only RunNow goes on with that run for the next 5 s.
// So calling it again while there is More gives one run.
func (s *Scheduler) RunNow(ctx context.Context, name string) (Result, error) {
	if err := ctx.Err(); err != nil {
		return Result{}, err
	}
	e, err := s.lookup(name)
	if err != nil {
		return Result{}, err
	}
	req, err := s.requestCycle(e)
	if err != nil {
		return Result{}, err
	}
	select {
	case <-req.done:
		return req.result, req.err
	case <-ctx.Done():
		return Result{}, ctx.Err()
	}
}

func (s *Scheduler) requestCycle(e *entry) (*request, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopped() {
		return nil, ErrStopped
	}
	if e.request == nil {
		e.request = &request{at: time.Now(), done: make(chan struct{})}
	}
	req := e.request
	s.dispatch()
	return req, nil
}

// Pause makes the named job ignore its ticks, which don't count as missed. A
// cycle that is running is told to yield, unless RunNow asked for it.
func (s *Scheduler) Pause(name string) error { return s.setPaused(name, true) }

// Resume makes a paused job run again from its next tick. A singleton first makes up
// for the ticks that it has missed, with one run.
func (s *Scheduler) Resume(name string) error { return s.setPaused(name, false) }

func (s *Scheduler) setPaused(name string, paused bool) error {
	e, err := s.lookup(name)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.paused && !paused {
		e.idleSince = time.Now()
	}
	e.paused = paused
	if paused {
		e.pendingSince, e.catchUpSince = time.Time{}, time.Time{}
		e.metrics.paused.Set(1)
		e.pauses.Add(1)
	} else {
		e.metrics.paused.Set(0)
	}
	s.dispatch()
	return nil
}

func (s *Scheduler) lookup(name string) (*entry, error) {
	for _, e := range s.entries {
		if e.Name == name {
			return e, nil
		}
	}
	return nil, fmt.Errorf("%w %q", ErrUnknownJob, name)
}
