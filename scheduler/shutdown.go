package scheduler

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// cancelWait is how long Shutdown waits for the cycles that it has cancelled.
const cancelWait = time.Second

// Shutdown stops the scheduler and waits for the running cycles until ctx ends,
// their grace period. Then it logs one warning that names them, cancels their
// contexts and waits at most one second more. It fails only if a job has ignored
// its context: that job is abandoned, and the error names it.
func (s *Scheduler) Shutdown(ctx context.Context) error {
	s.Stop()
	running := s.Wait(ctx)
	if len(running) == 0 {
		return nil
	}
	s.logger.WarnContext(ctx, "shutdown grace is over; cancelling jobs", "jobs", strings.Join(running, ","))
	s.Cancel()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelWait)
	defer cancel()
	if running := s.Wait(ctx); len(running) > 0 {
		return fmt.Errorf("scheduler: abandoned jobs that ignored their context: %s", strings.Join(running, ", "))
	}
	return nil
}

// Stop sets the stop flag and returns at once. No cycle starts after it, and
// those that run end at their next safe point.
func (s *Scheduler) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopped() {
		return
	}
	s.stop()
	s.retireMetrics()
	if s.isStarted() {
		s.timer.Stop()
	}
	for _, e := range s.entries {
		if e.request != nil {
			e.request.complete(Result{}, ErrStopped)
			e.request = nil
		}
		if e.Singleton && e.singleton.unrecorded.Load() != nil {
			s.recordAtStop(e)
		}
	}
	s.closeIfDrained()
}

// closeIfDrained follows the stop and the end of each goroutine. The caller holds s.mu.
func (s *Scheduler) closeIfDrained() {
	if s.isStopped() && s.busy == 0 && s.polls == 0 {
		close(s.drained)
	}
}

// Wait blocks until the scheduler has been stopped and its last cycle has
// returned, or until ctx ends. It returns the names of the jobs that still run, which
// includes a singleton that still tries to store how its last cycle ended.
func (s *Scheduler) Wait(ctx context.Context) (running []string) {
	select {
	case <-s.drained:
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		if e.current != nil || e.cancelRecording != nil {
			running = append(running, e.Name)
		}
	}
	return running
}

// Cancel stops the scheduler, ends the contexts of the running cycles and
// returns at once. They count as cancelled, and log nothing above debug level:
// the caller logs the warning.
func (s *Scheduler) Cancel() {
	s.Stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		if e.current != nil {
			e.current.cancel()
		}
		if e.cancelRecording != nil {
			e.cancelRecording()
		}
	}
}
