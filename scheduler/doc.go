// Package scheduler runs background jobs in bounded cycles on a small, fixed
// number of workers, and stops them in bounded time.
//
// # Schedule
//
// A job's ticks lie on start + n × interval of the monotonic clock, the first
// at [Scheduler.Start]. A job never overlaps itself: ticks that pass while it
// runs or waits collapse into one, and the others are counted as missed. The
// job that has been due the longest gets the next free worker.
//
// # Cycles
//
// A cycle gets two separate signals. [Cycle.ShouldYield] is cooperative: the job reads it
// at safe points, and the call in flight completes. The context interrupts that call: it
// ends at the cycle's timeout, or when the grace period of a shutdown runs out.
//
// The scheduler never retries a cycle: a job that fails or panics runs again at
// its next tick. Each failure is counted, and a job's failures are logged at most
// once a minute.
//
// # Shutdown
//
// [Scheduler.Shutdown] is all that most programs need. One that has other work
// to end within the same grace takes its steps one by one: [Scheduler.Stop],
// [Scheduler.Wait] for the grace, [Scheduler.Cancel], and a short Wait again.
// Either way, close what the jobs use only afterwards.
//
// # Testing a job
//
// A scheduler that was never started has no ticks, but [Scheduler.RunNow] works
// on it and runs exactly one cycle. Call Stop from a fake of the job's store to
// stop it at a chosen point.
package scheduler
