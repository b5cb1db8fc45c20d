package objectstoretest

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/ebbstream/ebb/objectstore"
)

// version returns data whose first byte gives its length and all its other bytes.
func version(n byte) []byte { return bytes.Repeat([]byte{n}, int(n)*20_000) }

func (r *rig) wantWhole(data []byte) {
	if len(data) == 0 || !bytes.Equal(data, version(data[0])) {
		r.Fatalf("Get returns %d bytes that are not what any Put stored", len(data))
	}
}

func showsNoPartOfRacingPuts(r *rig) {
	var writers []func()
	for n := range byte(4) {
		writers = append(writers, func() {
			for range 5 {
				r.put("key", version(n+1))
				data, _ := r.get("key")
				r.wantWhole(data)
			}
		})
	}
	r.Parallel(writers...)
	r.wantKeys("key")
}

func survivesInterruptions(r *rig) {
	var keys []string
	data := version(50)
	r.Interrupt(func(ctx context.Context) {
		key := fmt.Sprint("key-", len(keys))
		keys = append(keys, key)
		err := r.Store.Put(ctx, key, data)
		if got, found := r.get(key); found || err == nil {
			r.wantWhole(got)
		}
	})
	r.Eventually("Delete to remove what the calls left", func() bool { // an upload may still be on its way
		r.delete(keys...)
		_, left := r.list("")
		return len(left) == 0
	})
}

func survivesCrashes(r *rig) {
	r.fill("kept", "replaced", "deleted")
	r.put("replaced", []byte("new"))
	r.delete("deleted")
	if r.Restart != nil {
		store, err := r.Restart(r.Ctx)
		r.OK("Restart", err)
		r.Store = store
	}
	r.wantKeys("kept", "replaced")
	r.wantObject("replaced", []byte("new"))
}

// obeysContext allows a store that is too quick to look at its context. It does not allow
// one that reports success for a call that it dropped, or takes the end for an absence.
func obeysContext(r *rig) {
	r.fill("kept", "deleted")
	ended, cancel := context.WithCancel(r.Ctx)
	cancel()

	if data, err := r.Store.Get(ended, "kept", 0, 4); errors.Is(err, objectstore.ErrNotFound) || err == nil && string(data) != "kept" {
		r.Fatalf("Get gives %q, %v", data, err)
	}
	var (
		listed  int
		listErr error
	)
	for _, listErr = range r.Store.List(ended, "") {
		listed++
	}
	if listErr == nil && listed != 2 {
		r.Fatalf("List ends after %d of 2 objects, with no error", listed)
	}
	if r.Store.Put(ended, "new", []byte("new")) == nil {
		r.wantObject("new", []byte("new"))
	}
	if failed, err := r.Store.Delete(ended, []string{"deleted"}); err == nil && len(failed) == 0 {
		if _, found := r.get("deleted"); found {
			r.Fatalf("Delete reports an object as removed that still exists")
		}
	}
}
