package meta

import (
	"slices"
	"time"

	"github.com/ebbstream/ebb/internal/settings"
)

// maxTombstoneMarks bounds [CompactionState.Tombstones].
const maxTombstoneMarks = 16

// CompactionState is how far a log has been compacted. It is a stored format, to which fields
// can only be added.
type CompactionState struct {
	// CleanTo is the end of the last pass that was finished. Below it a key has one record at most.
	CleanTo int64 `json:"clean_to"`
	EndedAt int64 `json:"ended_at"`
	// SweptTo is the offset below which no tombstone is left.
	SweptTo    int64           `json:"swept_to"`
	Tombstones []TombstoneMark `json:"tombstones,omitempty"` // oldest first
	Pass       *CompactionPass `json:"pass,omitempty"`       // the one that is not finished
}

// TombstoneMark says that the tombstones below an offset have had no older value since a time, and the
// control records no aborted record.
type TombstoneMark struct {
	To int64 `json:"to"`
	At int64 `json:"at"`
}

// CompactionPass goes through a log from End down to From, once for each window of records whose
// keys fit in memory together. It removes each record that has a later one in the window.
type CompactionPass struct {
	Policy settings.Compaction `json:"policy"` // under any other it starts over
	From   int64               `json:"from"`
	End    int64               `json:"end"`
	// SweepTo is the offset below which it removes tombstones and control records.
	SweepTo int64 `json:"sweep_to"`
	// Reach is the end of the newest extent that it has read. A restore may end the log there, so
	// the pass keeps the record before it.
	Reach int64 `json:"reach"`

	// The window is [WindowStart, WindowEnd). Its start rises when the keys are too many.
	WindowStart int64 `json:"window_start"`
	WindowEnd   int64 `json:"window_end"`
	// Cursor is the offset from which on the log has been compacted with this window.
	Cursor        int64 `json:"cursor"`
	HasTombstones bool  `json:"has_tombstones"` // above CleanTo
}

// NextWindow goes on with the records that did not fit, and reports whether there are any.
func (s *CompactionState) NextWindow() bool {
	p := s.Pass
	if min(p.WindowStart, p.End) <= s.CleanTo {
		return false
	}
	p.WindowStart, p.WindowEnd, p.Cursor = s.CleanTo, p.WindowStart, p.WindowStart
	return true
}

// EndPass records that the pass has gone through its last window.
func (s *CompactionState) EndPass(now int64) {
	p := s.Pass
	if p.End > s.CleanTo {
		s.CleanTo, s.EndedAt = p.End, now
	}
	s.Pass, s.SweptTo = nil, max(s.SweptTo, p.SweepTo)
	s.Tombstones = slices.DeleteFunc(slices.Clone(s.Tombstones), func(m TombstoneMark) bool { return m.To <= s.SweptTo })
	if p.HasTombstones {
		s.Tombstones = append(s.Tombstones, TombstoneMark{To: p.End, At: now})
	}
	if marks := s.Tombstones; len(marks) > maxTombstoneMarks {
		// The tombstones of a mark that is dropped wait for the next, which is the nearest in time.
		// The oldest is kept, or it might never come due.
		nearest := 1
		for i := 2; i < len(marks)-1; i++ {
			if marks[i+1].At-marks[i].At < marks[nearest+1].At-marks[nearest].At {
				nearest = i
			}
		}
		s.Tombstones = slices.Delete(marks, nearest, nearest+1)
	}
}

// CompactionStatus has all that decides when a log is next compacted.
type CompactionStatus struct {
	CompactionState
	Bounds
	Policy     settings.Compaction
	Now, Delay int64 // the second is the merge delay in ms

	// These describe the records from CleanTo on, if there are any.
	DirtyBytes                  int64
	FirstDirtyAt, LastAppendAt  int64
	CleanableTo, CleanableBytes int64 // those that have reached [CompactionStatus.MinAge]

	// HeldBack says that an open transaction begins in the first of those records' extents, or before it.
	HeldBack bool

	Failure  string // why the last pass could not go on
	FailedAt int64
}

// A CompactionReason says what the next pass waits for.
type CompactionReason string

// The values of [CompactionReason].
const (
	CompactionClean      CompactionReason = "clean"       // nothing
	CompactionDirtyRatio CompactionReason = "dirty_ratio" // more records
	CompactionMinAge     CompactionReason = "min_age"
	CompactionMaxLag     CompactionReason = "max_lag"
	CompactionTombstones CompactionReason = "tombstones"
	CompactionHeldBack   CompactionReason = "transaction"
	CompactionRunning    CompactionReason = "running"
	CompactionBlocked    CompactionReason = "blocked"
)

// pause is the least time between two passes. It lets the merger go first, which reads an
// object once for all its logs.
func (c *CompactionStatus) pause() int64 { return min(c.Delay, c.Policy.MaxLagMs/2) }

