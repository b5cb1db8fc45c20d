package supervisor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ebbstream/ebb/internal/jobreport"
	"github.com/ebbstream/ebb/scheduler"
)

// idlePause follows a cycle that left work but did none, as when another broker holds it.
const idlePause = 100 * time.Millisecond

// Run asks for a job's cycles, one after another.
type Run struct {
	Job string
	// Limit is the time after which no further cycle starts. One always does.
	Limit time.Duration
	// Force runs a job that is paused, and leaves it paused.
	Force bool
}

// Ran tells what a [Run] did.
type Ran struct {
	Cycles           int
	scheduler.Result       // More is that of the last cycle
	jobreport.Freed        // by all of the job's cycles that began on this broker meanwhile
	Err              error // what cut the run short
}

// Run runs a job until it has nothing left, fails, is paused or reaches the limit.
// Runs of one job take turns. An error means that no cycle ran.
func (s *Supervisor) Run(ctx context.Context, run Run) (Ran, error) {
	deadline := time.Now().Add(run.Limit)
	j, err := s.find(run.Job)
	if err != nil {
		return Ran{}, err
	}
	if err := j.running.Acquire(ctx, 1); err != nil {
		return Ran{}, err
	}
	defer j.running.Release(1)
	if err := s.refresh(ctx); err != nil { // a pause through another broker may be a moment old
		return Ran{}, err
	}

	var ran Ran
	tally := new(jobreport.Tally)
	j.tally.Store(tally)
	defer j.tally.Store(nil)
	ran.Err = s.repeat(ctx, run, deadline, &ran)
	ran.Freed = tally.Freed()
	if ran.Cycles == 0 {
		return Ran{}, ran.Err
	}
	return ran, nil
}

func (s *Supervisor) repeat(ctx context.Context, run Run, deadline time.Time, ran *Ran) error {
	for {
		if err := s.checkPause(run); err != nil {
			return err
		}
		result, err := s.scheduler.RunNow(ctx, run.Job)
		if errors.Is(err, scheduler.ErrStopped) {
			return err
		}
		ran.Cycles++
		ran.Items, ran.More = ran.Items+result.Items, result.More
		if err != nil || !result.More || !time.Now().Before(deadline) {
			return err
		}
		if result.Items == 0 {
			select {
			case <-time.After(idlePause):
			case <-ctx.Done():
			}
		}
	}
}

// checkPause makes a run respect a pause, which may be all that keeps data from
// being deleted, and may be someone else's.
func (s *Supervisor) checkPause(run Run) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch pause, paused := s.cluster.Pauses[run.Job]; {
	case !paused || run.Force:
		return nil
	case pause.Reason != "":
		return fmt.Errorf("%w (%q)", ErrPaused, pause.Reason)
	}
	return ErrPaused
}
