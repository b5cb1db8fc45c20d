package restore

import (
	"testing"

	"pgregory.net/rapid"
)

func TestAnOffsetSetAgreesWithABitmap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			set    offsetSet
			bitmap uint32
		)
		for range 12 {
			first := rapid.Int64Range(0, 30).Draw(t, "first")
			last := rapid.Int64Range(first, 30).Draw(t, "last")
			mask := uint32(1<<(last+1) - 1<<first)
			if got := bitsOf(t, set.within(first, last)); got != bitmap&mask {
				t.Fatalf("%v has %b from %d to %d, want %b", set, got, first, last, bitmap&mask)
			}
			if rapid.Bool().Draw(t, "add") {
				set.add(first, last)
				bitmap |= mask
			} else {
				set.remove(first, last)
				bitmap &^= mask
			}
		}
	})
}

func bitsOf(t *rapid.T, set offsetSet) (bits uint32) {
	for i, r := range set {
		if i > 0 && r.First <= set[i-1].Last+1 {
			t.Fatalf("the ranges of %v touch", set)
		}
		bits |= uint32(1<<(r.Last+1) - 1<<r.First)
	}
	return bits
}
