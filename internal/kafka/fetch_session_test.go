package kafka

import (
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/jobmetrics/metricstest"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/testenv"
)

// The rules of the protocol are tested in test/compat, against Kafka too.

// sessionRequest names the topic's first partitions, from offset 0.
func sessionRequest(id, epoch int32, topic meta.Topic, partitions int) *kmsg.FetchRequest {
	req := fetchRequest(12, topic, 0)
	req.SessionID, req.SessionEpoch = id, epoch
	in := req.Topics[0].Partitions[0]
	req.Topics[0].Partitions = nil
	for in.Partition = 0; int(in.Partition) < partitions; in.Partition++ {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, in)
	}
	return req
}

func (c *client) openSession(topic meta.Topic, partitions int) (id int32) {
	c.t.Helper()
	resp := call[*kmsg.FetchResponse](c, sessionRequest(0, newSessionEpoch, topic, partitions))
	wantCode(c.t, resp.ErrorCode, nil)
	equal(c.t, "partitions of a full answer", len(resp.Topics[0].Partitions), partitions)
	return resp.SessionID
}

// resume sends a fetch that changes nothing in its session.
func (c *client) resume(id, epoch int32) *kmsg.FetchResponse {
	c.t.Helper()
	return call[*kmsg.FetchResponse](c, sessionRequest(id, epoch, meta.Topic{}, 0))
}

// parkInSession is [broker.park] for a fetch that changes nothing in its session.
func (b *broker) parkInSession(c *client, id, epoch int32) *kmsg.FetchRequest {
	req := sessionRequest(id, epoch, meta.Topic{}, 0)
	req.MaxWaitMillis = int32(maxFetchWait.Milliseconds())
	c.send(req)
	testenv.Eventually(b.t, "the fetch to begin", func() (acquired bool) {
		b.withSessions(func(cache *fetchSessionCache) { acquired = cache.byID[id].idle == nil })
		return acquired
	})
	return req
}

func (b *broker) withSessions(do func(*fetchSessionCache)) {
	b.fetchSessions.mu.Lock()
	defer b.fetchSessions.mu.Unlock()
	do(b.fetchSessions)
}

func (b *broker) ageSessions(by time.Duration) {
	b.withSessions(func(cache *fetchSessionCache) {
		for _, cached := range cache.byID {
			cached.idleSince = cached.idleSince.Add(-by)
		}
	})
}

func TestFetchSessionDoesNotExistForAnotherUser(t *testing.T) {
	b := startTLS(t, withUsers(t))
	topic, owner, other := b.topic("t", 1), b.logIn("client"), b.logIn("admin")
	id := owner.openSession(topic, 1)
	for _, epoch := range []int32{1, 2} {
		wantCode(t, other.resume(id, epoch).ErrorCode, kerr.FetchSessionIDNotFound)
	}
	for _, epoch := range []int32{noSessionEpoch, newSessionEpoch} {
		wantCode(t, other.resume(id, epoch).ErrorCode, nil)
	}
	wantCode(t, b.logIn("client").resume(id, 1).ErrorCode, nil)
}

func TestFullCacheEvictsOnlyUnusedFetchSessions(t *testing.T) {
	registry := prometheus.NewRegistry()
	b := start(t, func(cfg *setup) { cfg.Registerer = registry })
	b.withSessions(func(cache *fetchSessionCache) { cache.maxSessions = 3 })
	topic, c := b.topic("t", 2), b.dial()
	waiting, used, unused := c.openSession(topic, 1), c.openSession(topic, 1), c.openSession(topic, 1)
	equal(t, "session past the limit", c.openSession(topic, 2), 0)

	b.parkInSession(b.dial(), waiting, 1)
	b.ageSessions(fetchSessionEviction)
	wantCode(t, c.resume(used, 1).ErrorCode, nil)
	equal(t, "declined in place of an unused one", c.openSession(topic, 2) == 0, false)
	equal(t, "session past the limit", c.openSession(topic, 2), 0)
	wantCode(t, c.resume(unused, 1).ErrorCode, kerr.FetchSessionIDNotFound)
	for series, want := range map[string]float64{
		"ebb_fetch_sessions": 3, "ebb_fetch_session_partitions": 4, "ebb_fetch_session_evictions_total": 1, "ebb_fetch_sessions_declined_total": 2,
	} {
		metricstest.Expect(t, registry, series, want)
	}

	b.ageSessions(fetchSessionExpiry)
	c.openSession(topic, 1)
	metricstest.Expect(t, registry, "ebb_fetch_sessions", 2)
}

