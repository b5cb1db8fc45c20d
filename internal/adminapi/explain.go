package adminapi

import "time"

// ExplainParamFrom is the query parameter with the first partition of an [Explanation].
const ExplainParamFrom = "from"

// Explanation answers GET /v1/explain/{topic}?from=PARTITION.
type Explanation struct {
	Topic      string               `json:"topic"`
	Now        time.Time            `json:"now,omitzero"` // by the control plane's clock
	Settings   []ExplainedSetting   `json:"settings"`
	Partitions []ExplainedPartition `json:"partitions"`
	Next       int                  `json:"next,omitempty"` // the from of the next page, if there is one
}

// ExplainedSetting is a setting of retention or compaction, with the place that it comes from.
type ExplainedSetting struct {
	Key    string `json:"key"`
	Value  string `json:"value"`
	Source string `json:"source"` // topic, prefix, cluster or default
	Prefix string `json:"prefix,omitempty"`
}

// ExplainedPartition tells what keeps a partition's oldest record. The record is
// deleted as soon as any one of ExpiresAt, GrowthBytes and Reader allows it.
type ExplainedPartition struct {
	Partition int    `json:"partition"`
	Start     int64  `json:"start"`
	End       int64  `json:"end"`
	Bytes     int64  `json:"bytes"`
	Delayed   int64  `json:"delayed"` // records that wait for their time
	KeptBy    KeptBy `json:"kept_by"`

	AppendedAt  time.Time            `json:"appended_at,omitzero"`
	ExpiresAt   time.Time            `json:"expires_at,omitzero"`
	GrowthBytes int64                `json:"growth_bytes,omitempty"` // to be written before the size limit lets it go
	Reader      *SlowestReader       `json:"reader,omitempty"`
	Overdue     *OverdueTrim         `json:"overdue,omitempty"`
	Compaction  *ExplainedCompaction `json:"compaction,omitempty"` // absent unless the topic is compacted
	Transaction *OpenTransaction     `json:"transaction,omitempty"`
}

// OpenTransaction is the oldest in a partition. Readers of committed records, merging and compaction
// stop at its first offset.
type OpenTransaction struct {
	ID          string    `json:"id"`
	FirstOffset int64     `json:"first_offset"`
	StartedAt   time.Time `json:"started_at"`
}

// ExplainedCompaction tells why a partition may still have replaced values or tombstones.
type ExplainedCompaction struct {
	CleanTo    int64 `json:"clean_to"` // below this offset a key has one record at most
	DirtyBytes int64 `json:"dirty_bytes"`
	// WaitsFor is clean, dirty_ratio, min_age, max_lag, tombstones, transaction, running or blocked.
	WaitsFor string    `json:"waits_for"`
	NextPass time.Time `json:"next_pass,omitzero"` // absent if that takes more records
	Failure  string    `json:"failure,omitempty"`
}

// KeptBy names the retention rule that keeps a partition's oldest record. If several
// do, it is the first of them in the list below.
type KeptBy string

// The values of [KeptBy].
const (
	KeptByNothing   KeptBy = "empty"      // the partition has no records
	KeptOverdue     KeptBy = "overdue"    // a limit has passed, and retention has not trimmed it yet
	KeptByGroup     KeptBy = "group"      // a consumer group has not read it
	KeptByReadBytes KeptBy = "keep_bytes" // retention.consumed.keep.bytes
	KeptByTime      KeptBy = "time"
	KeptBySize      KeptBy = "size"
	KeptForEver     KeptBy = "forever"
)

// SlowestReader is the group with the lowest offset, of those that retention waits for.
type SlowestReader struct {
	Group  string `json:"group"`
	Offset int64  `json:"offset"`
}

// OverdueTrim is what retention will delete at its next trim of a partition.
type OverdueTrim struct {
	By      string    `json:"by"` // time, size or consumed
	Records int64     `json:"records"`
	Bytes   int64     `json:"bytes"`
	DueAt   time.Time `json:"due_at,omitzero"` // absent while a changed setting is being applied
}
