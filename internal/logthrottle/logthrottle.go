// Package logthrottle limits a repeating log line to one a minute, and counts the
// lines that it suppresses. It decides only when to log: the caller writes the line.
package logthrottle

import (
	"maps"
	"sync"
	"time"
)

// interval is the least time between two allowed lines.
const interval = time.Minute

// window is the interval that began with the last allowed line.
type window struct {
	end        time.Time
	suppressed int
}

func (w *window) allow(now time.Time) (suppressed int, ok bool) {
	if now.Before(w.end) {
		w.suppressed++
		return 0, false
	}
	suppressed = w.suppressed
	*w = window{end: now.Add(interval)}
	return suppressed, true
}

// Throttle limits one kind of line. The zero value is ready, and safe for concurrent use.
type Throttle struct {
	mu     sync.Mutex
	window window
}

// Allow reports whether to log now, and if so, how many lines were suppressed since
// the last one.
func (t *Throttle) Allow() (suppressed int, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.window.allow(time.Now())
}

// Keyed is a [Throttle] for each key. The zero value is ready, and safe for concurrent use.
type Keyed struct {
	// MaxKeys bounds the keys that are remembered, and so the lines in any minute. A
	// key that is forgotten loses its count. Leave it zero only if the keys are constants.
	MaxKeys int

	mu      sync.Mutex
	windows map[string]window
}

// Allow is [Throttle.Allow] for the lines with that key.
func (k *Keyed) Allow(key string) (suppressed int, ok bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now()
	w, known := k.windows[key]
	if !known && !k.makeRoom(now) {
		return 0, false
	}
	suppressed, ok = w.allow(now)
	k.windows[key] = w
	return suppressed, ok
}

// makeRoom reports whether another key fits, after forgetting expired ones if need be.
func (k *Keyed) makeRoom(now time.Time) bool {
	if k.windows == nil {
		k.windows = make(map[string]window)
	}
	if k.MaxKeys == 0 || len(k.windows) < k.MaxKeys {
		return true
	}
	maps.DeleteFunc(k.windows, func(_ string, w window) bool { return !now.Before(w.end) })
	return len(k.windows) < k.MaxKeys
}
