package retention

import (
	"maps"
	"slices"
	"time"
)

// maxFailingLogs bounds failingLogs. Those that fit are the ones that have
// failed the longest, which is all that the lag needs.
const maxFailingLogs = 1000

// failingLogs remembers the logs whose last trim failed. To the store a
// postponed log is not due, but to the operator it is still overdue.
type failingLogs map[LogID]failingLog

type failingLog struct {
	dueSince time.Time
	forgetAt time.Time
}

func (f failingLogs) add(log LogID, dueSince time.Time, keep time.Duration) {
	if earlier, ok := f[log]; ok {
		dueSince = earlier.dueSince
	} else if len(f) >= maxFailingLogs {
		return
	}
	f[log] = failingLog{dueSince: dueSince, forgetAt: time.Now().Add(keep)}
}

func (f failingLogs) has(log LogID) bool {
	_, ok := f[log]
	return ok
}

func (f failingLogs) expire() {
	now := time.Now()
	maps.DeleteFunc(f, func(_ LogID, log failingLog) bool { return now.After(log.forgetAt) })
}

// overdue returns the lag of the most overdue log, or zero.
func (f failingLogs) overdue() time.Duration {
	var most time.Duration
	for _, log := range f {
		most = max(most, time.Since(log.dueSince))
	}
	return most
}

// putLast returns logs with the failing ones moved to the end, so that even one
// that could not be postponed blocks no other.
func (f failingLogs) putLast(logs []LogID) []LogID {
	var healthy, failing []LogID
	for _, log := range logs {
		if f.has(log) {
			failing = append(failing, log)
		} else {
			healthy = append(healthy, log)
		}
	}
	return slices.Concat(healthy, failing)
}
