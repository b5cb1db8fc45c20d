package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/reader"
)

// The memory of a fetch session and of its parts, with what the reader keeps for them.
const (
	fetchSessionBytes   = 2048
	fetchTopicBytes     = 512 // and the name that the client gave
	fetchPartitionBytes = 384
)

// A fetchSession holds the partitions of a consumer (KIP-227), so that its fetches need name
// only those that have changed, and so do the answers. It belongs to the fetch that has
// acquired it from the [fetchSessionCache], and refers to no request.
type fetchSession struct {
	byID       bool // its fetches name topics by id (KIP-516)
	topics     map[fetchTopicKey]*fetchTopic
	partitions map[fetchPartitionKey]*fetchPartition
	lastRank   int64
	bytes      int

	subscription *reader.Subscription
	byLog        map[meta.LogID]*fetchPartition // those in the subscription
	unchecked    []*fetchPartition              // set, or refused by the last fetch; may hold forgotten ones
	leaderEpoch  int32                          // at which the others were checked
}

// fetchTopicKey is a topic as the client names it: one field is zero.
type fetchTopicKey struct {
	name string
	id   meta.UUID
}

type fetchTopic struct {
	key        fetchTopicKey
	partitions int       // in the session
	name       string    // the last that the key stood for
	current    meta.UUID // what the key stood for at the last fetch, or zero
}

type fetchPartitionKey struct {
	topic *fetchTopic
	index int32
}

type fetchPartition struct {
	fetchPartitionKey
	rank int64 // lower ones are served first

	offset                int64
	maxBytes, leaderEpoch int32
	// The bounds that the client was last sent. An error sends -1, so its end is a change too.
	sentStart, sentEnd int64

	log                  meta.LogID // if subscribed
	subscribed           bool
	unchecked, forgotten bool
	topicExisted         bool // at some time since it entered the session
}

// newFetchSession starts a session from a full fetch and its answer.
func newFetchSession(subscription *reader.Subscription, req *kmsg.FetchRequest, resp *kmsg.FetchResponse) *fetchSession {
	f := &fetchSession{
		byID:         namesTopicsByID(req),
		topics:       make(map[fetchTopicKey]*fetchTopic),
		partitions:   make(map[fetchPartitionKey]*fetchPartition),
		bytes:        fetchSessionBytes,
		subscription: subscription,
		byLog:        make(map[meta.LogID]*fetchPartition),
	}
	f.set(req.Topics)
	for _, t := range resp.Topics {
		topic := f.topics[fetchTopicKey{t.Topic, t.TopicID}]
		for i := range t.Partitions {
			f.partitions[fetchPartitionKey{topic, t.Partitions[i].Partition}].noteSent(&t.Partitions[i])
		}
	}
	return f
}

func namesTopicsByID(req *kmsg.FetchRequest) bool { return req.Version >= 13 }

// set adds partitions at the end, and updates in place those that are there.
func (f *fetchSession) set(topics []kmsg.FetchRequestTopic) {
	for _, t := range topics {
		if len(t.Partitions) == 0 {
			continue
		}
		topic := f.topic(fetchTopicKey{t.Topic, t.TopicID})
		for _, in := range t.Partitions {
			p := f.partition(fetchPartitionKey{topic, in.Partition})
			p.offset, p.maxBytes, p.leaderEpoch = in.FetchOffset, in.PartitionMaxBytes, in.CurrentLeaderEpoch
			f.markUnchecked(p)
		}
	}
}

func (f *fetchSession) topic(key fetchTopicKey) *fetchTopic {
	topic := f.topics[key]
	if topic == nil {
		topic = &fetchTopic{key: key}
		f.topics[key] = topic
		f.bytes += key.bytes()
	}
	return topic
}

func (k fetchTopicKey) bytes() int { return fetchTopicBytes + len(k.name) }

func (f *fetchSession) partition(key fetchPartitionKey) *fetchPartition {
	p := f.partitions[key]
	if p == nil {
		p = &fetchPartition{fetchPartitionKey: key, sentStart: -1, sentEnd: -1}
		f.moveToEnd(p)
		f.partitions[key] = p
		key.topic.partitions++
		f.bytes += fetchPartitionBytes
	}
	return p
}

// forget drops partitions, and ignores those that are not there.
func (f *fetchSession) forget(topics []kmsg.FetchRequestForgottenTopic) {
	for _, t := range topics {
		topic := f.topics[fetchTopicKey{t.Topic, t.TopicID}]
		for _, index := range t.Partitions {
			p := f.partitions[fetchPartitionKey{topic, index}]
			if p == nil {
				continue
			}
			f.unsubscribe(p)
			p.forgotten = true
			delete(f.partitions, p.fetchPartitionKey)
			f.bytes -= fetchPartitionBytes
			topic.partitions--
			if topic.partitions == 0 {
				delete(f.topics, topic.key)
				f.bytes -= topic.key.bytes()
			}
		}
	}
}

// moveToEnd takes effect when the partition is next checked.
func (f *fetchSession) moveToEnd(p *fetchPartition) {
	f.lastRank++
	p.rank = f.lastRank
	f.markUnchecked(p)
}

func (f *fetchSession) markUnchecked(p *fetchPartition) {
	if !p.unchecked {
		p.unchecked, f.unchecked = true, append(f.unchecked, p)
	}
}

func (f *fetchSession) subscribe(p *fetchPartition, log meta.LogID) {
	if p.log != log {
		f.unsubscribe(p)
	}
	if other := f.byLog[log]; other != nil && other != p { // a failover gave its log's id out again
		f.unsubscribe(other)
		f.markUnchecked(other)
	}
	p.log, p.subscribed, f.byLog[log] = log, true, p
	f.subscription.Set(meta.Range{Log: log, Offset: p.offset, MaxBytes: int(p.maxBytes)}, p.rank)
}

func (f *fetchSession) unsubscribe(p *fetchPartition) {
	if p.subscribed {
		p.subscribed = false
		delete(f.byLog, p.log)
		f.subscription.Remove(p.log)
	}
}

// noteSent reports whether the client does not know these bounds yet.
func (p *fetchPartition) noteSent(out *kmsg.FetchResponseTopicPartition) (changed bool) {
	changed = p.sentStart != out.LogStartOffset || p.sentEnd != out.HighWatermark
	p.sentStart, p.sentEnd = out.LogStartOffset, out.HighWatermark
	return changed
}
