package adminapi

import "time"

// MaxUndoables is how many deleted topics an [UndoList] has at most, and how many with trims.
const MaxUndoables = 10_000

// UndoList is what can be brought back. In each list, what has least time left comes first.
type UndoList struct {
	Topics []Undoable `json:"topics"`
	Trims  []Undoable `json:"trims"`
	Holds  []UndoHold `json:"shortened"`
}

// UndoParamTopic limits the first two lists of an [UndoList] to one name.
const UndoParamTopic = "topic"

// UndoHold is a policy whose retention.undo.ms was shortened. That of the cluster has no topic and no prefix.
type UndoHold struct {
	Topic  string    `json:"topic,omitempty"`
	Prefix string    `json:"prefix,omitempty"`
	Until  time.Time `json:"until"` // no wait that it decides ends sooner
}

// Undoable is a deleted topic, or all the trims of a topic.
type Undoable struct {
	ID         int32     `json:"id"`
	Topic      string    `json:"topic"`
	DeletedAt  time.Time `json:"deleted_at,omitzero"`
	Partitions int       `json:"partitions"`
	Records    int64     `json:"records"`
	Bytes      int64     `json:"bytes"`
	Until      time.Time `json:"until"` // for the first of it
}

// TopicUndo asks for a deleted topic back.
type TopicUndo struct {
	As     string `json:"as,omitempty"`
	ID     int32  `json:"id,omitempty"` // of an [Undoable]; without it, the last one with the name
	DryRun bool   `json:"dry_run,omitempty"`
}

// TrimUndo asks for a topic's trimmed records back.
type TrimUndo struct {
	DryRun bool `json:"dry_run,omitempty"`
}

// Undone is what an undo has brought back, or would.
type Undone struct {
	Topic      string `json:"topic"`
	Partitions int    `json:"partitions"`
	Records    int64  `json:"records"`
	Bytes      int64  `json:"bytes"`
	// Left is the records that wait again or still, as the topic's retention does not keep them.
	Left int64 `json:"records_left"`
	// Pinned is the settings that the topic had inherited under its old name, and now has itself.
	Pinned map[string]string `json:"pinned_settings,omitempty"`
}
