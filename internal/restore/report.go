package restore

import (
	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/meta"
)

// Report tells what a restore loses.
type Report struct {
	Cluster string `json:"cluster"`
	// Behind says that the cluster marker shows the database to be an old copy.
	Behind      bool        `json:"behind"`
	LeaderEpoch int32       `json:"leader_epoch"` // the one that the restore begins
	Moved       Moved       `json:"moved"`
	Compacted   []Compacted `json:"compacted"` // by topic and partition
	Missing     Missing     `json:"missing"`
	Unknown     Unknown     `json:"unknown"`
	// Undoable counts the topics whose deletion or trims the backup could undo. The restore ends those waits.
	Undoable int64 `json:"undoable_topics"`
	// Other counts the findings that are no result of a backup's age, and that a
	// restore does not repair.
	Other map[adminapi.FindingKind]int64 `json:"other_findings"`
}

// Moved counts the records whose objects are gone, and that the restore finds in merged objects.
type Moved struct {
	Records int64 `json:"records"`
	Delayed int64 `json:"delayed_records"`
	Objects int64 `json:"objects"` // that hold them now
}

// Compacted is a partition that was compacted since the backup. The restore takes it as it was then,
// and so also the records from End up to NewEnd.
type Compacted struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	End       int64  `json:"end"`
	NewEnd    int64  `json:"new_end"`
	// PartialTransactions says that it may keep records of transactions that committed after the backup.
	// What those wrote to other partitions, and their offsets, may be lost.
	PartialTransactions bool `json:"partial_transactions"`
}

// Missing is what the database refers to and the store does not have anywhere.
type Missing struct {
	Lost
	Partitions []*Loss `json:"partitions"` // by topic and partition
}

// Lost counts records that a restore discards.
type Lost struct {
	Records int64 `json:"records"` // in missing objects
	// Intact records can still be read, but lie before a missing one, and a log has no gaps.
	Intact  int64 `json:"intact_records"`
	Delayed int64 `json:"delayed_records"` // in missing objects, and not yet delivered
}

// Loss is what a restore discards of one partition.
type Loss struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Start     int64  `json:"start"`
	NewStart  int64  `json:"new_start"`
	End       int64  `json:"end"`
	Lost

	log        meta.LogID
	missing    offsetSet
	delayedIDs map[int64]bool
	compacted  bool
	trimmedTo  int64 // the records below it are given up, whatever copies they have
}

// Unknown is what the store has and the database does not know.
type Unknown struct {
	Objects    int64               `json:"objects"`
	Bytes      int64               `json:"bytes"`
	Unreadable int64               `json:"unreadable_objects"` // whose footer is damaged
	Partitions []*UnknownPartition `json:"partitions"`         // by topic and partition
}

// UnknownPartition is one partition's part of the unknown objects. An object is written
// before its commit, so some of the batches may be retries or may have been refused.
// Of a merged object it counts the extents that go beyond the log's end, each as one batch.
type UnknownPartition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// Absent says that the database has no such partition, or has another topic of that name.
	Absent  bool  `json:"absent"`
	Objects int64 `json:"objects"`
	Batches int64 `json:"batches"`
	Bytes   int64 `json:"bytes"`
}
