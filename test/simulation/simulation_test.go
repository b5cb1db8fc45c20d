package simulation

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// steps is the length of a run, before it comes to rest.
const steps = 6000

// A simulation is one run. Its methods are for its own goroutine, unless they say otherwise.
type simulation struct {
	t      *testing.T
	seed   uint64
	random *rand.Rand
	began  time.Time
	trace  []string
	counts counts

	faultRate float64 // for each call
	tuning    tuning

	*cluster
	calls     calls
	processes []*process // that are alive
	brokers   [3]*broker // nil for one that is down
	tasks     []*task
	running   sync.WaitGroup // the tasks, and what closes the brokers that have crashed

	model     *model
	changed   bool // whether a store may have, since the last check
	producers []*producer
	operator  operator
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	s := &simulation{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), began: time.Now(), counts: counts{}, model: newModel()}
	s.tuning = s.drawTuning()
	s.cluster = openCluster(t)
	return s
}

func (s *simulation) close() {
	s.crashAll()
	s.running.Wait()
	s.cluster.close()
}

func (s *simulation) run() {
	// A cluster's first broker starts alone.
	s.startBroker(0)
	s.finishTasks()
	s.producers = newProducers()
	s.faultRate = oneOf(s, 0.03, 0.08, 0.15)
	for range steps {
		s.step()
	}
	s.faultRate = 0
	s.rest()
}

// step lets one call through, starts one task or lets time pass.
func (s *simulation) step() {
	ready := s.ready()
	switch {
	case len(ready) > 0 && !s.chance(0.25):
		s.serve(oneOf(s, ready...))
	case len(ready) == 0 && s.chance(0.1):
		s.idle(oneOf(s, 300*time.Millisecond, time.Second, 3*time.Second, 10*time.Second, 25*time.Second))
	case s.chance(0.002) && !slices.ContainsFunc(s.processes, (*process).isSpared):
		d := oneOf(s, time.Minute, 6*time.Minute, 3*time.Hour)
		s.tracef("all is frozen for %v", d)
		s.wait(d)
	default:
		s.startTask()
	}
	s.settle()
}

// settle waits until every goroutine is blocked, and takes in what has happened.
func (s *simulation) settle() {
	for {
		synctest.Wait()
		s.calls.admit()
		if c := s.calls.inOpenTransaction(); c != nil {
			s.serve(c)
			continue
		}
		if s.changed {
			s.changed = false
			s.check()
		}
		if !s.endTasks() {
			return
		}
	}
}

// idle lets time pass without new tasks. It injects no fault, which would mostly meet a poll.
func (s *simulation) idle(d time.Duration) {
	defer func(rate float64) { s.faultRate = rate }(s.faultRate)
	s.faultRate = 0
	for end := time.Now().Add(d); time.Now().Before(end); s.settle() {
		if ready := s.ready(); len(ready) > 0 {
			s.serve(oneOf(s, ready...))
		} else {
			s.wait(min(time.Until(end), time.Second))
		}
	}
}

// wait adds a little at random, so that no two timers of different steps end together.
func (s *simulation) wait(d time.Duration) {
	time.Sleep(d + time.Duration(s.random.Int64N(int64(time.Millisecond))))
}

func (s *simulation) startTask() {
	b := s.brokers[s.random.IntN(len(s.brokers))]
	switch {
	case s.operator.restoring:
		s.continueRestore()
	case b == nil:
		s.startBroker(slices.Index(s.brokers[:], nil))
	case !b.serving:
	default:
		oneOf(s, s.produce, s.produce, s.produce, s.produce, s.runJob, s.runJob, s.runJob, s.runJob, s.consume, s.operate, s.operate)(b)
	}
	s.wait(0)
}

// A task is something that a client or an operator asks of a process.
type task struct {
	name string
	done chan func()
}

// start runs work on a goroutine of its own, where it must not touch the model. What it returns
// may, and runs on the simulation's. Only one task of a name runs at a time.
func (s *simulation) start(name string, p *process, work func(ctx context.Context) (then func())) {
	if s.isRunning(name) {
		return
	}
	s.tracef("%s: %s begins", p.name, name)
	t := &task{name, make(chan func(), 1)}
	s.tasks = append(s.tasks, t)
	p.tasks.Add(1)
	s.running.Go(func() {
		defer p.tasks.Done()
		t.done <- work(p.ctx)
	})
}

func (s *simulation) isRunning(name string) bool {
	return slices.ContainsFunc(s.tasks, func(t *task) bool { return t.name == name })
}

// endTasks reports whether any had ended.
func (s *simulation) endTasks() (ended bool) {
	for _, t := range slices.Clone(s.tasks) {
		if len(t.done) > 0 {
			ended, s.tasks = true, remove(s.tasks, t)
			(<-t.done)()
		}
	}
	return ended
}

// finishTasks serves calls until no task is left, and none waits that could be served.
func (s *simulation) finishTasks() {
	for range 100_000 {
		s.settle()
		switch ready := s.ready(); {
		case len(ready) > 0:
			s.serve(oneOf(s, ready...))
		case len(s.tasks) > 0:
			s.wait(time.Second)
		default:
			return
		}
	}
	s.failf("the tasks do not end")
}

func (s *simulation) chance(p float64) bool { return s.random.Float64() < p }

func oneOf[T any](s *simulation, choices ...T) T { return choices[s.random.IntN(len(choices))] }

func remove[T comparable](all []T, one T) []T {
	return slices.DeleteFunc(all, func(other T) bool { return other == one })
}

func (s *simulation) tracef(format string, args ...any) {
	s.trace = append(s.trace, fmt.Sprintf("%12.6f ", time.Since(s.began).Seconds())+fmt.Sprintf(format, args...))
}

func (s *simulation) failf(format string, args ...any) {
	s.t.Helper()
	s.t.Fatalf("%s\nViolation: %s\nTo see it again: make simulate SEED=%d SEEDS=1",
		lines(s.trace[max(len(s.trace)-*traced, 0):]), fmt.Sprintf(format, args...), s.seed)
}

func (s *simulation) must(err error) {
	s.t.Helper()
	if err != nil {
		s.failf("%v", err)
	}
}

func lines(trace []string) string { return strings.Join(trace, "\n") }

// counts tells how often each thing has happened.
type counts map[string]int

func (c counts) add(more counts) {
	for what, n := range more {
		c[what] += n
	}
}

func (c counts) String() string {
	var text strings.Builder
	for _, what := range slices.Sorted(maps.Keys(c)) {
		fmt.Fprintf(&text, "\n%9d %s", c[what], what)
	}
	return text.String()
}
