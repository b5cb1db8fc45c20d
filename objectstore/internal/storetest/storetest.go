// Package storetest holds the tests that Ebb's own stores must pass: the contract of
// [objectstore.Store], and what they promise beyond it.
package storetest

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/objectstoretest"
)

// Run tests the empty stores that open returns.
func Run(t *testing.T, open func(*testing.T) objectstoretest.Fixture) {
	objectstoretest.Run(t, open)
	for name, test := range map[string]func(*testing.T, objectstore.Store){
		"allocates only what it reads":          allocatesOnlyWhatItReads,
		"names an absent object":                namesAbsentObject,
		"refuses invalid keys":                  refusesInvalidKeys,
		"refuses negative ranges":               refusesNegativeRanges,
		"does nothing once the context is over": obeysContext,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, open(t).Store)
		})
	}
}

func allocatesOnlyWhatItReads(t *testing.T, store objectstore.Store) {
	Fill(t, store, "0123456789")
	for _, r := range [][2]int64{{0, 10}, {3, 4}, {5, 0}, {1000, 5}, {0, 1 << 50}, {8, math.MaxInt64}, {math.MaxInt64, math.MaxInt64}} {
		if got, err := store.Get(t.Context(), "0123456789", r[0], r[1]); err != nil || cap(got) > 1024 {
			t.Errorf("Get(%d, %d) pins %d bytes, error %v", r[0], r[1], cap(got), err)
		}
	}
}

func namesAbsentObject(t *testing.T, store objectstore.Store) {
	for _, length := range []int64{0, 10} {
		if _, err := store.Get(t.Context(), "absent", 5, length); err == nil || !strings.Contains(err.Error(), "absent") {
			t.Errorf("Get of %d bytes: %v; want the key", length, err)
		}
	}
}

func refusesInvalidKeys(t *testing.T, store objectstore.Store) {
	invalid := []string{"", ".", "..", ".tmp", "../up", "a/b", "a b", "a+b", "é", "a\x00", strings.Repeat("k", 201)}
	for _, key := range invalid {
		if err := store.Put(t.Context(), key, nil); err == nil || !strings.Contains(err.Error(), "invalid key") {
			t.Errorf("Put(%q): %v; want a refusal", key, err)
		}
		if _, err := store.Get(t.Context(), key, 0, 1); err == nil || !strings.Contains(err.Error(), "invalid key") {
			t.Errorf("Get(%q): %v; want a refusal", key, err)
		}
	}
	Fill(t, store, "valid")
	if got := list(t, store, "../"); len(got) > 0 {
		t.Errorf("List of ../ gives %v", got)
	}
	failed, err := store.Delete(t.Context(), append([]string{"valid"}, invalid...))
	if got := slices.Sorted(maps.Keys(failed)); err != nil || !slices.Equal(got, slices.Sorted(slices.Values(invalid))) {
		t.Errorf("Delete failed for %q, %v; want just the invalid keys", got, err)
	}
	WantKeys(t, store)
}

func refusesNegativeRanges(t *testing.T, store objectstore.Store) {
	Fill(t, store, "key")
	for _, r := range [][2]int64{{-1, 1}, {0, -1}} {
		if _, err := store.Get(t.Context(), "key", r[0], r[1]); err == nil || !strings.Contains(err.Error(), "invalid range") {
			t.Errorf("Get(%d, %d): %v; want a refusal", r[0], r[1], err)
		}
	}
}

func obeysContext(t *testing.T, store objectstore.Store) {
	Fill(t, store, "kept")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for method, err := range CallEach(ctx, store, "kept") {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("%s: %v; want context.Canceled", method, err)
		}
	}
	if got, err := store.Get(t.Context(), "kept", 0, 10); err != nil || string(got) != "kept" {
		t.Errorf("the object is now %q, error %v", got, err)
	}
}
