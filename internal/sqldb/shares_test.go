package sqldb

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ebbstream/ebb/internal/dbclass"
	"github.com/ebbstream/ebb/internal/testenv"
)

func TestEachClassGetsAConnectionWhileAllOthersTakeWhatTheyCan(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t))
	for spared := range dbclass.Count {
		var (
			holders sync.WaitGroup
			held    atomic.Int64
		)
		busy, release := context.WithCancel(t.Context())
		for class := range dbclass.Count {
			for range urgentConns + generalConns {
				if class != spared {
					holders.Go(func() {
						_ = db.Do(dbclass.With(busy, class), Read, func(*Tx) error { held.Add(1); <-busy.Done(); return busy.Err() })
					})
				}
			}
		}
		free := int64(cap(db.engine.(*postgres).shares.own[spared]))
		testenv.Eventually(t, "the others to hold the rest", func() bool { return held.Load() == urgentConns+generalConns-free })
		ok(t, db.Once(dbclass.With(t.Context(), spared), Read, func(tx *Tx) { tx.Queue(`SELECT 1`) }))
		release()
		holders.Wait()
	}
}
