package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/ebbstream/ebb/internal/supervisor"
	"github.com/ebbstream/ebb/scheduler"
)

// ErrJobPaused means that a job did not run because the cluster has paused it.
var ErrJobPaused = supervisor.ErrPaused

// RunJob runs one cycle of a built-in or extra job on this broker, without waiting
// for its tick, and returns what the cycle did. Call it again while the result has
// More. The end of ctx ends the wait, but not the cycle.
//
// Beside the job's own errors, it gives [ErrJobPaused], [scheduler.ErrUnknownJob]
// for a job that this broker does not run, and [scheduler.ErrStopped] once
// [Broker.Shutdown] has begun.
func (b *Broker) RunJob(ctx context.Context, name string) (scheduler.Result, error) {
	ran, err := b.supervisor.Run(ctx, supervisor.RunRequest{Job: name})
	if err != nil {
		return scheduler.Result{}, b.jobError("run", name, err)
	}
	return ran.Result, ran.Err
}

// PauseJob stops a job on every broker of the cluster, as `ebb jobs pause` does.
// The pause outlasts restarts, and operators see its reason, which may be empty.
// A cycle that is running ends at its next safe point, which may be after the call
// has returned. Other brokers follow within a second.
//
// It gives [scheduler.ErrUnknownJob] for a name that is neither built in, extra
// nor paused, and [scheduler.ErrStopped] after [Broker.Shutdown].
func (b *Broker) PauseJob(ctx context.Context, name, reason string) error {
	return b.jobError("pause", name, b.supervisor.Pause(ctx, name, reason))
}

// ResumeJob ends a job's pause, whoever made it, and does nothing if there is none.
// Its errors are those of [Broker.PauseJob].
func (b *Broker) ResumeJob(ctx context.Context, name string) error {
	return b.jobError("resume", name, b.supervisor.Resume(ctx, name))
}

// jobError translates the supervisor's error, if any, to one that a caller can match.
func (b *Broker) jobError(verb, name string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, supervisor.ErrNotOnThisBroker):
		err = fmt.Errorf("%w: this broker does not run it", scheduler.ErrUnknownJob)
	case b.phase.Load() == stopping: // err may be that of the closed control plane
		err = scheduler.ErrStopped
	}
	return fmt.Errorf("%s job %s: %w", verb, name, err)
}
