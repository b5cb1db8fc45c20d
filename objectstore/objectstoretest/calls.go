package objectstoretest

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ebbstream/ebb/objectstore"
)

func readsAnyRange(r *rig) {
	r.put("digits", []byte("0123456789"))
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
		if got, err := r.Store.Get(r.Ctx, "digits", tt.offset, tt.length); err != nil || string(got) != tt.want {
			r.Fatalf("Get of %d bytes from %d gives %q, %v; want %q", tt.length, tt.offset, got, err, tt.want)
		}
	}
}

func reportsAbsentObject(r *rig) {
	for _, length := range []int64{0, 10} {
		if _, err := r.Store.Get(r.Ctx, "absent", 5, length); !errors.Is(err, objectstore.ErrNotFound) {
			r.Fatalf("Get of %d bytes gives the error %v", length, err)
		}
	}
}

func sharesNoResult(r *rig) {
	r.fill("key")
	data, _ := r.get("key")
	clear(data)
	r.wantObject("key", []byte("key"))
}

func keepsEmptyObject(r *rig) {
	r.put("empty", nil)
	r.wantObject("empty", nil)
	r.wantKeys("empty")
}

func keepsLargeObject(r *rig) {
	data := bytes.Repeat([]byte("a line of odd length\n"), 400_000)
	passed := bytes.Clone(data)
	r.put("large", passed)
	if !bytes.Equal(passed, data) {
		r.Fatalf("Put has changed its argument")
	}
	clear(passed)
	r.wantObject("large", data)
}

func replacesObject(r *rig) {
	r.put("key", []byte("first and longer"))
	r.put("key", []byte("second"))
	r.wantObject("key", []byte("second"))
}

func takesEveryValidKey(r *rig) {
	keys := []string{"a", "-", "Az09-_.", "a..b", "a.tmp", strings.Repeat("k", 200)}
	r.fill(keys...)
	r.wantKeys(keys...)
	r.delete(keys...)
	r.wantKeys()
}

func deletesOnlyGivenKeys(r *rig) {
	r.fill("a", "ab", "b")
	r.delete()
	r.delete("a", "absent", "b", "a")
	r.wantKeys("ab")
	if _, found := r.get("a"); found {
		r.Fatalf("Get finds a deleted object")
	}
}

func listsByPrefix(r *rig) {
	began := time.Now().Add(-time.Minute) // stores round times, and have clocks of their own
	r.fill("a", "a-1", "a-22", "ba-1")
	for prefix, want := range map[string][]string{"a-": {"a-1", "a-22"}, "ba-1": {"ba-1"}, "c": nil} {
		infos, got := r.list(prefix)
		if !slices.Equal(got, want) {
			r.Fatalf("List of %q yields %q, want %q", prefix, got, want)
		}
		for _, info := range infos {
			if info.Size != int64(len(info.Key)) || info.Modified.Before(began) {
				r.Fatalf("List yields %+v; want %d bytes, just written", info, len(info.Key))
			}
		}
	}
	for _, err := range r.Store.List(r.Ctx, "") {
		r.OK("List", err)
		break // an iterator that goes on after this panics
	}
}

// listsAndDeletesPages has more keys than S3 takes or gives in one request.
func listsAndDeletesPages(r *rig) {
	keys := make([]string, 1010)
	for i := range keys {
		keys[i] = fmt.Sprintf("key-%05d", i)
	}
	r.fill(keys...)
	r.wantKeys(keys...)
	r.delete(keys[1:]...)
	r.wantKeys(keys[0])
}
