package adminapi

// StorageParamSample is the query parameter with about how many objects to read for
// a [TopicStorage].
const StorageParamSample = "sample"

// The default and the limit of [StorageParamSample].
const (
	DefaultSample = 1000
	MaxSample     = 10_000
)

// TopicStorage answers GET /v1/explain/{topic}/storage. It tells where a topic's dead
// bytes are: its batches that are still in the store, and that no log needs.
type TopicStorage struct {
	// Exact says that no figure is an estimate. If one is, the last five fields say why.
	Exact bool `json:"exact"`

	// PinnedBytes lie in objects in which other topics have records.
	PinnedBytes   int64 `json:"pinned_bytes"`
	PinnedObjects int64 `json:"pinned_objects"`
	// PinnedBy names the topics that pin the most. Bytes that several pin count for each.
	PinnedBy     []PinningTopic `json:"pinned_by"`
	OtherPinners int            `json:"other_pinners"`
	// OwnBytes lie in objects in which only this topic has records.
	OwnBytes int64 `json:"own_bytes"`
	// LeavingBytes lie in objects that wait for the purger or the cleaner.
	LeavingBytes int64 `json:"leaving_bytes"`
	// Seen counts the sampled objects with any batch of the topic, dead or not.
	Seen int `json:"seen"`

	Objects int64 `json:"objects"` // in the cluster
	Covered int64 `json:"covered"` // the oldest of those, for which the figures stand
	Sampled int   `json:"sampled"` // of those, whose footers were asked for

	Unreadable  int `json:"unreadable"`   // sampled objects that are missing or damaged
	PartialLogs int `json:"partial_logs"` // partitions whose extents or delayed records were too many to read
}

// PinningTopic is a topic that keeps another's dead bytes in the store.
type PinningTopic struct {
	Topic string `json:"topic"`
	Bytes int64  `json:"bytes"`
}
