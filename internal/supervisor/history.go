package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ebbstream/ebb/internal/dbclass"
	"github.com/ebbstream/ebb/internal/jobreport"
	"github.com/ebbstream/ebb/scheduler"
)

const (
	// Window is how long a job's cycles are kept. Its last few are kept however old they
	// are.
	Window = time.Minute
	// maxCycles bounds the history of a job that runs more cycles than this within the
	// window.
	maxCycles = 512
)

// Cycle is one cycle of a job.
type Cycle struct {
	Job     string
	Worker  int // from 0
	Began   time.Time
	Took    time.Duration // so far, if it is running
	Running bool
	scheduler.Result
	Failure string // empty unless it failed
}

func (c Cycle) ended() time.Time { return c.Began.Add(c.Took) }

// history is the recent cycles of one job.
type history struct {
	cycles  []Cycle // that have ended, the oldest first
	current *Cycle
}

// around is the scheduler's hook. It records the cycle, and passes it on to [Config.Hook].
func (s *Supervisor) around(ctx context.Context, cycle *scheduler.Cycle, job scheduler.Job) (result scheduler.Result, err error) {
	j, err := s.find(cycle.Name())
	if err != nil {
		return result, err
	}
	s.begin(j)
	failure := errors.New("panicked: see the broker's log") // replaced if the job returns
	defer func() { s.end(j, result, failure) }()

	ctx = dbclass.With(ctx, dbclass.Jobs)
	result, err = s.config.Hook.Around(jobreport.NewContext(ctx, j.tally.Load()), cycle, job)
	failure = cmp.Or(err, ctx.Err())
	return result, err
}

// begin attributes the cycle to the first idle worker, as the scheduler counts its workers
// but does not number them.
func (s *Supervisor) begin(j *supervised) {
	s.mu.Lock()
	defer s.mu.Unlock()
	worker := slices.Index(s.busy, false) // there is an entry for each job
	s.busy[worker] = true
	j.current = &Cycle{Job: j.Name, Worker: worker, Began: time.Now(), Running: true}
}

func (s *Supervisor) end(j *supervised, result scheduler.Result, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, now := *j.current, time.Now()
	c.Running, c.Took, c.Result = false, now.Sub(c.Began), result
	if failure != nil {
		c.Failure = fmt.Sprintf("%.500v", failure)
	}
	s.busy[c.Worker], j.current = false, nil

	j.cycles = append(j.cycles, c)
	for len(j.cycles) > maxCycles || len(j.cycles) > saturatedStreak && now.Sub(j.cycles[0].ended()) > Window {
		j.cycles = j.cycles[1:]
	}
}

// recent returns the cycles that ended within the window.
func (h *history) recent(now time.Time) []Cycle {
	cycles := h.cycles
	for len(cycles) > 0 && now.Sub(cycles[0].ended()) > Window {
		cycles = cycles[1:]
	}
	return cycles
}

// Cycles lists the cycles that run now or ended within the [Window], by their start.
func (s *Supervisor) Cycles() (cycles []Cycle, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now = time.Now()
	for _, j := range s.jobs {
		cycles = append(cycles, j.recent(now)...)
		if j.current != nil {
			running := *j.current
			running.Took = now.Sub(running.Began)
			cycles = append(cycles, running)
		}
	}
	slices.SortStableFunc(cycles, func(a, b Cycle) int { return a.Began.Compare(b.Began) })
	return cycles, now
}
