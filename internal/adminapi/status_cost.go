package adminapi

// Cost estimates the whole cluster's bill from its object store for 30 days, in the currency of the prices.
type Cost struct {
	Storage  float64 `json:"storage"`  // of the bytes that are stored now
	Requests float64 `json:"requests"` // the sum of the next two
	Puts     float64 `json:"puts"`
	Gets     float64 `json:"gets"`

	PutRate float64 `json:"puts_per_second"`
	GetRate float64 `json:"gets_per_second"`
	// Window is the time over which those rates were measured: the last hour, or since
	// the start of the broker that answers.
	Window float64 `json:"window_seconds"`
	Prices Prices  `json:"prices"`
	// OnDirectory means that the store is a directory, so that nobody sends this bill.
	OnDirectory bool `json:"on_directory,omitempty"`
}

// Prices are those of an object store.
type Prices struct {
	Storage float64 `json:"storage"` // of a GiB for a month
	Put     float64 `json:"put"`     // of 1,000 requests
	Get     float64 `json:"get"`     // of 1,000 requests
}

// OfStorage is the cost of keeping so many bytes for a month.
func (p Prices) OfStorage(bytes int64) float64 { return float64(bytes) / (1 << 30) * p.Storage }
