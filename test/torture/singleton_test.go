package torture

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ebbstream/ebb/scheduler"
	"github.com/ebbstream/ebb/test/harness"
)

const (
	stepsPerRun  = 5
	stepsTimeout = 2 * time.Second // a lease lasts longer
	stepFormat   = "at %d tick %d token %d step %d saved %t\n"
)

// stepsJob is a singleton that prints each step of a run before it saves it, and again after.
func stepsJob() scheduler.Spec {
	run := func(ctx context.Context, cycle *scheduler.Cycle) (result scheduler.Result, err error) {
		done, _ := strconv.Atoi(string(cycle.Cursor())) // empty at first
		report := func(saved bool) {
			fmt.Printf(stepFormat, time.Now().UnixMilli(), cycle.Tick().UnixMilli(), cycle.FencingToken(), done, saved)
		}
		for ; done < stepsPerRun && !cycle.ShouldYield(); result.Items++ {
			done++
			report(false)
			time.Sleep(80 * time.Millisecond)
			// Only the lease may refuse this, and not the cycle's timeout.
			saving, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			err := cycle.SaveCursor(saving, []byte(strconv.Itoa(done)))
			cancel()
			report(err == nil)
			if err != nil {
				return result, err
			}
		}
		result.More = done < stepsPerRun
		return result, nil
	}
	return scheduler.Spec{Name: "torture.steps", Job: scheduler.JobFunc(run), Interval: time.Second, Timeout: stepsTimeout, Singleton: true, CatchUp: true}
}

// step is a line of stepsJob.
type step struct {
	process int
	at      int64
	tick    int64
	token   int64 // the time at which its lease began
	number  int
	saved   bool
}

// singletonSteps gathers what the brokers print. It is safe for concurrent use.
type singletonSteps struct {
	mu        sync.Mutex
	processes []*harness.Process
}

func (s *singletonSteps) follow(p *harness.Process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.processes = append(s.processes, p)
}

// read returns the steps in the order of their leases. While brokers run, it may miss some.
func (s *singletonSteps) read() (steps []step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, p := range s.processes {
		for line := range strings.Lines(p.Stdout.String()) {
			next := step{process: i}
			if _, err := fmt.Sscanf(line, stepFormat, &next.at, &next.tick, &next.token, &next.number, &next.saved); err == nil {
				steps = append(steps, next)
			}
		}
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.token, b.token) })
	return steps
}

// stepViolations allows a step to be repeated until a save of it has succeeded. A save that
// failed may have taken effect too.
func stepViolations(steps []step) (found []string) {
	for i := 1; i < len(steps); i++ {
		last, s := steps[i-1], steps[i]
		again := s.tick == last.tick && s.number == last.number
		next := s.tick == last.tick && s.number == last.number+1 || s.tick > last.tick && last.number == stepsPerRun && s.number == 1
		overlap := s.token == last.token || s.at < min(last.at, last.token+stepsTimeout.Milliseconds())
		switch {
		case overlap && s.process != last.process:
			found = append(found, fmt.Sprintf("two holders: %+v and %+v", last, s))
		case again && last.saved:
			found = append(found, fmt.Sprintf("repeated step: %+v follows %+v", s, last))
		case !again && !next:
			found = append(found, fmt.Sprintf("step out of turn: %+v follows %+v", s, last))
		}
	}
	return found
}

// check is for when the brokers have exited.
func (s *singletonSteps) check(t *testing.T) {
	steps := s.read()
	violations := stepViolations(steps)
	for _, violation := range violations[:min(len(violations), 10)] {
		t.Error(violation)
	}
	t.Logf("%d violations in %d singleton runs and %d takeovers", len(violations), finishedRuns(steps), takeovers(steps))
}

func finishedRuns(steps []step) (n int) {
	for _, s := range steps {
		if s.saved && s.number == stepsPerRun {
			n++
		}
	}
	return n
}

// takeovers counts how often a broker follows another that has not saved its step.
func takeovers(steps []step) (n int) {
	for i := 1; i < len(steps); i++ {
		if !steps[i-1].saved && steps[i].process != steps[i-1].process {
			n++
		}
	}
	return n
}

func TestTheStepsNameEachKindOfViolation(t *testing.T) {
	tried, saved := step{tick: 7, token: 1, number: 4}, step{tick: 7, token: 1, number: 4, saved: true}
	for _, c := range []struct {
		want  string
		steps []step
	}{
		{"", []step{tried, saved, {tick: 7, token: 1, number: 5}, {process: 1, tick: 8, token: 2, number: 1}}},
		{"", []step{tried, {process: 1, tick: 7, token: 2, number: 4}}},
		{"", []step{{at: 5000, tick: 7, token: 1, number: 4}, {process: 1, at: 3002, tick: 7, token: 3001, number: 4}}},
		{"two holders", []step{{at: 90, tick: 7, token: 1, number: 4}, {process: 1, at: 50, tick: 7, token: 49, number: 4}}},
		{"two holders", []step{tried, {process: 1, tick: 7, token: 1, number: 4}}},
		{"repeated step", []step{saved, {tick: 7, token: 2, number: 4}}},
		{"step out of turn", []step{saved, {tick: 7, token: 2, number: 2}}},
		{"step out of turn", []step{saved, {tick: 8, token: 2, number: 1}}},
	} {
		if got, _, _ := strings.Cut(strings.Join(stepViolations(c.steps), ", "), ":"); got != c.want {
			t.Errorf("%+v: want %q, got %q", c.steps, c.want, got)
		}
	}
}
