package usage

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// scoreDecay is what a tick leaves of a score, which so halves in about three minutes.
	scoreDecay = 0.98
	// replaceFactor is how much busier a topic must be to take another's series. Without
	// it, topics of about the same traffic would keep starting and ending series.
	replaceFactor = 2
)

// Traffic is a collector of the bytes that clients produce to each topic and fetch from it,
// on this broker. The busiest topics have series of their own. Each byte is counted in exactly
// one series and stays there, so no series falls or jumps when a topic gains or loses its own.
type Traffic struct {
	limit             int
	produced, fetched *prometheus.Desc

	topics sync.Map // of names to *topicTraffic; it is changed under mu
	other  topicTraffic

	mu    sync.Mutex
	named map[string]*topicTraffic // those with series of their own, at most limit
}

type topicTraffic struct {
	name              string
	produced, fetched atomic.Int64 // while it was named
	isNamed           atomic.Bool
	recent            atomic.Int64 // bytes in and out since the last ranking
	score             float64      // needs Traffic.mu
}

// NewTraffic gives up to limit topics series of their own.
func NewTraffic(limit int) *Traffic {
	labels := []string{"topic"}
	return &Traffic{
		limit: limit, named: map[string]*topicTraffic{},
		produced: prometheus.NewDesc("ebb_topic_produce_bytes_total", "Bytes of the batches that were produced to a topic with success.", labels, nil),
		fetched:  prometheus.NewDesc("ebb_topic_fetch_bytes_total", "Bytes of a topic's batches in answers to fetches.", labels, nil),
	}
}

// Produced counts bytes for a topic that exists. Only a topic's first bytes take a lock or allocate.
func (t *Traffic) Produced(topic string, bytes int) {
	t.seriesFor(topic, bytes).produced.Add(int64(bytes))
}

// Fetched is like [Traffic.Produced].
func (t *Traffic) Fetched(topic string, bytes int) {
	if bytes > 0 {
		t.seriesFor(topic, bytes).fetched.Add(int64(bytes))
	}
}

// seriesFor notes bytes for the ranking, and returns where to count them.
func (t *Traffic) seriesFor(name string, bytes int) *topicTraffic {
	topic := t.find(name)
	if topic == nil {
		topic = t.add(name)
	}
	topic.recent.Add(int64(bytes))
	if topic.isNamed.Load() {
		return topic
	}
	return &t.other
}

func (t *Traffic) find(name string) *topicTraffic {
	found, _ := t.topics.Load(name)
	topic, _ := found.(*topicTraffic)
	return topic
}

func (t *Traffic) add(name string) *topicTraffic {
	t.mu.Lock()
	defer t.mu.Unlock()
	topic := t.find(name)
	if topic == nil {
		topic = &topicTraffic{name: name}
		t.setNamed(topic, len(t.named) < t.limit)
		t.topics.Store(name, topic)
	}
	return topic
}

// setNamed needs mu.
func (t *Traffic) setNamed(topic *topicTraffic, named bool) {
	topic.isNamed.Store(named)
	if named {
		t.named[topic.name] = topic
	} else {
		delete(t.named, topic.name)
	}
}

func (t *Traffic) all() (topics []*topicTraffic) {
	for _, topic := range t.topics.Range {
		topics = append(topics, topic.(*topicTraffic))
	}
	return topics
}

// rank gives the series to the topics with the most recent traffic. It keeps the scores of as many
// again, and of the rest only while they have traffic, which bounds the memory.
func (t *Traffic) rank() {
	type candidate struct {
		*topicTraffic
		weight float64
		idle   bool
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	var candidates []candidate
	for _, topic := range t.all() {
		recent := topic.recent.Swap(0)
		topic.score = topic.score*scoreDecay + float64(recent)
		next := candidate{topic, topic.score, recent == 0}
		if topic.isNamed.Load() {
			next.weight *= replaceFactor
		}
		candidates = append(candidates, next)
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.weight, a.weight) })
	for place, c := range candidates {
		t.setNamed(c.topicTraffic, place < t.limit)
		if c.idle && place/2 >= t.limit {
			t.topics.Delete(c.name)
		}
	}
}

// forget ends the series of a topic that has been deleted.
func (t *Traffic) forget(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.topics.Delete(name)
	delete(t.named, name)
}

// Describe implements [prometheus.Collector].
func (t *Traffic) Describe(descs chan<- *prometheus.Desc) {
	descs <- t.produced
	descs <- t.fetched
}

// Collect implements [prometheus.Collector].
func (t *Traffic) Collect(metrics chan<- prometheus.Metric) {
	t.mu.Lock()
	named := maps.Clone(t.named)
	t.mu.Unlock()
	named[otherLabel] = &t.other
	for name, topic := range named {
		metrics <- prometheus.MustNewConstMetric(t.produced, prometheus.CounterValue, float64(topic.produced.Load()), name)
		metrics <- prometheus.MustNewConstMetric(t.fetched, prometheus.CounterValue, float64(topic.fetched.Load()), name)
	}
}
