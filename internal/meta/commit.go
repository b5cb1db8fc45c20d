package meta

// Batch is a producer's record batch in an uploaded object.
type Batch struct {
	Log            LogID
	LeaderEpoch    int32 // under which Log was looked up: a failover may give that id out again
	Position, Size int32 // in the object, of the records that are not delayed
	Records        int32 // as it was sent
	MaxTime        int64 // of the records that are not conditional
	LogAppendTime  bool  // readers stamp it with its append time

	ProducerID    int64 // negative if the producer is not idempotent
	ProducerEpoch int16
	BaseSequence  int32
	// TransactionalID is set, and valid, exactly if the batch is transactional. AddsPartition says
	// that its transaction need not have its log yet (KIP-890).
	TransactionalID string
	AddsPartition   bool

	Conditionals []ConditionalRecord // in the order of their records
	DedupeMs     int64               // how long its ids are remembered, or settings.NoLimit
	EraseMs      int64               // its topic's, for whatever of it is not appended
	// Withdrawn says that its request has failed since the upload, so that it is only to be erased.
	Withdrawn bool

	// Stream names the batch's connection, and Request counts along that.
	Stream, Request uint64
}

// ConditionalRecord is a record that is appended only if its dedupe id is new, or only
// once its delay has passed. Until then it is withheld.
type ConditionalRecord struct {
	Record int32 // its index among the records that are not delayed, if it is one
	Time   int64 // the producer's timestamp
	HasID  bool
	ID     DedupeID
	Delay  *Delay
}

// DedupeID is the first half of the SHA-256 of a record's id.
type DedupeID [16]byte

// Outcome is the result for one batch. A retry gets the offset of its original.
type Outcome struct {
	Offset     int64 // of its first record; -1 with an error, or if a record was withheld
	LogStart   int64
	AppendTime int64 // -1 unless this commit stored it
	Err        error
}

// Committed is the result of a commit.
type Committed struct {
	Outcomes   []Outcome // one for each batch
	Extents    []Extent
	Duplicates int // records dropped for their ids
}