func TestFetchSessionThatOutgrowsTheMemoryIsEvicted(t *testing.T) {
	b := start(t)
	topic, c := b.topic("t", 4), b.dial()
	id := c.openSession(topic, 2)
	b.withSessions(func(cache *fetchSessionCache) { cache.maxBytes = cache.bytes + fetchPartitionBytes })
	wantCode(t, call[*kmsg.FetchResponse](c, sessionRequest(id, 1, topic, 3)).ErrorCode, nil)
	wantCode(t, call[*kmsg.FetchResponse](c, sessionRequest(id, 2, topic, 4)).ErrorCode, kerr.FetchSessionIDNotFound)
	b.withSessions(func(cache *fetchSessionCache) { equal(t, "bytes in use", cache.bytes, 0) })
	equal(t, "session that is too large", c.openSession(topic, 4), 0)
	equal(t, "session with a long name", c.openSession(meta.Topic{Name: strings.Repeat("n", 1000)}, 1), 0)
}

func TestFetchSessionsHoldNoMoreMemoryThanIsCounted(t *testing.T) {
	heap := func(c *client) int {
		c.resume(0, noSessionEpoch) // so that the request before it has been released
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // which empties the pools
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for _, shape := range []struct{ sessions, topics, partitions int }{{1, 1, 7200}, {20, 120, 1}, {500, 1, 1}} {
		b := start(t)
		c, req := b.dial(), sessionRequest(0, newSessionEpoch, meta.Topic{}, 0)
		for i := range shape.topics {
			req.Topics = append(req.Topics, sessionRequest(0, 0, b.topic(fmt.Sprint("t", i), shape.partitions), shape.partitions).Topics...)
		}
		req.Rack = strings.Repeat("r", 30_000) // a session that kept its request would keep this
		call[*kmsg.FetchResponse](c, req)      // fills the catalog
		b.withSessions(func(cache *fetchSessionCache) { cache.bytes = 0 })
		before := heap(c)
		for range shape.sessions {
			wantCode(t, c.resume(call[*kmsg.FetchResponse](c, req).SessionID, 1).ErrorCode, nil)
		}
		held := heap(c) - before
		b.withSessions(func(cache *fetchSessionCache) {
			if held > cache.bytes {
				t.Errorf("%+v: %d bytes are held, and %d counted", shape, held, cache.bytes)
			}
		})
	}
}

func TestFetchSessionEpochWrapsToOne(t *testing.T) {
	b := start(t)
	c := b.dial()
	id := c.openSession(b.topic("t", 1), 1)
	b.withSessions(func(cache *fetchSessionCache) { cache.byID[id].epoch = math.MaxInt32 })
	wantCode(t, c.resume(id, math.MaxInt32).ErrorCode, nil)
	wantCode(t, c.resume(id, 1).ErrorCode, nil)
}

func TestWaitingFetchKeepsItsSessionToItselfAndOutlivesIt(t *testing.T) {
	b := start(t)
	topic, c, other := b.topic("t", 1), b.dial(), b.dial()
	id := c.openSession(topic, 1)
	req := b.parkInSession(c, id, 1)
	wantCode(t, other.resume(id, 2).ErrorCode, kerr.InvalidFetchSessionEpoch)
	other.resume(id, noSessionEpoch)
	other.mustProduce(topic, records(2))
	equal(t, "bytes", len(answerTo[*kmsg.FetchResponse](c, req).Topics[0].Partitions[0].RecordBatches), len(records(2)))
	wantCode(t, c.resume(id, 2).ErrorCode, kerr.FetchSessionIDNotFound)
	b.withSessions(func(cache *fetchSessionCache) { equal(t, "bytes in use", cache.bytes, 0) })
}

func wantEachRefused(t *testing.T, resp *kmsg.FetchResponse, partitions int, want *kerr.Error) {
	t.Helper()
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != partitions {
		t.Fatalf("got %+v, want %d partitions", resp, partitions)
	}
	for _, p := range resp.Topics[0].Partitions {
		wantCode(t, p.ErrorCode, want)
		equal(t, "bytes", len(p.RecordBatches), 0)
	}
}

func TestIdlePartitionsOfASessionLearnThatTheBrokerHasLeft(t *testing.T) {
	b := start(t)
	c := b.dial()
	id := c.openSession(b.topic("t", 3), 3)
	c.resume(id, 1)
	b.Redirect()
	wantEachRefused(t, c.resume(id, 2), 3, kerr.NotLeaderForPartition)
}

func TestIdlePartitionsOfASessionLearnOfANewLeaderEpoch(t *testing.T) {
	b := start(t)
	topic, c := b.topic("t", 3), b.dial()
	atEpoch := func(id, epoch, leaderEpoch int32) *kmsg.FetchResponse {
		req := sessionRequest(id, epoch, topic, 3)
		for i := range req.Topics[0].Partitions {
			req.Topics[0].Partitions[i].CurrentLeaderEpoch = leaderEpoch
		}
		return call[*kmsg.FetchResponse](c, req)
	}
	id := atEpoch(0, newSessionEpoch, testEpoch).SessionID
	c.resume(id, 1)
	must(t, b.plane.Cluster.BeginEpoch(t.Context(), meta.Restart{Epoch: testEpoch + 1}))
	wantEachRefused(t, c.resume(id, 2), 3, kerr.FencedLeaderEpoch)

	id = atEpoch(id, newSessionEpoch, testEpoch+1).SessionID
	before := b.locates.Load()
	req := b.parkInSession(c, id, 1)
	testenv.Eventually(t, "the fetch to wait", func() bool { return b.locates.Load() > before })
	must(t, b.plane.Cluster.BeginEpoch(t.Context(), meta.Restart{Epoch: testEpoch + 2}))
	b.dial().mustProduce(topic, records(1))
	wantEachRefused(t, answerTo[*kmsg.FetchResponse](c, req), 3, kerr.NotLeaderForPartition)
}

func TestIdleFetchInASessionLooksNothingUp(t *testing.T) {
	b := start(t)
	topic, c := b.topic("t", 100), b.dial()
	id := c.openSession(topic, 100)
	c.resume(id, 1)
	before := b.locates.Load()
	equal(t, "topics in the answer", len(c.resume(id, 2).Topics), 0)
	equal(t, "lookups", b.locates.Load(), before)
}

func TestASessionIsChargedForWhatOneFetchAddsAndForgets(t *testing.T) {
	const partitions = 1000
	b := start(t)
	topic, c := b.topic("t", 1), b.dial()
	req := sessionRequest(c.openSession(topic, 1), 1, topic, partitions)
	req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: topic.Name}}
	for i := int32(1); i < partitions; i++ {
		req.ForgottenTopics[0].Partitions = append(req.ForgottenTopics[0].Partitions, i)
	}
	wantCode(t, call[*kmsg.FetchResponse](c, req).ErrorCode, nil)
	b.withSessions(func(cache *fetchSessionCache) {
		equal(t, "charged for them all", cache.bytes >= partitions*fetchPartitionBytes, true)
		equal(t, "partitions", cache.byID[req.SessionID].partitions, 1)
	})
}
