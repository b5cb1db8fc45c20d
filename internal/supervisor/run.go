package supervisor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ebbstream/ebb/internal/jobreport"
	"github.com/ebbstream/ebb/scheduler"
)

// idleBackoff is the wait after a cycle that left work but did none, as when another
// broker has locked it.
const idleBackoff = 100 * time.Millisecond

// RunRequest asks for a job's cycles, one after another.
type RunRequest struct {
	Job string
	// Limit is the time after which no further cycle starts. The first always starts.
	Limit time.Duration
	// Force runs a job that is paused, and leaves it paused.
	Force bool
}

// RunResult is the result of [Supervisor.Run].
type RunResult struct {
	Cycles           int
	scheduler.Result       // More is that of the last cycle
	jobreport.Freed        // by all of the job's cycles that began on this broker meanwhile
	Err              error // the error that ended the run early
}

// Run runs a job until it has no work left, fails, is paused or reaches the limit. Runs of
// one job are serialized. An error means that no cycle ran.
func (s *Supervisor) Run(ctx context.Context, run RunRequest) (RunResult, error) {
	deadline := time.Now().Add(run.Limit)
	j, err := s.find(run.Job)
	if err != nil {
		return RunResult{}, err
	}
	if err := j.running.Acquire(ctx, 1); err != nil {
		return RunResult{}, err
	}
	defer j.running.Release(1)
	if err := s.refresh(ctx); err != nil { // another broker may have just paused the job
		return RunResult{}, err
	}

	var ran RunResult
	tally := new(jobreport.Tally)
	j.tally.Store(tally)
	defer j.tally.Store(nil)
	ran.Err = s.repeat(ctx, run, deadline, &ran)
	ran.Freed = tally.Freed()
	if ran.Cycles == 0 {
		return RunResult{}, ran.Err
	}
	return ran, nil
}

func (s *Supervisor) repeat(ctx context.Context, run RunRequest, deadline time.Time, ran *RunResult) error {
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
			case <-time.After(idleBackoff):
			case <-ctx.Done():
			}
		}
	}
}

// checkPause refuses to run a paused job without Force: the pause may be all that keeps
// data from being deleted, and another operator may have set it.
func (s *Supervisor) checkPause(run RunRequest) error {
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
