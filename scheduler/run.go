package scheduler

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/ebbstream/ebb/internal/logthrottle"
)

// outcome is how a cycle ended, as its metric label has it.
type outcome string

const (
	outcomeOK        outcome = "ok"
	outcomeStopped   outcome = "stopped"   // returned at a safe point, after a stop
	outcomeCancelled outcome = "cancelled" // still ran when the grace ended
	outcomeError     outcome = "error"     // failed or timed out
	outcomePanic     outcome = "panic"

	// outcomeSkipped is no cycle and has no series: a singleton's lease was not to be had.
	outcomeSkipped outcome = "skipped"
)

// run is one cycle as the scheduler sees it. Only its goroutine changes it.
type run struct {
	entry   *entry
	request *request // nil unless RunNow asked for it
	cancel  context.CancelFunc
	began   time.Time
	waited  time.Duration // for a worker
	cycle   Cycle

	outcome  outcome // empty until the job has returned
	result   Result
	err      error
	stack    string      // of a panic
	observed observation // a singleton's state, as last read
}

// execute runs the job and reports how that went. uncancelled has no deadline, and ends
// only if a shutdown cancels the cycle.
func (r *run) execute(uncancelled context.Context) {
	ctx, cancel := context.WithTimeout(uncancelled, r.entry.Timeout)
	defer cancel()
	defer func() {
		// Checking the outcome also catches runtime.Goexit, which recover does not.
		if value := recover(); r.outcome == "" {
			r.outcome, r.err, r.stack = outcomePanic, fmt.Errorf("panic: %v", value), string(debug.Stack())
		}
		if r.outcome == outcomeSkipped {
			return
		}
		r.release(uncancelled)
		took := time.Since(r.began)
		r.entry.metrics.observe(r.outcome, r.saturated(), took)
		r.log(took)
	}()
	defer r.warnIfTimeoutIsIgnored(uncancelled).Stop()

	var err error
	if r.entry.Singleton {
		err = r.acquire(ctx)
	}
	if errors.Is(err, errNotDue) || errors.Is(err, ErrNotHolder) {
		r.outcome, r.err = outcomeSkipped, err
		return
	}
	r.entry.metrics.startDelay.Observe(r.waited.Seconds())
	if err == nil {
		r.result, err = r.cycle.scheduler.hook.Around(ctx, &r.cycle, r.entry.Job)
	}
	r.outcome, r.err = r.classify(ctx, err)
}

// warnIfTimeoutIsIgnored returns a timer to stop when the job has returned. Nothing else
// would tell of a cycle that never does.
func (r *run) warnIfTimeoutIsIgnored(uncancelled context.Context) *time.Timer {
	return time.AfterFunc(r.entry.timeoutPlus(cancelWait), func() {
		if _, ok := r.entry.timeoutLog.Allow(); ok && uncancelled.Err() == nil {
			r.cycle.Logger().Warn("job ignores its timeout, and keeps its worker", "timeout", r.entry.Timeout)
		}
	})
}

// classify checks the context before the job's error, because drivers report
// the end of a context with errors of their own, and a job may not report it at all.
func (r *run) classify(ctx context.Context, err error) (outcome, error) {
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return outcomeCancelled, fmt.Errorf("cancelled by shutdown: %w", withCause(err, context.Canceled))
	case ctx.Err() != nil:
		return outcomeError, fmt.Errorf("timed out after %v: %w", r.entry.Timeout, withCause(err, ctx.Err()))
	case err != nil:
		return outcomeError, err
	case r.cycle.wasToldOfStop():
		return outcomeStopped, nil
	}
	return outcomeOK, nil
}

// withCause returns an error that matches cause, and err if there is one.
func withCause(err, cause error) error {
	switch {
	case err == nil:
		return cause
	case errors.Is(err, cause):
		return err
	}
	return fmt.Errorf("%w: %w", cause, err)
}

func (r *run) failed() bool { return r.outcome == outcomeError || r.outcome == outcomePanic }

func (r *run) failure() string {
	if !r.failed() {
		return ""
	}
	return fmt.Sprintf("%.500v", r.err)
}

// mayCatchUp reports whether the next cycle needs no tick. Without progress it would spin.
func (r *run) mayCatchUp() bool {
	return r.entry.CatchUp && r.outcome == outcomeOK && r.result.More && r.result.Items > 0
}

// saturated reports whether the job left work behind for lack of time or
// capacity. What a shutdown leaves behind says nothing about either.
func (r *run) saturated() bool {
	return r.result.More && r.outcome != outcomeStopped && r.outcome != outcomeCancelled
}

func (r *run) log(took time.Duration) {
	attrs := []slog.Attr{
		slog.String("job", r.entry.Name),
		slog.String("outcome", string(r.outcome)),
		slog.Int("items", r.result.Items),
		slog.Duration("took", took),
	}
	if r.err != nil {
		attrs = append(attrs, slog.Any("error", r.err))
	}
	level, message := slog.LevelDebug, "job cycle ended"
	switch {
	case r.outcome == outcomePanic:
		message = "job panicked"
		level, attrs = throttled(&r.entry.panicLog, append(attrs, slog.String("stack", r.stack)))
	case r.outcome == outcomeError:
		message = "job failed"
		level, attrs = throttled(&r.entry.errorLog, attrs)
	case r.saturated():
		message = "job cycle left work behind"
	case r.outcome == outcomeOK && r.result.Items == 0:
		return // idle cycles would flood a debug log
	}
	r.cycle.scheduler.logger.LogAttrs(context.Background(), level, message, attrs...)
}

// throttled returns the level for a failure's log line, and its final attributes. One
// failure a minute is logged as an error, whatever its text: those of one lasting
// fault differ by ids, addresses and times.
func throttled(throttle *logthrottle.Throttle, attrs []slog.Attr) (slog.Level, []slog.Attr) {
	suppressed, ok := throttle.Allow()
	if !ok {
		return slog.LevelDebug, attrs
	}
	if suppressed > 0 {
		attrs = append(attrs, slog.Int("suppressed", suppressed))
	}
	return slog.LevelError, attrs
}
