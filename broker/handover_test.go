package broker

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/s3store"
)

// watchedReads calls onGet before each read.
type watchedReads struct {
	objectstore.Store
	onGet atomic.Pointer[func()]
}

func (s *watchedReads) Get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	if onGet := s.onGet.Load(); onGet != nil {
		(*onGet)()
	}
	return s.Store.Get(ctx, key, offset, length)
}

func TestABrokerThatLeavesAPeerTurnsToTheMarkerWhileItsClientsDrain(t *testing.T) {
	t.Parallel()
	config := sharedConfig(t)
	peer := startRig(t, config)
	bucket, err := s3store.Open(t.Context(), config.ObjectStore)
	peer.ok(err)
	defer bucket.Close()
	store := &watchedReads{Store: bucket}
	config.ObjectStore, config.Store = "", store
	r := startRig(t, config)

	var readEarly atomic.Bool // the marker is the only object
	store.onGet.Store(new(func() {
		if r.phase.Load() == stopping && len(r.logs.Find(slog.LevelDebug, "clients drained")) == 0 {
			readEarly.Store(true)
		}
	}))
	r.ok(r.Shutdown())
	if !readEarly.Load() {
		t.Error("the marker was not read before the clients had drained")
	}
}
