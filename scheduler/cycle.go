package scheduler

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"
)

// Cycle tells a running job when to end. Only a [Scheduler] makes one. It is
// valid until [Job.Run] returns, and safe for concurrent use.
type Cycle struct {
	scheduler *Scheduler
	entry     *entry
	pauses    uint64 // the entry's, when the cycle began
	tick      time.Time
	interval  time.Duration
	budgetEnd time.Time
	onDemand  bool
	lease     *lease // nil unless the job is a singleton

	yieldAt        atomic.Pointer[time.Time] // when to make way for another job; zero if none waits
	watchesStop    atomic.Bool               // the job has asked for the channel of Stopped
	progressed     atomic.Bool               // ShouldYield has allowed a unit of work
	yieldedToOther atomic.Bool               // ShouldYield has returned true because another job waits for a worker
	sawStop        atomic.Bool               // the job has been told of the stop
}

// ShouldYield reports whether the job should return now and leave the rest of
// its work to the next cycle: because the scheduler is stopping, the budget is
// spent, the job was paused, or a due job waits for this worker or this lane.
// Once true, it stays true.
//
// Call it once before each unit of work. The first call is false unless the
// scheduler is stopping, so every cycle makes progress, however small its
// budget and however busy the workers.
func (c *Cycle) ShouldYield() bool {
	switch {
	case c.Stopping():
		return true
	case !c.progressed.Swap(true):
		return false
	case !time.Now().Before(c.budgetEnd):
		return true
	case !c.onDemand && c.entry.pauses.Load() != c.pauses:
		return true
	case reached(*c.yieldAt.Load(), time.Now()):
		c.yieldedToOther.Store(true)
	}
	return c.yieldedToOther.Load()
}

// Stopping reports whether the scheduler is stopping. It is for safe points
// inside a unit of work, where a spent budget is no reason to stop.
func (c *Cycle) Stopping() bool {
	if !c.scheduler.isStopped() {
		return false
	}
	c.sawStop.Store(true)
	return true
}

// Stopped returns a channel that is closed when the scheduler begins to stop. It is for
// a job that waits in a select, or gives up a call that is safe to give up.
func (c *Cycle) Stopped() <-chan struct{} {
	c.watchesStop.Store(true)
	return c.scheduler.running.Done()
}

// wasToldOfStop reports whether the job may have ended because of a stop.
func (c *Cycle) wasToldOfStop() bool {
	return c.sawStop.Load() || c.watchesStop.Load() && c.scheduler.isStopped()
}

// Name returns the job's name.
func (c *Cycle) Name() string { return c.entry.Name }

// Tick returns the time of the tick that the cycle works for: the oldest, if some were
// missed. It is the same in each cycle of a singleton's run. For a run that only
// [Scheduler.RunNow] asked for, it is the time at which that began.
func (c *Cycle) Tick() time.Time { return c.tick }

// OnDemand reports whether [Scheduler.RunNow] asked for this cycle.
func (c *Cycle) OnDemand() bool { return c.onDemand }

// Interval returns the time between the job's ticks: with a [Schedule], between the next two.
func (c *Cycle) Interval() time.Duration { return c.interval }

// Logger returns the scheduler's logger, with the job's name as the attribute "job".
func (c *Cycle) Logger() *slog.Logger { return c.scheduler.logger.With("job", c.entry.Name) }

// Cursor returns what a singleton has last saved in this run, on any scheduler. It is
// empty at the start of each run, and for any other job.
func (c *Cycle) Cursor() []byte {
	if c.lease == nil {
		return nil
	}
	return c.lease.savedCursor()
}

// SaveCursor durably stores how far a singleton's run has come, in up to 4 KiB. Once the
// cycle's lease has run out it stores nothing and gives [ErrNotHolder].
func (c *Cycle) SaveCursor(ctx context.Context, cursor []byte) error {
	if c.lease == nil {
		return errors.New("save the cursor: the job is not a singleton")
	}
	if err := c.lease.saveCursor(ctx, cursor); err != nil {
		return fmt.Errorf("save the cursor: %w", err)
	}
	return nil
}

// FencingToken returns a number that is greater in each cycle of a singleton than in any
// before it, and zero for any other job. A system that refuses writes with a lower token
// than it has seen is safe from a holder that was frozen past its lease.
func (c *Cycle) FencingToken() int64 {
	if c.lease == nil {
		return 0
	}
	return c.lease.token
}
