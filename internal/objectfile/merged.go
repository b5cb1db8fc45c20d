package objectfile

import (
	"encoding/binary"
	"fmt"
)

const (
	mergedVersion = 2
	mergedMagic   = "EBB2"
)

// Extent is a run of batches in a merged object.
type Extent struct {
	Place
	// FirstOffset and LastOffset are both -1 for a delayed record that waits.
	FirstOffset, LastOffset int64
	EndPosition             int64 // in the log
	// The times are those of the first and the last record, and the epoch that of all.
	FirstAppendTime, LastAppendTime int64
	LeaderEpoch                     int32
	MaxTime                         int64 // of the records' own timestamps
	Delayed                         []DelayedRecord
}

// LogState describes a partition as it was when a merged object was written.
type LogState struct {
	LeaderEpoch int32
	// Aborted has each aborted range that overlaps the section's extents. No transaction in those was open.
	Aborted []AbortedRange
	// Version is that of the partition's last compaction. If it is 0, so is the rest.
	Version            int64
	Start, CompactedTo int64
	ControlsTo         int64 // the offset after its last control record
	Epochs             []EpochStart
}

// AbortedRange is a producer's aborted records, from an offset up to the control record at another.
type AbortedRange struct{ ProducerID, First, Last int64 }

// EpochStart is the end that a partition had when a leader epoch began.
type EpochStart struct {
	Epoch  int32
	Offset int64
}

// DelayedRecord is a record of an [Extent] that is or was delayed.
type DelayedRecord struct{ Offset, ID int64 }

// BeginMerged appends the header of a merged object to an empty buffer. The batches follow
// it, and then [FinishMerged].
func BeginMerged(buffer []byte) []byte {
	return binary.BigEndian.AppendUint16(append(buffer, magic...), mergedVersion)
}

// FinishMerged appends the footer, which lists the sections' Extents.
func FinishMerged(data []byte, sections []Section) []byte {
	footerAt := len(data)
	for _, s := range sections {
		data = binary.BigEndian.AppendUint32(appendPartition(data, s.Partition), uint32(len(s.Extents)))
		data = appendVarints(data, int64(s.Log.LeaderEpoch), s.Log.Version, s.Log.Start, s.Log.CompactedTo, s.Log.ControlsTo,
			int64(len(s.Log.Epochs)), int64(len(s.Log.Aborted)))
		for _, start := range s.Log.Epochs {
			data = appendVarints(data, int64(start.Epoch), start.Offset)
		}
		for _, r := range s.Log.Aborted {
			data = appendVarints(data, r.ProducerID, r.First, r.Last-r.First)
		}
		for _, e := range s.Extents {
			data = appendVarints(data, int64(e.Position), int64(e.Size), e.FirstOffset, e.LastOffset-e.FirstOffset, e.EndPosition,
				e.FirstAppendTime, e.LastAppendTime-e.FirstAppendTime, int64(e.LeaderEpoch), e.MaxTime, int64(len(e.Delayed)))
			for _, d := range e.Delayed {
				data = appendVarints(data, d.Offset-e.FirstOffset, d.ID)
			}
		}
	}
	return appendTrailer(data, footerAt, mergedMagic)
}

func appendVarints(data []byte, values ...int64) []byte {
	for _, v := range values {
		data = binary.AppendVarint(data, v)
	}
	return data
}

func cutVarints(footer []byte, into []int64) (rest []byte, err error) {
	for i := range into {
		value, size := binary.Varint(footer)
		if size <= 0 {
			return nil, errShortFooter
		}
		into[i], footer = value, footer[size:]
	}
	return footer, nil
}

// cutLogState reads what precedes the section's extents.
func (s *Section) cutLogState(footer []byte) (rest []byte, err error) {
	var f [7]int64
	rest, err = cutVarints(footer, f[:])
	s.Log = LogState{LeaderEpoch: int32(f[0]), Version: f[1], Start: f[2], CompactedTo: f[3], ControlsTo: f[4]}
	for i := int64(0); i < f[5] && err == nil; i++ {
		var start [2]int64
		rest, err = cutVarints(rest, start[:])
		s.Log.Epochs = append(s.Log.Epochs, EpochStart{int32(start[0]), start[1]})
	}
	for i := int64(0); i < f[6] && err == nil; i++ {
		var r [3]int64
		rest, err = cutVarints(rest, r[:])
		s.Log.Aborted = append(s.Log.Aborted, AbortedRange{r[0], r[1], r[1] + r[2]})
	}
	return rest, err
}

// cutExtent adds the footer's next extent to the section.
func (s *Section) cutExtent(footer []byte, batchesEnd int) (rest []byte, err error) {
	var f [10]int64
	if rest, err = cutVarints(footer, f[:]); err != nil {
		return nil, err
	}
	e := Extent{
		FirstOffset: f[2], LastOffset: f[2] + f[3], EndPosition: f[4], FirstAppendTime: f[5], LastAppendTime: f[5] + f[6],
		LeaderEpoch: int32(f[7]), MaxTime: f[8],
	}
	if e.Place, err = newPlace(f[0], f[1], batchesEnd); err != nil {
		return nil, err
	}
	if e.FirstOffset < -1 || e.LastOffset < e.FirstOffset {
		return nil, fmt.Errorf("the footer lists the offsets %d to %d", e.FirstOffset, e.LastOffset)
	}
	for range f[9] {
		var d [2]int64
		if rest, err = cutVarints(rest, d[:]); err != nil {
			return nil, err
		}
		e.Delayed = append(e.Delayed, DelayedRecord{Offset: e.FirstOffset + d[0], ID: d[1]})
	}
	s.Extents = append(s.Extents, e)
	return rest, nil
}
