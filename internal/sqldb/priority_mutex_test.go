package sqldb

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
)

func TestPriorityMutexPrefersUrgentCallersWithoutStarvingTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m priorityMutex
		ok(t, m.lock(t.Context(), false))

		var order []rune
		var callers sync.WaitGroup
		cancellable, cancel := context.WithCancel(t.Context())
		for _, name := range "axbABCDEF" {
			ctx := t.Context()
			if name == 'x' {
				ctx = cancellable
			}
			callers.Go(func() {
				if m.lock(ctx, name < 'a') == nil {
					order = append(order, name)
					m.unlock()
				}
			})
			synctest.Wait()
		}
		cancel()
		synctest.Wait()
		m.unlock()
		callers.Wait()
		if string(order) != "ABCDaEFb" {
			t.Errorf("passed in the order %s", string(order))
		}
	})
}
