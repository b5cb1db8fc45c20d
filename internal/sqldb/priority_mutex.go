package sqldb

import (
	"context"
	"slices"
	"sync"
)

// maxOvertakes is how many urgent callers in a row may pass an ordinary one.
// Without a bound, a busy producer would starve housekeeping.
const maxOvertakes = 4

// priorityMutex is a mutex that prefers urgent callers and whose wait can be cancelled.
type priorityMutex struct {
	mu               sync.Mutex
	held             bool
	urgent, ordinary []chan struct{} // closing one passes the lock to its waiter
	overtakes        int
}

func (m *priorityMutex) lock(ctx context.Context, urgent bool) error {
	m.mu.Lock()
	if !m.held {
		m.held = true
		m.mu.Unlock()
		return nil
	}
	queue := &m.ordinary
	if urgent {
		queue = &m.urgent
	}
	granted := make(chan struct{})
	*queue = append(*queue, granted)
	m.mu.Unlock()

	select {
	case <-granted:
		return nil
	case <-ctx.Done():
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if i := slices.Index(*queue, granted); i >= 0 {
		*queue = slices.Delete(*queue, i, i+1)
	} else {
		m.handOver() // it was given the lock just as ctx ended
	}
	return ctx.Err()
}

func (m *priorityMutex) unlock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handOver()
}

func (m *priorityMutex) handOver() {
	var queue *[]chan struct{}
	switch {
	case len(m.ordinary) > 0 && (len(m.urgent) == 0 || m.overtakes >= maxOvertakes):
		queue, m.overtakes = &m.ordinary, 0
	case len(m.urgent) > 0:
		queue = &m.urgent
		if len(m.ordinary) > 0 {
			m.overtakes++
		}
	default:
		m.held = false
		return
	}
	close((*queue)[0])
	*queue = slices.Delete(*queue, 0, 1)
}
