package audit

import (
	"fmt"
)

// Kind is a kind of damage.
type Kind string

// The kinds.
const (
	Missing   Kind = "missing"    // the store lacks an object that has references
	WrongSize Kind = "wrong-size" // it has the object in another size
	Corrupt   Kind = "corrupt"    // it has other bytes than were committed
	Unknown   Kind = "unknown"    // it has an object of this cluster that has no row
	Dangling  Kind = "dangling"   // records refer to an object with no row, or past its end
	RefCount  Kind = "ref-count"  // an object's count is not that of its references
	Gap       Kind = "gap"        // a log's offsets or positions do not follow each other
	Unpurged  Kind = "unpurged"   // deleted records are not queued for the purger
	Counter   Kind = "counter"    // a running sum is not that of its rows
)

// Finding is one piece of damage. A damaged object gives one for each extent or
// delayed record in it that consumers need, or a single one if there is none.
type Finding struct {
	Kind      Kind     `json:"kind"`
	Object    string   `json:"object,omitempty"` // its key
	Topic     string   `json:"topic,omitempty"`
	Partition *int32   `json:"partition,omitempty"`
	Offsets   *Offsets `json:"offsets,omitempty"`
	DelayedID int64    `json:"delayed_id,omitempty"`
	Queued    bool     `json:"queued,omitempty"` // for deletion, by this check
	Detail    string   `json:"detail"`
}

// Offsets is a range with both ends included.
type Offsets struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

// Progress tells how far a check has come.
type Progress struct {
	Stage string `json:"stage"`
	Done  int64  `json:"done"` // rows or objects, in this stage
	// Round counts the windows of objects. Rounds is a forecast.
	Round  int `json:"round"`
	Rounds int `json:"rounds"`
}

// Summary tells what a check looked at.
type Summary struct {
	Findings map[Kind]int64 `json:"findings"`
	Queued   int64          `json:"queued"` // unknown objects given to the cleaner

	Partitions int64 `json:"partitions"`
	Extents    int64 `json:"extents"`
	Delayed    int64 `json:"delayed"`
	Objects    int64 `json:"objects"`
	Bytes      int64 `json:"bytes"` // of those objects
	Deep       bool  `json:"deep"`

	// Changing counts the objects whose references changed while they were counted.
	// An error in their count that is smaller than the change can go unseen.
	Changing int64 `json:"changing"`
	// Foreign counts the keys that are not this cluster's. They are no findings.
	Foreign     int64    `json:"foreign"`
	ForeignKeys []string `json:"foreign_keys,omitempty"` // the first few
	// Skipped names the running sums that were too large to recount.
	Skipped []string `json:"skipped,omitempty"`
}

// about returns a finding on the records of r that can be read.
func (c *checker) about(r reference, kind Kind, format string, args ...any) Finding {
	f := Finding{Kind: kind, Topic: r.Topic, DelayedID: r.DelayedID, Detail: fmt.Sprintf(format, args...)}
	if r.HasRow {
		f.Object = c.Index.cluster.KeyOf(r.Object)
	}
	if r.Topic != "" {
		f.Partition = &r.Partition
	}
	if r.DelayedID == 0 {
		f.Offsets = &Offsets{r.FirstOffset, r.LastOffset}
		if r.Readable() {
			f.Offsets.First = max(r.FirstOffset, r.LogStart)
		}
	}
	return f
}
