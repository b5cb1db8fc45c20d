package objectstoretest

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/ebbstream/ebb/internal/conformance"
	"github.com/ebbstream/ebb/objectstore"
)

// rig calls a fixture, and fails the check at an error.
type rig struct {
	*conformance.T
	Fixture
}

func (r *rig) put(key string, data []byte) { r.OK("Put", r.Store.Put(r.Ctx, key, data)) }

// fill stores each key with itself as its content.
func (r *rig) fill(keys ...string) {
	const writers = 16
	var work []func()
	for share := range slices.Chunk(keys, len(keys)/writers+1) {
		work = append(work, func() {
			for _, key := range share {
				r.put(key, []byte(key))
			}
		})
	}
	r.Parallel(work...)
}

// get returns a whole object, and whether it exists.
func (r *rig) get(key string) ([]byte, bool) {
	data, err := r.Store.Get(r.Ctx, key, 0, math.MaxInt64)
	if errors.Is(err, objectstore.ErrNotFound) {
		return nil, false
	}
	r.OK("Get", err)
	return data, true
}

func (r *rig) wantObject(key string, want []byte) {
	if got, found := r.get(key); !found || !bytes.Equal(got, want) {
		r.Fatalf("%q has %d bytes %.40q (found: %v), want %d bytes %.40q", key, len(got), got, found, len(want), want)
	}
}

func (r *rig) delete(keys ...string) {
	failed, err := r.Store.Delete(r.Ctx, keys)
	r.OK("Delete", err)
	if len(failed) > 0 {
		r.Fatalf("Delete has failed for %v", failed)
	}
}

// list returns a listing, and its keys in order.
func (r *rig) list(prefix string) (infos []objectstore.Info, keys []string) {
	for info, err := range r.Store.List(r.Ctx, prefix) {
		r.OK("List", err)
		infos, keys = append(infos, info), append(keys, info.Key)
	}
	slices.Sort(keys)
	return infos, keys
}

func (r *rig) wantKeys(want ...string) {
	if _, got := r.list(""); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		r.Fatalf("List yields %d keys %.200q, want %d keys %.200q", len(got), strings.Join(got, " "), len(want), strings.Join(want, " "))
	}
}
