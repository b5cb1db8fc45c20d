package adminapi

// MaxDelayedPage is the most records that one request lists or changes.
const MaxDelayedPage = 1000

// DelayedEntry is a record that waits for its time. Times are Unix milliseconds,
// and bytes are in base64.
type DelayedEntry struct {
	ID         int64  `json:"id"`
	Partition  int32  `json:"partition"`
	DueAt      int64  `json:"due_at"`
	ProducedAt int64  `json:"produced_at"`
	Key        []byte `json:"key"`
	Bytes      int32  `json:"bytes"` // as stored
	// Damage says why the record, and so its key, can't be read.
	Damage string `json:"damage,omitempty"`
}

// DelayedPage answers GET /v1/delayed/{topic}, in the order of delivery. It may be
// short or empty and still not be the last.
type DelayedPage struct {
	Pending int64          `json:"pending"` // in the topic, or in the partition if one was asked for
	Records []DelayedEntry `json:"records"`
	Next    string         `json:"next,omitempty"` // the next request's "after"; empty at the end
}

// DelayedRecord answers GET /v1/delayed/{topic}/{id}.
type DelayedRecord struct {
	DelayedEntry
	Timestamp int64           `json:"timestamp"` // the producer's
	Value     []byte          `json:"value"`
	Headers   []DelayedHeader `json:"headers"` // without the delay header
}

// DelayedHeader is a header of a [DelayedRecord].
type DelayedHeader struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
}

// DelayedTime is the body of a reschedule. It takes one of its fields. A time in
// the past delivers at once.
type DelayedTime struct {
	At *int64 `json:"at,omitempty"` // Unix ms
	// AfterMs counts from the first request of a series, by the control plane's clock.
	AfterMs *int64 `json:"after_ms,omitempty"`
}

// DelayedChange answers a cancel or a reschedule. One request changes one page:
// repeat it with Next as "after" until that is empty. The series leaves alone what
// is produced after its first request.
type DelayedChange struct {
	Changed int `json:"changed"`
	// Missed counts the records that were picked, but delivered or cancelled before
	// they could be changed.
	Missed int    `json:"missed"`
	DueAt  int64  `json:"due_at,omitempty"` // the new time, in Unix ms
	Next   string `json:"next,omitempty"`
}
