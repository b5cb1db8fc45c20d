package supervisor

import (
	"context"
	"time"

	"github.com/ebbstream/ebb/internal/jobstore"
)

const (
	// pollInterval is how long a pause that was made through another broker can go unseen.
	pollInterval = 500 * time.Millisecond
	pollTimeout  = 5 * time.Second
)

// Pause stops a job on every broker, until Resume. It applies to this broker by the time
// it returns.
func (s *Supervisor) Pause(ctx context.Context, name, reason string) error {
	return s.changePause(ctx, name, func() error { return s.config.Store.Pause(ctx, reason, name) })
}

// Resume ends a job's pause, if it has one.
func (s *Supervisor) Resume(ctx context.Context, name string) error {
	return s.changePause(ctx, name, func() error { return s.config.Store.Resume(ctx, name) })
}

func (s *Supervisor) changePause(ctx context.Context, name string, write func() error) error {
	if err := s.refresh(ctx); err != nil { // a job that runs elsewhere may be known only from its pause
		return err
	}
	if _, err := s.Job(name); err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}
	return s.refresh(ctx)
}

func (s *Supervisor) poll(ctx context.Context) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		bounded, cancel := context.WithTimeout(ctx, pollTimeout)
		_ = s.refresh(bounded) // the last pauses still apply, and package membership reports the outage
		cancel()
	}
}

// refresh reads the cluster's pauses and applies them.
func (s *Supervisor) refresh(ctx context.Context) error {
	if err := s.refreshing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.refreshing.Release(1)
	cluster, err := s.config.Store.State(ctx)
	if err != nil {
		return err
	}
	for _, j := range s.jobs {
		if err := s.applyPause(j, cluster); err != nil {
			return err
		}
	}
	if !cluster.ForcedShutdown.IsZero() {
		s.forced.Set(float64(cluster.ForcedShutdown.UnixMilli()) / 1000)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cluster = cluster
	return nil
}

// applyPause passes a change of j's pause on to the scheduler. The caller holds
// s.refreshing, which every writer of s.cluster holds too.
func (s *Supervisor) applyPause(j *supervised, cluster jobstore.State) error {
	_, wasPaused := s.cluster.Pauses[j.Name]
	pause, isPaused := cluster.Pauses[j.Name]
	switch {
	case isPaused && !wasPaused:
		s.config.Logger.Info("job paused", "job", j.Name, "reason", pause.Reason)
		if starting := s.cluster.Pauses == nil; starting && j.reported.Lag != nil {
			// A paused job runs no cycle that would set its lag, and a restart must not reset
			// it.
			j.reported.Lag.Behind(cluster.Now.Sub(pause.Since))
		}
		return s.scheduler.Pause(j.Name)
	case wasPaused && !isPaused:
		s.config.Logger.Info("job resumed", "job", j.Name)
		return s.scheduler.Resume(j.Name)
	}
	return nil
}
