package hedge

import (
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// A call is hedged after 1.5 times the 95th percentile of the last calls of about its size.
	window     = 128
	minSamples = 4
	minDelay   = 100 * time.Millisecond
	// Until there are minSamples, the delay is initialDelay, and a second more for each
	// initialBytesPerSecond. It never grows past maxDelayFactor times that, so that a
	// request that hangs just after a slow period is hedged before an upload's timeout.
	initialDelay          = 400 * time.Millisecond
	initialBytesPerSecond = 8 << 20
	maxDelayFactor        = 10

	// Sizes below smallSize are one class, and each doubling up to maxSize is another.
	smallSize   = 256 << 10
	sizeClasses = 12
	maxSize     = smallSize<<(sizeClasses-1) - 1

	// The budget is a token bucket. Each call adds a token, and a hedge costs hedgeCost: 4%.
	hedgeCost     = 25
	initialTokens = 5 * hedgeCost
	maxTokens     = 20 * hedgeCost
	// The last reservedTokens are for calls that are stuckAfter past their delay. An upload that
	// hangs holds up the later ones, so it can't wait for those to earn its tokens.
	reservedTokens = 2 * hedgeCost
	stuckAfter     = time.Second

	// maxBytesInFlight bounds the memory and the bandwidth of hedges. A larger one goes alone.
	maxBytesInFlight = 32 << 20
	// failurePause is the time without hedges after a request has failed, as in throttling.
	failurePause = 2 * time.Second
)

// policy decides when the calls of one operation are hedged. It is safe for concurrent use.
type policy struct {
	hedges prometheus.Counter

	mu            sync.Mutex
	latencies     [sizeClasses]latencies
	tokens        int
	bytesInFlight int64
	pausedUntil   time.Time
}

// latencies are those of the last successful calls of one size class.
type latencies struct {
	ring  [window]time.Duration
	count int // of all calls so far
	p95   time.Duration
}

func newPolicy(hedges prometheus.Counter) *policy {
	return &policy{hedges: hedges, tokens: initialTokens}
}

func sizeClass(size int64) int { return bits.Len64(uint64(min(size, maxSize) / smallSize)) }

// earn adds a call to the budget.
func (p *policy) earn() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tokens = min(p.tokens+1, maxTokens)
}

// delay returns after how long to hedge a request.
func (p *policy) delay(size int64) time.Duration {
	initial := initialDelay + time.Duration(size)*time.Second/initialBytesPerSecond
	p.mu.Lock()
	defer p.mu.Unlock()
	l := &p.latencies[sizeClass(size)]
	if l.count < minSamples {
		return initial
	}
	return min(max(l.p95*3/2, minDelay), maxDelayFactor*initial)
}

func (p *policy) observe(size int64, took time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := &p.latencies[sizeClass(size)]
	l.ring[l.count%window] = took
	l.count++
	sorted, n := l.ring, min(l.count, window)
	slices.Sort(sorted[:n])
	l.p95 = sorted[n*95/100]
}

// acquire takes a hedge from the budget if it can. The caller must then call release.
func (p *policy) acquire(size int64, stuck bool) bool {
	needed := hedgeCost
	if !stuck {
		needed += reservedTokens
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tokens < needed || time.Now().Before(p.pausedUntil) || p.bytesInFlight > 0 && p.bytesInFlight+size > maxBytesInFlight {
		return false
	}
	p.tokens -= hedgeCost
	p.bytesInFlight += size
	return true
}

func (p *policy) release(size int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bytesInFlight -= size
}

func (p *policy) pause() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pausedUntil = time.Now().Add(failurePause)
}
