package retention

import (
	"context"
	"time"
)

// LogID names one partition's log in a [Store]. An id is not used again for another log.
type LogID int64

// Store is the index of logs that retention works on. Each call is short,
// touches no object store, and returns soon after its context ends. A trim is
// durable when it returns. Several brokers may call one store at the same time.
// Package retentiontest checks a store against this contract.
type Store interface {
	// MarkDue makes up to limit logs due whose policy has changed, and reports
	// whether more wait for that. A store that does this when the policy
	// changes returns false.
	MarkDue(ctx context.Context, limit int) (more bool, err error)

	// Due returns up to limit logs that are due for a trim, the most overdue
	// first. Its cost must not depend on the number of logs that are not due.
	//
	// It adds the logs that would be due but for the minimum interval since their last trim,
	// if that interval ends within early.
	Due(ctx context.Context, limit int, early time.Duration) (Backlog, error)

	// Trim moves the starts of some logs past the records that their policies no longer
	// keep, queues those records' index rows for Purge, and sets when each log is next due:
	// if its start moved, no sooner than minInterval from now. A start never moves back, and
	// never by a policy whose replacement was acknowledged. A minInterval of zero also
	// overrides the interval that the last trim set.
	//
	// It returns one Trimmed for each log whose start moved, even with an error. A
	// log that is gone, is no longer due or is being trimmed by someone else is no
	// error. The logs, at most 100, come together only to share a transaction's
	// cost: after an error, the job passes them again one by one.
	Trim(ctx context.Context, logs []LogID, minInterval time.Duration) ([]Trimmed, error)

	// Postpone makes a due log due after delay instead, so that a log whose trim
	// fails does not stay at the head of the backlog.
	Postpone(ctx context.Context, log LogID, delay time.Duration) error

	// Purge drops about limit index rows that lie below the start of their logs.
	// In the same transaction it queues each object that loses its last
	// reference for deletion. While someone else purges, it returns the zero
	// Purged and no error.
	Purge(ctx context.Context, limit int) (Purged, error)
}

// Backlog is the head of the queue of due logs.
type Backlog struct {
	Logs []LogID       // most overdue first
	Lag  time.Duration // how overdue Logs[0] is, by the store's clock
	More bool          // whether more logs are due than the limit let through
}

// Trimmed tells how many bytes left a log, by the rule that removed them.
type Trimmed struct {
	Log      LogID
	ByTime   int64
	BySize   int64
	Consumed int64 // read by every consumer that counts
}

// Purged tells what one call to [Store.Purge] did.
type Purged struct {
	Rows int  // index rows dropped
	More bool // whether rows are left; without Rows, the next call waits for the next cycle
}
