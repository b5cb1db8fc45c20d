package cleaner

import "time"

const (
	minBatch = 100
	maxBatch = 1000 // the most that one S3 request takes

	// callTarget is how long a delete call should last.
	callTarget = 400 * time.Millisecond
)

// sizer picks the keys per delete call. A stop has to wait for the calls in
// flight, and a store that deletes file by file needs seconds for a full batch,
// so batches are only as large as the store can finish in callTarget.
type sizer struct {
	size int

	// minLatency is the quickest call since, and including, the last one of the least
	// size. Where even that exceeds the target the time goes into the round trip,
	// and small batches would cost throughput without making a stop any faster.
	minLatency time.Duration
}

// observe records a call that succeeded.
func (s *sizer) observe(keys int, took time.Duration) {
	if keys <= minBatch || took < s.minLatency {
		s.minLatency = took
	}
	target := max(callTarget, s.minLatency*3/2)
	fits := int(min(int64(keys)*int64(target)/int64(max(took, 1)), maxBatch))
	if took > target {
		s.size = max(fits, minBatch)
		return
	}
	// A call proves little about one that is many times its size.
	s.size = max(s.size, min(fits, 2*keys))
}

// shrink records a call that failed as a whole, perhaps for its size.
func (s *sizer) shrink(keys int) {
	s.size = max(min(s.size, keys/2), minBatch)
}
