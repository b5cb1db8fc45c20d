package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ebbstream/ebb/internal/jobreport"
	"github.com/ebbstream/ebb/scheduler"
)

const (
	// markChunk is the logs that one transaction makes due.
	markChunk = 1000

	// maxIdleMarks ends a cycle's calls to MarkDue when so many in a row have made no log
	// due. The store can't say whether they got anywhere.
	maxIdleMarks = 20

	// trimBatch is the logs of one call to Trim.
	trimBatch = 100

	// maxConsecutiveFailures is how many logs in a row can be neither trimmed nor postponed
	// before the store is taken to be down, and the cycle tries no more.
	maxConsecutiveFailures = 3
)

// optionalLog is a log or none. Every LogID, zero too, may name a log.
type optionalLog struct {
	id LogID
	ok bool
}

func (o optionalLog) is(log LogID) bool { return o.ok && o.id == log }

// trims is the trimming half of one cycle.
type trims struct {
	stopwatch
	job         *Enforcer
	cycle       *scheduler.Cycle
	minInterval time.Duration // zero in an on-demand cycle

	queue      []LogID
	queueSince time.Time // when the most overdue log of the queue fell due
	retryAlone int       // logs at the head of the queue whose batch has failed
	remaining  int       // logs that the cap still allows
	unmarked   bool      // logs whose policy has changed are not yet due
	unlisted   bool      // due logs did not fit into the queue
	stuck      bool      // the same log was first in two backlogs in a row

	moved               int // logs whose start moved
	failures            int // logs whose trim failed
	consecutiveFailures int // see maxConsecutiveFailures
	idleMarks           int // see maxIdleMarks

	markErr, listErr, batchErr, firstTrimErr, countErr error
}

func (e *Enforcer) newTrims(cycle *scheduler.Cycle) *trims {
	e.failing.expire()
	t := &trims{job: e, cycle: cycle, remaining: e.maxPartitions}
	if !cycle.OnDemand() {
		t.minInterval = e.minInterval
	}
	return t
}

// pending reports whether this cycle has another step to take.
func (t *trims) pending() bool {
	if t.listErr != nil || t.consecutiveFailures >= maxConsecutiveFailures {
		return false
	}
	return len(t.queue) > 0 || (t.unmarked && t.remaining > 0 && t.idleMarks < maxIdleMarks)
}

// behind reports whether work is left, for this cycle or the next.
func (t *trims) behind() bool { return len(t.queue) > 0 || t.unmarked || t.unlisted }

func (t *trims) step(ctx context.Context) {
	if len(t.queue) > 0 {
		t.trimNext(ctx)
		return
	}
	t.mark(ctx)
	t.list(ctx)
}

func (t *trims) mark(ctx context.Context) {
	defer t.addSince(time.Now())
	more, err := t.job.store.MarkDue(ctx, markChunk)
	t.unmarked = more && err == nil
	if err != nil {
		t.markErr = fmt.Errorf("mark partitions due after a policy change: %w", err)
	}
}

func (t *trims) list(ctx context.Context) {
	defer t.addSince(time.Now())
	backlog, err := t.job.store.Due(ctx, t.remaining, t.job.minInterval-t.minInterval)
	if err != nil {
		t.listErr = fmt.Errorf("list due partitions: %w", err)
		return
	}
	t.queue = t.job.failing.putLast(backlog.Logs)
	t.queueSince = time.Now().Add(-backlog.Lag)
	t.remaining -= len(backlog.Logs)
	t.unlisted = backlog.More

	var head optionalLog
	t.idleMarks++
	if len(backlog.Logs) > 0 {
		head, t.idleMarks = optionalLog{id: backlog.Logs[0], ok: true}, 0
	}
	t.job.head, t.stuck = head, head.ok && head == t.job.head

	t.job.lag.Behind(max(backlog.Lag, t.job.failing.overdue()))
	t.noteIfCaughtUp()
}

