package metastore

import (
	"slices"
	"testing"
)

func FuzzManifestSurvivesPacking(f *testing.F) {
	f.Add(packManifest([]manifestEntry{{7, 1 << 40, 3, 250, 0}, {2, 0, 0, 0, 9}, {7, 5, 1, 0, 4}}))
	f.Add([]byte{1, 2, 0x80})
	unpack := func(packed []byte) (entries []manifestEntry, err error) {
		err = unpackManifest(packed, func(e manifestEntry) { entries = append(entries, e) })
		return entries, err
	}
	f.Fuzz(func(t *testing.T, packed []byte) {
		entries, err := unpack(packed)
		if err != nil {
			return
		}
		if again, err := unpack(packManifest(entries)); err != nil || !slices.Equal(again, entries) {
			t.Errorf("%v becomes %v, %v", entries, again, err)
		}
	})
}
