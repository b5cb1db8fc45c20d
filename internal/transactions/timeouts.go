package transactions

import (
	"context"
	"fmt"
	"time"
)

const (
	timeoutInterval = time.Second
	// One look aborts up to timeoutsPerLook transactions, within lookTimeout.
	timeoutsPerLook = 100
	lookTimeout     = 30 * time.Second
)

// runTimeouts is no job, since an open transaction holds readers back: nothing may pause it.
func (c *Coordinator) runTimeouts(ctx context.Context) {
	for ctx.Err() == nil {
		more, err := c.abortExpired(ctx)
		if err != nil && ctx.Err() == nil {
			if _, ok := c.failureLog.Allow(); ok {
				c.config.Logger.Warn("can't abort the transactions that time out", "error", err)
			}
		}
		if !more {
			select {
			case <-time.After(timeoutInterval):
			case <-ctx.Done():
			}
		}
	}
}

// abortExpired goes on past a transaction that it can't abort.
func (c *Coordinator) abortExpired(ctx context.Context) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	expired, err := c.config.Store.Expired(ctx, timeoutsPerLook)
	if err != nil {
		return false, err
	}
	c.oldestOpen.Set(float64(max(expired.OldestMs, 0)) / 1000)
	if writable := c.config.Writable() == nil; !writable {
		return false, nil
	}
	var failed error
	for _, id := range expired.IDs {
		change, err := c.config.Store.Expire(ctx, id)
		if err != nil && failed == nil {
			failed = fmt.Errorf("%q: %w", id, err)
		}
		if change.End == nil {
			continue
		}
		c.timedOut.Inc()
		c.config.OnEnd(change.Logs...)
		if suppressed, ok := c.timeoutLog.Allow(); ok {
			c.config.Logger.Info("aborted a transaction that has timed out, or that a restore or a failover has cut off",
				"transactional_id", id, "transactions", suppressed+1)
		}
	}
	return failed == nil && len(expired.IDs) == timeoutsPerLook, failed
}
