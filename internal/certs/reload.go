package certs

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// checkInterval is the least time between two reads of the files.
const checkInterval = time.Second

// reloader has the last good value that some files have held.
type reloader[T any] struct {
	what     string // for the log
	names    []string
	load     func([]file) (*T, error)
	describe func(*T) slog.Attr
	logger   *slog.Logger
	current  atomic.Pointer[T]

	mu      sync.Mutex // held during a check; guards the rest
	checked time.Time
	seen    [sha256.Size]byte // of what the last check found, good or bad
}

func (r *reloader[T]) get() *T {
	if !r.mu.TryLock() { // a slow disk holds up one handshake, not all
		return r.current.Load()
	}
	defer r.mu.Unlock()
	if time.Since(r.checked) >= checkInterval {
		switch changed, err := r.check(); {
		case err != nil:
			r.logger.Warn("keeping the last good "+r.what, "error", err, r.describe(r.current.Load()))
		case changed:
			r.logger.Info("loaded a new "+r.what, r.describe(r.current.Load()))
		}
	}
	return r.current.Load()
}

// check loads the files if they have changed, so it reports each fault once.
func (r *reloader[T]) check() (changed bool, err error) {
	r.checked = time.Now()
	var (
		files    []file
		contents []byte
	)
	for _, name := range r.names {
		f := readFile(name)
		files, contents = append(files, f), fmt.Append(contents, f.data, f.err)
	}
	found := sha256.Sum256(contents)
	if found == r.seen {
		return false, nil
	}
	r.seen = found
	value, err := r.load(files)
	if err != nil {
		return false, err
	}
	r.current.Store(value)
	return true, nil
}