func (t *trims) trimNext(ctx context.Context) {
	if len(t.queue) == 0 {
		return
	}
	defer t.addSince(time.Now())
	logs := t.nextBatch()
	trimmed, err := t.job.store.Trim(ctx, logs, t.minInterval)
	for _, log := range trimmed {
		t.count(ctx, log)
	}
	switch {
	case err == nil:
		t.consecutiveFailures = 0
		for _, log := range logs {
			delete(t.job.failing, log)
		}
	case len(logs) > 1:
		t.retryAlone = len(logs) // they stay in the queue, to be retried one by one
		t.batchErr = fmt.Errorf("trim %d partitions: %w", len(logs), err)
		return
	default:
		t.postpone(ctx, logs[0], fmt.Errorf("trim log %d: %w", logs[0], err))
	}
	if t.retryAlone == 1 && t.failures == 0 {
		t.noteFailing(logs[0]) // none failed alone, so the last stands for its batch in the lag
	}
	t.queue, t.retryAlone = t.queue[len(logs):], max(t.retryAlone-1, 0)
	t.noteIfCaughtUp()
}

// nextBatch is the head of the queue. A log that may fail goes alone.
func (t *trims) nextBatch() []LogID {
	if t.retryAlone > 0 {
		return t.queue[:1]
	}
	logs := t.queue[:min(len(t.queue), trimBatch)]
	if i := slices.IndexFunc(logs, t.job.failing.has); i >= 0 {
		return logs[:max(i, 1)]
	}
	return logs
}

func (t *trims) count(ctx context.Context, trimmed Trimmed) {
	t.moved++
	if least := min(trimmed.ByTime, trimmed.BySize, trimmed.Consumed); least < 0 {
		t.countErr = fmt.Errorf("trim log %d: the store reports %d bytes", trimmed.Log, least)
		return
	}
	jobreport.FromContext(ctx).Trimmed(int64(trimmed.Log), trimmed.ByTime+trimmed.BySize+trimmed.Consumed)
	t.job.byTime.Add(float64(trimmed.ByTime))
	t.job.bySize.Add(float64(trimmed.BySize))
	t.job.consumed.Add(float64(trimmed.Consumed))
	if t.job.head.is(trimmed.Log) {
		t.job.head, t.stuck = optionalLog{}, false
	}
}

// noteFailing keeps a log in the lag for twice the wait for its retry. By then it has
// either failed again or been trimmed by someone else.
func (t *trims) noteFailing(log LogID) {
	t.job.failing.add(log, t.queueSince, 2*(t.job.minInterval+t.cycle.Interval()))
}

// postpone delays a log whose trim failed, so that it blocks no other.
func (t *trims) postpone(ctx context.Context, log LogID, cause error) {
	t.noteFailing(log)
	if err := t.job.store.Postpone(ctx, log, t.job.minInterval); err != nil {
		cause = fmt.Errorf("%w; postpone it: %w", cause, err)
		t.consecutiveFailures++
	} else {
		t.consecutiveFailures = 0
	}
	t.failures++
	if t.firstTrimErr == nil {
		t.firstTrimErr = cause
	}
}

// noteIfCaughtUp zeroes the lag once every due log has been passed to Trim. That does not
// prove a trim, since a log that another broker has locked is skipped without an error. If
// that broker is frozen, the log is first in one backlog after another, which sets stuck.
func (t *trims) noteIfCaughtUp() {
	if !t.behind() && !t.stuck && len(t.job.failing) == 0 {
		t.job.lag.CaughtUp(t.cycle.Interval())
	}
}

func (t *trims) err() error {
	trimErr := cmp.Or(t.firstTrimErr, t.batchErr) // the error of a single log is more precise
	if t.failures > 1 {
		trimErr = fmt.Errorf("%d partitions failed; the first: %w", t.failures, trimErr)
	}
	return errors.Join(t.markErr, t.listErr, trimErr, t.countErr)
}
