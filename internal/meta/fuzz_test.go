package meta

import (
	"math"
	"strings"
	"testing"
)

func FuzzObjectKey(f *testing.F) {
	f.Add(int64(1), int64(0), "ours-00000000000000ff-7")
	f.Add(int64(math.MaxInt64), int64(math.MaxInt64), "theirs-00000000000000ff-7")
	f.Add(int64(7), int64(255), "ours-00000000000000FF-07")
	f.Fuzz(func(t *testing.T, id, nonce int64, other string) {
		const cluster ClusterID = "ours"
		name := ObjectName{ID: ObjectID(max(id&math.MaxInt64, 1)), Nonce: nonce & math.MaxInt64}
		key := cluster.KeyOf(name)
		for _, candidate := range []string{key, other, key + other, other + key, strings.ToUpper(key)} {
			got, ours := cluster.NameOf(candidate)
			if names := ours && got == name; names != (candidate == key) {
				t.Fatalf("%q gives %+v, %t, and the key of %+v is %q", candidate, got, ours, name, key)
			}
		}
	})
}
