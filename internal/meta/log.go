package meta

import (
	"time"

	"github.com/ebbstream/ebb/internal/batch"
	"github.com/ebbstream/ebb/jobs/retention"
)

// LogID names one partition's log. Only a failover or a restore can give an id out again.
type LogID = retention.LogID

// Bounds are the offsets [Start, End) that a log holds, and their size.
type Bounds struct{ Start, End, Bytes int64 }

// LogsPerBlock is the size of a [LogBlock].
const LogsPerBlock = 64

// LogBlock names a run of log ids, whose bounds are summed up together.
type LogBlock int64

// BlockOf returns the block that a log is in.
func BlockOf(log LogID) LogBlock { return LogBlock(log / LogsPerBlock) }

// BoundsSum is the number of some logs, and the sum of their starts and ends. Bounds only
// rise within a leader epoch, so the same logs never return to a sum that they have left.
type BoundsSum struct{ Logs, Offsets int64 }

// Plus returns the sum with one more log.
func (s BoundsSum) Plus(b Bounds) BoundsSum {
	return BoundsSum{s.Logs + 1, s.Offsets + b.Start + b.End}
}

// Extent is a run of one log's batches in one object. The batches take its
// offsets densely, in order.
type Extent struct {
	Log                     LogID
	Object                  Object
	Position, Size          int32 // in the object, in bytes
	FirstOffset, LastOffset int64
	AppendTime, MaxTime     int64
	LogAppendTime           bool
	// Dropped are the duplicates, which take no offset. An extent that has any is
	// one batch.
	Dropped     batch.Subset
	EndPosition int64 // in the log, in bytes
	// Removed is the positions that it covers in the log, less its size: what rewrites
	// have left out.
	Removed int32
}

// Range is a part of a log that a fetch asks for.
type Range struct {
	Log      LogID
	Offset   int64
	MaxBytes int
	// AheadBytes is how far to look past MaxBytes.
	AheadBytes int
}

// Span tells where a [Range] lies.
type Span struct {
	Bounds  Bounds
	Extents []Extent
	Ahead   []Extent // those that follow
	Err     error    // ErrUnknownLog, or ErrOffsetOutOfRange with Bounds set
}

// LogEpoch is a log as a client knew it under a leader epoch.
type LogEpoch struct {
	Log   LogID
	Epoch int32
}

// AppendTimeQuery is what [Logs.OffsetByAppendTime] looks for.
type AppendTimeQuery struct {
	// Time is in Unix milliseconds. It is lowered to Age before now by the database's clock.
	Time int64
	Age  time.Duration
	// OnlyUnstamped passes over the extents whose record times are known and before Time.
	OnlyUnstamped bool
}
