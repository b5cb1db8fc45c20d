package meta

import (
	"cmp"
	"slices"
)

// AbortedRange says that a producer's transactional records were aborted, from the offset First
// up to the control record at Last. It is there exactly as long as that record.
type AbortedRange struct{ ProducerID, First, Last int64 }

// AbortedRanges are some of one log's, in the order of [AbortedRanges.Sorted].
type AbortedRanges []AbortedRange

func compareAborted(a, b AbortedRange) int {
	return cmp.Or(cmp.Compare(a.ProducerID, b.ProducerID), cmp.Compare(a.Last, b.Last))
}

// Sorted orders them by producer and offset, in place, and drops repeats.
func (all AbortedRanges) Sorted() AbortedRanges {
	slices.SortFunc(all, compareAborted)
	return slices.Compact(all)
}

// Covers reports whether a producer's transactional record was aborted.
func (all AbortedRanges) Covers(producerID, offset int64) bool {
	i, _ := slices.BinarySearchFunc(all, AbortedRange{ProducerID: producerID, Last: offset}, compareAborted)
	return i < len(all) && all[i].ProducerID == producerID && all[i].First <= offset
}

// Overlapping returns those that have any of the offsets from first to last.
func (all AbortedRanges) Overlapping(first, last int64) (some AbortedRanges) {
	for _, r := range all {
		if r.First <= last && first <= r.Last {
			some = append(some, r)
		}
	}
	return some
}
