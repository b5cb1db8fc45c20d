package adminapi

import "time"

// TopicErasure answers GET /v1/explain/{topic}/erasure. It covers the bytes that are
// unreadable now, also those of deleted topics of that name.
type TopicErasure struct {
	State        ErasureState `json:"state"`
	GoneBy       time.Time    `json:"gone_by,omitzero"`       // their deadline with the grace, while they are pending or overdue
	UnreadableAt time.Time    `json:"unreadable_at,omitzero"` // when the last of them became so
	DeletedAt    time.Time    `json:"deleted_at,omitzero"`
	UndoUntil    time.Time    `json:"undo_until,omitzero"` // while some of them can be brought back
	Now          time.Time    `json:"now"`                 // by the control plane's clock
}

// ErasureState says whether a topic's unreadable bytes have left the object store.
type ErasureState string

// The values of [ErasureState]. The index does not know whose bytes an object has, so a topic
// counts as pending or overdue until all bytes of the cluster with a deadline as early are gone.
const (
	ErasureDone         ErasureState = "done"
	ErasurePending      ErasureState = "pending"
	ErasureOverdue      ErasureState = "overdue"
	ErasureNoDeadline   ErasureState = "no_deadline" // retention.erase.ms is -1
	ErasureNeedsUpgrade ErasureState = "needs_upgrade"
)
