package audit

import (
	"fmt"

	"github.com/ebbstream/ebb/internal/adminapi"
)

// The admin API sends the reports of [Check] unchanged, so adminapi defines them.
type (
	// Kind is a kind of damage.
	Kind = adminapi.FindingKind
	// Finding is one piece of damage.
	Finding = adminapi.Finding
	// Offsets is a range with both ends included.
	Offsets = adminapi.OffsetRange
	// Progress tells how far a check has come.
	Progress = adminapi.CheckProgress
	// Summary tells what a check looked at.
	Summary = adminapi.CheckSummary
)

// The kinds of damage.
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
		f.Offsets = &Offsets{First: r.FirstOffset, Last: r.LastOffset}
		if r.Readable() {
			f.Offsets.First = max(r.FirstOffset, r.LogStart)
		}
	}
	return f
}
