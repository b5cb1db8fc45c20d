package objectfile

import (
	"encoding/binary"
	"reflect"
	"slices"
	"testing"
)

func mergedSections() []Section {
	return []Section{
		{Partition: Partition{"clicks", [16]byte{1}, 0}, Extents: []Extent{
			{Place: Place{headerSize, 60}, FirstOffset: 1 << 40, LastOffset: 1<<40 + 9, EndPosition: 1 << 50, FirstAppendTime: 1_800_000_000_000,
				LastAppendTime: 1_800_000_000_500, LeaderEpoch: -1, Delayed: []DelayedRecord{{1<<40 + 3, 7}, {1<<40 + 4, 2}}},
			{Place: Place{headerSize + 60, 30}, FirstOffset: -1, LastOffset: -1, Delayed: []DelayedRecord{{-1, 9}}},
		}},
		{Partition: Partition{"orders", [16]byte{2}, 5}, Extents: []Extent{{Place: Place{headerSize + 90, 10}, LeaderEpoch: 31_000_000}}, Log: LogState{
			LeaderEpoch: 1, Version: 2, Start: 3, CompactedTo: 4, ControlsTo: 5, Epochs: []EpochStart{{6, 7}}, Aborted: []AbortedRange{{1 << 60, 8, 9}},
		}},
	}
}

func mergedBody() []byte { return append(BeginMerged(nil), make([]byte, 100)...) }

func TestTheFooterOfAMergedObjectIsReadBack(t *testing.T) {
	sections, ok := decodeBothWays(t, FinishMerged(mergedBody(), mergedSections()))
	if !ok || !reflect.DeepEqual(sections, mergedSections()) || sections[0].Size() != 90 {
		t.Errorf("the footer says %+v", sections)
	}
}

func FuzzMergedFooter(f *testing.F) {
	body := mergedBody()
	sound := FinishMerged(slices.Clone(body), mergedSections())
	sound = sound[len(body) : len(sound)-trailerSize]
	f.Add(sound)
	f.Add(sound[:len(sound)-1])
	f.Add(binary.AppendVarint(slices.Clone(sound[:len(sound)-1]), 1<<62)) // that many delayed records

	f.Fuzz(func(t *testing.T, footer []byte) {
		sections, _ := decodeBothWays(t, appendTrailer(slices.Concat(body, footer), len(body), mergedMagic))
		for _, s := range sections {
			for _, e := range s.Extents {
				if e.Position < headerSize || e.Size < 0 || e.Position+e.Size > len(body) || e.LastOffset < e.FirstOffset {
					t.Fatalf("%+v is no extent of the object", e)
				}
			}
		}
	})
}