// MinAge is how long after its append a record takes part in a pass, in ms.
func (c *CompactionStatus) MinAge() int64 { return max(c.Policy.MinLagMs, c.pause()) }

// NextPass returns when a pass is due, which may be [Never], and what decides that.
func (c *CompactionStatus) NextPass() (at int64, reason CompactionReason) {
	if !c.Policy.Enable {
		return Never, CompactionClean
	}
	at, reason = c.dirtyDue()
	if sweep := c.tombstonesDue(); sweep < at {
		at, reason = sweep, CompactionTombstones
	}
	if c.canResume() {
		at, reason = c.Now, CompactionRunning
	}
	if c.Failure != "" && at != Never {
		at, reason = max(at, c.FailedAt+c.pause()), CompactionBlocked
	}
	return at, reason
}

func (c *CompactionStatus) canResume() bool { return c.Pass != nil && c.Pass.Policy == c.Policy }

func (c *CompactionStatus) dirtyDue() (int64, CompactionReason) {
	if max(c.CleanTo, c.Start) >= c.End {
		return Never, CompactionClean
	}
	if c.HeldBack { // the control record that ends this will queue the log
		return Never, CompactionHeldBack
	}
	enough := func(dirty int64) bool {
		return dirty > 0 && float64(dirty) >= c.Policy.DirtyRatio*float64(dirty+max(c.Bytes-c.DirtyBytes, 0))
	}
	earliest := max(Deadline(c.FirstDirtyAt, c.MinAge()), c.EndedAt+c.pause())
	byLag := max(Deadline(c.FirstDirtyAt, c.Policy.MaxLagMs), earliest)
	switch {
	case enough(c.CleanableBytes), enough(c.DirtyBytes) && c.Now < earliest:
		return earliest, CompactionMinAge
	case enough(c.DirtyBytes): // some time before the last of them is old enough
		return min(max(earliest, min(Deadline(c.LastAppendAt, c.MinAge()), c.Now+c.Delay)), byLag), CompactionMinAge
	case byLag == Never:
		return Never, CompactionDirtyRatio
	}
	return byLag, CompactionMaxLag
}

// lastKept is the offset of the last record that a pass can copy, or of a later one. That record stays.
func (c *CompactionStatus) lastKept() int64 {
	if c.HeldBack {
		return c.CleanTo - 1
	}
	return c.End - 1
}

func (c *CompactionStatus) tombstonesDue() int64 {
	for _, m := range c.Tombstones {
		if min(m.To, c.lastKept()) > max(c.SweptTo, c.Start) {
			return Deadline(m.At, c.Policy.TombstoneMs)
		}
	}
	return Never
}

// BeginPass returns the state with the pass that is due.
func (c *CompactionStatus) BeginPass() CompactionState {
	state := c.CompactionState
	if c.canResume() {
		return state
	}
	sweepTo := c.SweptTo
	for _, m := range c.Tombstones {
		if Deadline(m.At, c.Policy.TombstoneMs) <= c.Now {
			sweepTo = max(sweepTo, min(m.To, c.lastKept()))
		}
	}
	// A pass for tombstones alone has an empty window. It reads where they are, and the next record.
	next := sweepTo + 1
	state.Pass = &CompactionPass{Policy: c.Policy, From: c.SweptTo, End: c.CleanTo, SweepTo: sweepTo, WindowStart: next, WindowEnd: next, Cursor: next}
	if at, _ := c.dirtyDue(); at <= c.Now {
		p := state.Pass
		p.From, p.End, p.WindowStart, p.WindowEnd, p.Cursor = 0, c.CleanableTo, c.CleanTo, c.CleanableTo, c.CleanableTo
	}
	return state
}

// CompactionBacklog is the outcome of a look for a log to compact.
type CompactionBacklog struct {
	Lease   *CompactionLease // nil if none was due
	Checked int              // logs whose next pass it has worked out
	Lag     time.Duration
	Blocked int // logs whose last pass has failed
}

// CompactionLease is one broker's right to compact a log.
type CompactionLease struct {
	Log   LogID
	State CompactionState // with a pass
	// Until also tells the lease from any other, and rises at each step.
	Until int64
	// Advanced says that the pass has got further than under any earlier lease, and so past its last failure.
	Advanced bool
}

// CompactionSource is the next extents of a pass.
type CompactionSource struct {
	Log     *RewriteLog // nil if it is deleted
	Extents []Placed    // by offset
	Rewrite RewriteLease
	// Swept is the offsets among those whose control records the step removes, with their aborted ranges.
	Swept OffsetRange
	Lag   time.Duration // how overdue the oldest log is that no broker is compacting
}

// BlockedLog is a partition that can't be compacted.
type BlockedLog struct {
	Topic     string
	Partition int32
	Failure   string
}

// A Cut says that a failover began a leader epoch, and lost any compaction with a higher version.
type Cut struct {
	Epoch   int32 `json:"epoch"`
	Version int64 `json:"version"`
}
