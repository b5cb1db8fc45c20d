package meta

import "errors"

// The refusals of an undo.
var (
	ErrNothingToUndo = errors.New("there is nothing to undo")
	ErrNotRetained   = errors.New("retention would delete all of it again")
)

// Undoable is a deleted topic, or all the trims of a topic, that can be taken back.
type Undoable struct {
	ID         TopicID
	Topic      string
	DeletedAt  int64 // 0 for trims
	Partitions int   // that have something to bring back
	// Records counts offsets, like every size of a compacted topic.
	Records, Bytes int64
	// EndsAt is when the first of it can no longer be brought back.
	EndsAt int64
}

// UndoHold is a policy whose retention.undo.ms was shortened. That of the cluster has no topic and no prefix.
type UndoHold struct {
	Topic, Prefix string
	EndsAt        int64 // no wait that it decides ends sooner
}

// TopicUndo asks for a deleted topic back.
type TopicUndo struct {
	Name   string
	ID     TopicID // 0 for the last one of the name
	As     string  // empty for its own name
	DryRun bool
}

// Undone is what an undo has brought back.
type Undone struct {
	Topic          string
	Partitions     int
	Records, Bytes int64
	// Left is the records that could have come back, but for the topic's retention.
	Left int64
	// Pinned is the settings that the topic had inherited under its old name, and now has itself.
	Pinned map[string]string
}
