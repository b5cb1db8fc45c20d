package adminapi

import "time"

// Status answers GET /v1/status, even while the control plane is unavailable.
type Status struct {
	Broker  int32   `json:"broker"` // the one that answers
	Verdict Verdict `json:"verdict"`
	Jobs    []Job   `json:"jobs"`
	// ForcedShutdown is when a broker of the cluster last exceeded its shutdown grace.
	ForcedShutdown time.Time `json:"forced_shutdown,omitzero"`

	// These are absent without the control plane.
	Brokers    []LiveBroker `json:"brokers,omitempty"`
	Storage    *StoredBytes `json:"storage,omitempty"`
	Format     *Format      `json:"format,omitempty"`
	Merging    *Merging     `json:"merging,omitempty"`
	Compaction *Compaction  `json:"compaction,omitempty"`
	Cost       *Cost        `json:"cost,omitempty"`
	// UndoBytes is about how many of the live bytes are deleted, and can be brought back.
	UndoBytes int64 `json:"undo_bytes,omitempty"`
}

// Compaction tells how the whole cluster keeps up with its compacted topics.
type Compaction struct {
	Lag     float64            `json:"lag_seconds"` // how overdue the oldest partition is that no broker has begun
	Blocked []BlockedPartition `json:"blocked"`     // up to ten
}

// BlockedPartition is one that can't be compacted.
type BlockedPartition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Failure   string `json:"failure"`
}

// Merging tells how the whole cluster keeps up with merging and erasure.
type Merging struct {
	Lag float64 `json:"lag_seconds"` // how overdue the merger's oldest work is
	// NextDeadline is the first time by which some unreadable bytes must be gone.
	NextDeadline   time.Time `json:"next_erasure_deadline,omitzero"`
	ErasureOverdue float64   `json:"erasure_overdue_seconds"` // how long ago that was
}

// Verdict says in a line whether housekeeping keeps up.
type Verdict struct {
	Level   Level  `json:"level"`
	Summary string `json:"summary"`
	Detail  string `json:"detail,omitempty"`
}

// Level is how much attention a broker needs.
type Level string

// The levels, from the least attention to the most.
const (
	LevelOK      Level = "ok"
	LevelWarning Level = "warning"
	LevelTrouble Level = "trouble"
)

// LiveBroker is a member of the cluster.
type LiveBroker struct {
	ID      int32  `json:"id"`
	Address string `json:"address"`
	Zone    string `json:"zone,omitempty"`
}

// StoredBytes splits the committed objects by why they are still there.
type StoredBytes struct {
	Objects int64 `json:"objects"`
	Bytes   int64 `json:"bytes"`
	Live    int64 `json:"live_bytes"`   // records that the index refers to
	Pinned  int64 `json:"pinned_bytes"` // the rest of their objects: dead records, and framing
	Dead    int64 `json:"dead_bytes"`   // objects that await deletion
	Delayed int64 `json:"delayed_records"`
}

// Timeline answers GET /v1/status/cycles.
type Timeline struct {
	Workers int        `json:"workers"`
	Window  float64    `json:"window_seconds"`
	Cycles  []JobCycle `json:"cycles"` // by their start
}

// JobCycle is a cycle that runs or has recently ended on this broker.
type JobCycle struct {
	Job       string  `json:"job"`
	Worker    int     `json:"worker"`      // from 0
	Ago       float64 `json:"ago_seconds"` // since its start, so that the client's clock does not matter
	Took      float64 `json:"took_seconds"`
	Items     int     `json:"items,omitempty"`
	Running   bool    `json:"running,omitempty"`
	Saturated bool    `json:"saturated,omitempty"`
	Failed    bool    `json:"failed,omitempty"`
}
