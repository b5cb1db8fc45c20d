package quota

import (
	"hash/maphash"
	"maps"
	"sync"
	"time"
)

const (
	// burst is for how long a client's unused rate is kept for it.
	burst = time.Second
	// MaxThrottle bounds a client's wait, and so its debt.
	MaxThrottle = time.Minute
	// maxBuckets bounds the clients that are told apart. Further ones share a bucket for each quota.
	maxBuckets = 100_000
)

// Meter has a token bucket for each active client with a quota. Unlike a rate.Limiter, a bucket
// goes into debt for a request of any size. It is safe for concurrent use.
type Meter struct {
	seed maphash.Seed

	mu      sync.Mutex
	buckets map[uint64]bucket // by a hash, since a client id can have 32 KiB
	swept   time.Time
}

type bucket struct {
	bytes float64 // that may be used, or the debt if negative
	rate  float64
	at    time.Time
}

// NewMeter returns a meter whose buckets are all full.
func NewMeter() *Meter { return &Meter{seed: maphash.MakeSeed(), buckets: map[uint64]bucket{}} }

// Charge counts bytes that a client has moved, and returns how long it has to wait for them.
func (m *Meter) Charge(limit Limit, bytes int) time.Duration {
	if limit.Rate == 0 {
		return 0
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	now, rate := time.Now(), float64(limit.Rate)
	if now.Sub(m.swept) > burst {
		m.swept = now
		maps.DeleteFunc(m.buckets, func(_ uint64, b bucket) bool { return b.bytesAt(now) >= b.rate*burst.Seconds() })
	}
	key := m.key(limit.direction, limit.sharedBy)
	if _, known := m.buckets[key]; !known && len(m.buckets) >= maxBuckets {
		key = m.key(limit.direction, limit.quota)
	}
	left := rate * burst.Seconds()
	if b, known := m.buckets[key]; known {
		left = min(left, b.bytesAt(now))
	}
	left = max(left-float64(bytes), -rate*MaxThrottle.Seconds())
	m.buckets[key] = bucket{left, rate, now}
	return time.Duration(max(-left, 0) / rate * float64(time.Second))
}

func (b bucket) bytesAt(now time.Time) float64 { return b.bytes + b.rate*now.Sub(b.at).Seconds() }

func (m *Meter) key(direction Direction, e Entity) uint64 {
	return maphash.Comparable(m.seed, e) + uint64(direction)
}

// Burst is the most that one fetch should return.
func (l Limit) Burst() int64 { return l.Rate * int64(burst/time.Second) }
