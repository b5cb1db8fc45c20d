package scheduler

import (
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
	budgetEnd time.Time
	onDemand  bool

	progressed     atomic.Bool // ShouldYield has allowed a unit of work
	yieldedToOther atomic.Bool // ShouldYield has returned true because another job waits for a worker
	sawStop        atomic.Bool // the job has been told of the stop
}

// ShouldYield reports whether the job should return now and leave the rest of
// its work to the next cycle: because the scheduler is stopping, the budget is
// spent, the job was paused, or another job waits for a worker. Once true, it
// stays true.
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
	case c.scheduler.contended.Load():
		c.yieldedToOther.Store(true)
	}
	return c.yieldedToOther.Load()
}

// Stopping reports whether the scheduler is stopping. It is for safe points
// inside a unit of work, where a spent budget is no reason to stop.
func (c *Cycle) Stopping() bool {
	if !c.scheduler.stopped.Load() {
		return false
	}
	c.sawStop.Store(true)
	return true
}

// OnDemand reports whether [Scheduler.RunNow] asked for this cycle.
func (c *Cycle) OnDemand() bool { return c.onDemand }

// Interval returns the time between the job's ticks.
func (c *Cycle) Interval() time.Duration { return c.entry.Interval }

// Logger returns the scheduler's logger, with the job's name as the attribute "job".
func (c *Cycle) Logger() *slog.Logger { return c.scheduler.logger.With("job", c.entry.Name) }
