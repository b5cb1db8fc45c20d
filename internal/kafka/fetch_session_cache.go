package kafka

import (
	"container/list"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	maxFetchSessions   = 10_000
	fetchSessionMemory = 128 << 20
	// A session that has been unused for fetchSessionEviction gives way to one that needs its
	// room, as in Kafka. After fetchSessionExpiry it goes when any other is made or grows.
	fetchSessionEviction = 2 * time.Minute
	fetchSessionExpiry   = 10 * time.Minute
)

// fetchSessionCache holds the fetch sessions within a number and a memory budget.
type fetchSessionCache struct {
	maxSessions, maxBytes int

	sessionCount, partitionCount prometheus.Gauge
	evictions, declined          prometheus.Counter

	mu    sync.Mutex // guards the rest, and each cachedSession
	byID  map[int32]*cachedSession
	idle  list.List // of the sessions that no fetch has acquired, the longest unused first
	bytes int
}

type cachedSession struct {
	session    *fetchSession
	id, epoch  int32 // the epoch that the next fetch must have
	user       string
	bytes      int // the most that it has needed, as Go's maps don't shrink
	partitions int
	idle       *list.Element // nil while it is acquired
	idleSince  time.Time
}

func newFetchSessionCache(registerer prometheus.Registerer) *fetchSessionCache {
	with := promauto.With(registerer)
	return &fetchSessionCache{
		maxSessions: maxFetchSessions,
		maxBytes:    fetchSessionMemory,
		byID:        make(map[int32]*cachedSession),

		sessionCount:   with.NewGauge(prometheus.GaugeOpts{Name: "ebb_fetch_sessions", Help: "Fetch sessions that the broker holds."}),
		partitionCount: with.NewGauge(prometheus.GaugeOpts{Name: "ebb_fetch_session_partitions", Help: "Partitions in those fetch sessions."}),
		evictions: with.NewCounter(prometheus.CounterOpts{
			Name: "ebb_fetch_session_evictions_total", Help: "Fetch sessions that were dropped because they were unused or outgrew the cache.",
		}),
		declined: with.NewCounter(prometheus.CounterOpts{
			Name: "ebb_fetch_sessions_declined_total", Help: "Fetches that asked for a session and got none, as the cache was full.",
		}),
	}
}

// add returns the session's id, or 0 if there is no room for it.
func (c *fetchSessionCache) add(user string, session *fetchSession) int32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.makeRoom(1, session.bytes) {
		c.declined.Inc()
		return 0
	}
	cached := &cachedSession{session: session, user: user, epoch: 1}
	for cached.id == 0 || c.byID[cached.id] != nil {
		cached.id = rand.Int32() // so that a client of an earlier run is unlikely to name it
	}
	c.byID[cached.id] = cached
	c.sessionCount.Inc()
	c.account(cached)
	c.markIdle(cached)
	return cached.id
}

// acquire gives a session to the incremental fetch that is its next, until release. To any
// other user than its own, it does not exist.
func (c *fetchSessionCache) acquire(user string, req *kmsg.FetchRequest) (*cachedSession, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cached := c.byID[req.SessionID]
	switch {
	case cached == nil || cached.user != user:
		return nil, refuse(kerr.FetchSessionIDNotFound, "there is no fetch session %d", req.SessionID)
	case cached.epoch != req.SessionEpoch || cached.idle == nil:
		return nil, refuse(kerr.InvalidFetchSessionEpoch, "epoch %d is not the next of the fetch session", req.SessionEpoch)
	case cached.session.byID != namesTopicsByID(req):
		return nil, refuse(kerr.FetchSessionTopicIDError, "a fetch session can't change between the names and the ids of topics")
	}
	c.idle.Remove(cached.idle)
	cached.idle, cached.epoch = nil, cached.epoch%math.MaxInt32+1
	return cached, nil
}

// resize follows a change to the partitions of an acquired session. One that no longer fits is
// evicted, and its client goes on with a full fetch.
func (c *fetchSessionCache) resize(cached *cachedSession) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if growth := cached.session.bytes - cached.bytes; growth > 0 && !c.makeRoom(0, growth) {
		c.evictions.Inc()
		c.remove(cached)
		return refuse(kerr.FetchSessionIDNotFound, "fetch session %d has outgrown the cache", cached.id)
	}
	c.account(cached)
	return nil
}

func (c *fetchSessionCache) release(cached *cachedSession) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byID[cached.id] == cached {
		c.markIdle(cached)
	} else {
		c.free(cached)
	}
}

// close ends a session, if the user has one of that id.
func (c *fetchSessionCache) close(user string, id int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cached := c.byID[id]; cached != nil && cached.user == user {
		c.remove(cached)
	}
}

// makeRoom evicts unused sessions, and reports whether that many more fit. It and the methods
// below need the lock.
func (c *fetchSessionCache) makeRoom(sessions, bytes int) bool {
	fits := func() bool { return len(c.byID)+sessions <= c.maxSessions && c.bytes+bytes <= c.maxBytes }
	for c.idle.Len() > 0 {
		oldest := c.idle.Front().Value.(*cachedSession)
		if unused := time.Since(oldest.idleSince); unused < fetchSessionEviction || (unused < fetchSessionExpiry && fits()) {
			break
		}
		c.evictions.Inc()
		c.remove(oldest)
	}
	return fits()
}

func (c *fetchSessionCache) markIdle(cached *cachedSession) {
	cached.idle, cached.idleSince = c.idle.PushBack(cached), time.Now()
}

func (c *fetchSessionCache) account(cached *cachedSession) {
	bytes, partitions := max(cached.bytes, cached.session.bytes), len(cached.session.partitions)
	c.bytes += bytes - cached.bytes
	c.partitionCount.Add(float64(partitions - cached.partitions))
	cached.bytes, cached.partitions = bytes, partitions
}

// remove leaves it to release to free a session that is acquired.
func (c *fetchSessionCache) remove(cached *cachedSession) {
	if c.byID[cached.id] != cached {
		return
	}
	delete(c.byID, cached.id)
	c.sessionCount.Dec()
	if cached.idle != nil {
		c.idle.Remove(cached.idle)
		c.free(cached)
	}
}

func (c *fetchSessionCache) free(cached *cachedSession) {
	c.bytes -= cached.bytes
	c.partitionCount.Sub(float64(cached.partitions))
	cached.session.subscription.Close()
}
