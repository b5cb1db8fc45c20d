package kafka

import (
	"sync"
	"time"
)

// contendedStallTimeout is how long a client may take over one chunk of a request or a
// response while others wait for memory. At other times [Config.StallTimeout] applies.
const contendedStallTimeout = 2 * time.Second

// A watchdog interrupts a stalled transfer whose memory other clients are waiting for.
type watchdog struct {
	mu             sync.Mutex
	timer          *time.Timer
	stopped, fired bool
}

// startWatchdog calls interrupt whenever a chunk has taken longer than contendedStallTimeout
// and contended returns true. interrupt should only move a deadline, so that it does no harm
// to a transfer that has just ended.
func startWatchdog(contended func() bool, interrupt func()) *watchdog {
	w := &watchdog{}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(contendedStallTimeout, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.stopped {
			return
		}
		if contended() {
			w.fired = true
			interrupt()
		}
		w.timer.Reset(contendedStallTimeout / 4)
	})
	return w
}

// progress notes that a chunk has been transferred.
func (w *watchdog) progress() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fired = false
	w.timer.Reset(contendedStallTimeout)
}

// stop ends the watchdog, and reports whether it interrupted the last chunk.
func (w *watchdog) stop() (fired bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	w.timer.Stop()
	return w.fired
}
