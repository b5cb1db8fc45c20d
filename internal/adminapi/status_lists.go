package adminapi

// MaxPageRows is the most rows in one page of a [Ranking].
const MaxPageRows = 1000

// The query parameters that select a page of a [Ranking].
const (
	RankingParamFilter = "filter" // a substring of the name, ignoring case; an exact match comes first
	RankingParamOffset = "offset"
	RankingParamLimit  = "limit" // at most [MaxPageRows]
)

// Ranking is one page of a list that is sorted in descending order.
type Ranking[Row any] struct {
	RankingPage
	Rows []Row `json:"rows"`
}

// RankingPage is the paging data of a [Ranking].
type RankingPage struct {
	Total   int     `json:"total"`
	Matched int     `json:"matched"`     // by the filter
	Age     float64 `json:"age_seconds"` // of the oldest figure
	// Counting means that the broker has not finished its first scan, so there are no
	// rows yet. Each request advances the scan.
	Counting bool `json:"counting"`
}

// TopicStatus is a row of GET /v1/status/topics, which ranks topics by their bytes.
type TopicStatus struct {
	Name       string          `json:"name"`
	Partitions int             `json:"partitions"`
	Records    int64           `json:"records"`
	Bytes      int64           `json:"bytes"`
	Delayed    int64           `json:"delayed_records"`     // which the other figures leave out
	Retention  *TopicRetention `json:"retention,omitempty"` // absent if the topic has just been deleted
}

// TopicRetention is what a topic keeps. A limit of -1 is none.
type TopicRetention struct {
	Ms        int64 `json:"ms"`
	Bytes     int64 `json:"bytes"` // per partition
	Consumed  bool  `json:"consumed"`
	Compacted bool  `json:"compacted,omitempty"`
}

// GroupStatus is a row of GET /v1/status/groups, which ranks groups by their lag.
type GroupStatus struct {
	Name       string `json:"name"`
	HasMembers bool   `json:"has_members"`
	Partitions int    `json:"partitions"` // in which it has an offset
	Lag        int64  `json:"lag"`        // unread records in all partitions of its topics
}
