package storetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ebbstream/ebb/objectstore"
)

// Keys returns n distinct keys, in order.
func Keys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("key-%05d", i)
	}
	return keys
}

// Fill stores each key with itself as its content.
func Fill(t *testing.T, store objectstore.Store, keys ...string) {
	t.Helper()
	var group errgroup.Group
	group.SetLimit(16)
	for _, key := range keys {
		group.Go(func() error { return store.Put(t.Context(), key, []byte(key)) })
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
}

// Delete fails the test unless every key is reported gone.
func Delete(t *testing.T, store objectstore.Store, keys ...string) {
	t.Helper()
	if failed, err := store.Delete(t.Context(), keys); err != nil || len(failed) > 0 {
		t.Fatalf("Delete failed for %v, with error %v", failed, err)
	}
}

// WantKeys fails the test unless the store holds exactly these keys.
func WantKeys(t *testing.T, store objectstore.Store, want ...string) {
	t.Helper()
	var got []string
	for _, info := range list(t, store, "") {
		got = append(got, info.Key)
	}
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("the store holds %q, want %q", got, want)
	}
}

// CallEach calls every method on key, and returns their errors by name.
func CallEach(ctx context.Context, store objectstore.Store, key string) map[string]error {
	errs := map[string]error{"Put": store.Put(ctx, key, nil), "List": nil}
	_, errs["Get"] = store.Get(ctx, key, 0, 1)
	_, errs["Delete"] = store.Delete(ctx, []string{key})
	for _, err := range store.List(ctx, "") {
		errs["List"] = err
	}
	return errs
}

// WantUnavailable fails the test unless every method fails with an error that
// holds cause, and none takes the trouble for an absent object.
func WantUnavailable(t *testing.T, store objectstore.Store, cause string) {
	t.Helper()
	for method, err := range CallEach(t.Context(), store, "key") {
		if err == nil || errors.Is(err, objectstore.ErrNotFound) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v; want an error about %q that is not ErrNotFound", method, err, cause)
		}
	}
}

// list returns a listing in the order of its keys.
func list(t *testing.T, store objectstore.Store, prefix string) []objectstore.Info {
	t.Helper()
	var infos []objectstore.Info
	for info, err := range store.List(t.Context(), prefix) {
		if err != nil {
			t.Fatal(err)
		}
		infos = append(infos, info)
	}
	slices.SortFunc(infos, func(a, b objectstore.Info) int { return strings.Compare(a.Key, b.Key) })
	return infos
}
