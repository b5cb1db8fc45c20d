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
// A [Spec] can change that: a Schedule gives ticks by the calendar, a Lane keeps jobs
// apart, CatchUp lets a backlog use spare workers, and MaxBackoff spaces out failures.
//
// # Cycles
//
// A cycle gets two separate signals. [Cycle.ShouldYield] is cooperative: the job reads it
// at safe points, and the call in flight completes. The context interrupts that call: it
// ends at the cycle's timeout, or when the grace period of a shutdown runs out.
//
// A cycle yields to a due job that has no worker once that has waited for a quarter of its
// own budget, or 250 ms if that is less. It yields at once if there is only one worker, or
// if the job waits for its lane.
//
// A job that fails or panics runs again at its next tick, or after its backoff. Each
// failure is counted, and a job's failures are logged at most once a minute.
//
// # Singletons
//
// The ticks of a [Spec.Singleton] belong to the cluster, and go by the clock of its
// [SingletonStore]. Each gets one run, on whichever scheduler asks first, and ticks that
// pass while none is up get one run between them. With an Interval, the first tick is when
// the cluster first sees the job.
//
// A run is finished by the first cycle that returns neither an error nor More, so a job
// that stops early must return More. Until then further cycles go on from the cursor that
// the job has saved: at once after a stop, after the backoff if there is one, and
// otherwise at the next tick or after the length of a lease, whichever is sooner. With
// CatchUp, a spare worker of any scheduler goes on before then.
//
// Each cycle holds a lease, which lasts for its Timeout and half as much again, but at
// most 5 s longer. So a cycle's context ends before another can begin, and after a crash
// the run waits for that long. What was done after the last [Cycle.SaveCursor] is then
// done again, so it must be safe to repeat.
//
// If the store is down when a run finishes, the scheduler records that once the store is
// back, and at a stop tries for up to 5 s more. The last cycle is repeated only if that
// fails, or if the lease has run out and another scheduler reaches the store first.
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
