package main

import (
	"context"
	"sort"
	"time"

	"github.com/ebbstream/ebb/jobs/retention"
)

var _ retention.Store = (*index)(nil)

// MarkDue has nothing to do, since setRetention reschedules its log.
func (x *index) MarkDue(context.Context, int) (more bool, err error) { return false, nil }

// Due reads only the head of the queue, so idle logs cost nothing.
func (x *index) Due(_ context.Context, limit int, early time.Duration) (retention.Backlog, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	now := time.Now()
	var backlog retention.Backlog
	for _, entry := range x.trims.until(now.Add(early)) {
		if x.logs[entry.key].expiry(0).After(now) {
			continue // it has no expired batch yet
		}
		if len(backlog.Logs) == limit {
			backlog.More = true
			break
		}
		backlog.Logs = append(backlog.Logs, entry.key)
		backlog.Lag = max(backlog.Lag, now.Sub(entry.at))
	}
	return backlog, nil
}

// Trim has no cost per transaction to share, so it takes the logs in turn.
func (x *index) Trim(_ context.Context, ids []retention.LogID, minInterval time.Duration) (trimmed []retention.Trimmed, err error) {
	for _, id := range ids {
		if bytes := x.trim(id, minInterval); bytes > 0 {
			trimmed = append(trimmed, retention.Trimmed{Log: id, ByTime: bytes})
		}
	}
	return trimmed, nil
}

// trim finds the boundary by a binary search and hands the batches before it to
// Purge as one run, so it visits few of them however deep the log is.
func (x *index) trim(id retention.LogID, minInterval time.Duration) (bytes int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	now, log := time.Now(), x.logs[id]
	if log == nil || minInterval > 0 && log.notBefore.After(now) {
		return 0
	}
	expired := sort.Search(len(log.batches), func(i int) bool { return log.expiry(i).After(now) })
	if expired == 0 {
		return 0
	}
	bytes = log.batches[expired-1].end - log.start
	log.start += bytes
	x.purges = append(x.purges, log.batches[:expired])
	log.batches, log.notBefore = log.batches[expired:], now.Add(minInterval)
	x.schedule(id)
	return bytes
}

// Postpone delays the log's next trim.
func (x *index) Postpone(_ context.Context, id retention.LogID, delay time.Duration) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if log := x.logs[id]; log != nil {
		log.notBefore = time.Now().Add(delay)
		x.schedule(id)
	}
	return nil
}

// Purge is the only code that lowers an object's references. It queues the object
// under the same lock, so none is ever dead and unknown to the cleaner.
func (x *index) Purge(_ context.Context, limit int) (retention.Purged, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	var rows int
	for ; rows < limit && len(x.purges) > 0; rows++ {
		key := x.purges[0][0].key
		x.purges[0] = x.purges[0][1:]
		if len(x.purges[0]) == 0 {
			x.purges = x.purges[1:]
		}
		o := x.objects[key]
		o.refs--
		if o.refs == 0 {
			x.deletes.set(key, time.Now().Add(x.grace))
		}
	}
	return retention.Purged{Rows: rows, More: len(x.purges) > 0}, nil
}
