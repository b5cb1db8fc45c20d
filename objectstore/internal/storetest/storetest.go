// Package storetest holds the tests that every [objectstore.Store] must pass.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ebbstream/ebb/objectstore"
)

// Run tests the contract on the empty stores that open returns.
func Run(t *testing.T, open func(*testing.T) objectstore.Store) {
	for name, test := range map[string]func(*testing.T, objectstore.Store){
		"reads any range":                       readsAnyRange,
		"keeps an empty object":                 keepsEmptyObject,
		"keeps a large object":                  keepsLargeObject,
		"replaces an object":                    replacesObject,
		"reports an absent object":              reportsAbsentObject,
		"takes every valid key":                 takesEveryValidKey,
		"refuses invalid keys":                  refusesInvalidKeys,
		"refuses negative ranges":               refusesNegativeRanges,
		"deletes only the given keys":           deletesOnlyGivenKeys,
		"lists by prefix":                       listsByPrefix,
		"lists and deletes more than one page":  listsAndDeletesPages,
		"shows no part of racing puts":          showsNoPartOfRacingPuts,
		"does nothing once the context is over": obeysContext,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, open(t))
		})
	}
}

func readsAnyRange(t *testing.T, store objectstore.Store) {
	put(t, store, "digits", []byte("0123456789"))
	for _, tt := range []struct {
		offset, length int64
		want           string
	}{
		{0, 10, "0123456789"},
		{0, 1, "0"},
		{3, 4, "3456"},
		{9, 1, "9"},
		{7, 4, "789"},
		{0, 0, ""},
		{5, 0, ""},
		{10, 1, ""},
		{1000, 5, ""},
		{0, 1 << 50, "0123456789"},
		{0, math.MaxInt64, "0123456789"},
		{8, math.MaxInt64, "89"},
		{math.MaxInt64, math.MaxInt64, ""},
	} {
		got, err := store.Get(t.Context(), "digits", tt.offset, tt.length)
		if err != nil || string(got) != tt.want {
			t.Errorf("Get(%d, %d) = %q, %v; want %q", tt.offset, tt.length, got, err, tt.want)
		}
		if cap(got) > 1024 {
			t.Errorf("Get(%d, %d) pins %d bytes", tt.offset, tt.length, cap(got))
		}
	}
}

func keepsEmptyObject(t *testing.T, store objectstore.Store) {
	put(t, store, "empty", nil)
	wantObject(t, store, "empty", nil)
	WantKeys(t, store, "empty")
}

func keepsLargeObject(t *testing.T, store objectstore.Store) {
	data := bytes.Repeat([]byte("a line of odd length\n"), 400_000)
	passed := bytes.Clone(data)
	put(t, store, "large", passed)
	if !bytes.Equal(passed, data) {
		t.Error("Put changed its argument")
	}
	clear(passed)
	wantObject(t, store, "large", data)
}

func replacesObject(t *testing.T, store objectstore.Store) {
	put(t, store, "key", []byte("first and longer"))
	put(t, store, "key", []byte("second"))
	wantObject(t, store, "key", []byte("second"))
}

func reportsAbsentObject(t *testing.T, store objectstore.Store) {
	for _, length := range []int64{0, 10} {
		_, err := store.Get(t.Context(), "absent", 5, length)
		if !errors.Is(err, objectstore.ErrNotFound) || !strings.Contains(err.Error(), "absent") {
			t.Errorf("Get of %d bytes: %v; want ErrNotFound and the key", length, err)
		}
	}
}

func takesEveryValidKey(t *testing.T, store objectstore.Store) {
	keys := []string{"a", "-", "Az09-_.", "a..b", "a.tmp", strings.Repeat("k", 200)}
	Fill(t, store, keys...)
	WantKeys(t, store, keys...)
	Delete(t, store, keys...)
	WantKeys(t, store)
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

func deletesOnlyGivenKeys(t *testing.T, store objectstore.Store) {
	Fill(t, store, "a", "ab", "b")
	Delete(t, store)
	Delete(t, store, "a", "absent", "b", "a")
	WantKeys(t, store, "ab")
	if _, err := store.Get(t.Context(), "a", 0, 1); !errors.Is(err, objectstore.ErrNotFound) {
		t.Errorf("Get of a deleted object: %v", err)
	}
}

func listsByPrefix(t *testing.T, store objectstore.Store) {
	began := time.Now().Add(-time.Minute) // Stores round times.
	Fill(t, store, "a", "a-1", "a-22", "ba-1")
	for prefix, want := range map[string][]string{"a-": {"a-1", "a-22"}, "ba-1": {"ba-1"}, "c": nil, "../": nil} {
		var got []string
		for _, info := range list(t, store, prefix) {
			got = append(got, info.Key)
			if info.Size != int64(len(info.Key)) || info.Modified.Before(began) {
				t.Errorf("listed %+v; want %d bytes, just written", info, len(info.Key))
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("List(%q) = %q, want %q", prefix, got, want)
		}
	}
	for _, err := range store.List(t.Context(), "") {
		if err != nil {
			t.Error(err)
		}
		break // An iterator that goes on after this panics.
	}
}

func listsAndDeletesPages(t *testing.T, store objectstore.Store) {
	keys := Keys(1010)
	Fill(t, store, keys...)
	WantKeys(t, store, keys...)
	Delete(t, store, keys[1:]...)
	WantKeys(t, store, keys[0])
}

func showsNoPartOfRacingPuts(t *testing.T, store objectstore.Store) {
	// A version's first byte gives its length and all its other bytes.
	version := func(n byte) []byte { return bytes.Repeat([]byte{n}, int(n)*20_000) }
	var wg sync.WaitGroup
	for writer := range byte(4) {
		wg.Go(func() {
			for range 5 {
				if err := store.Put(t.Context(), "key", version(writer+1)); err != nil {
					t.Error(err)
				}
				got, err := store.Get(t.Context(), "key", 0, math.MaxInt64)
				if err != nil || len(got) == 0 || !bytes.Equal(got, version(got[0])) {
					t.Errorf("read %d bytes that no one wrote, error %v", len(got), err)
				}
			}
		})
	}
	wg.Wait()
	WantKeys(t, store, "key")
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
	wantObject(t, store, "kept", []byte("kept"))
}
