package catalog

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ebbstream/ebb/internal/coalesce"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

const (
	// viewCapacity bounds the estimated bytes of a view.
	viewCapacity = 64 << 20
	// maxPreloadPartitions bounds what a caller waits for that it did not ask for. The topics
	// beyond it are loaded when they are asked for.
	maxPreloadPartitions = 10_000
)

// topicSize estimates the bytes that a topic holds.
func topicSize(topic *meta.Topic) int {
	bytes := 1024 + 4*len(topic.Logs)
	for key, value := range topic.Layers.Topic {
		bytes += len(key) + len(value)
	}
	return bytes
}

// index finds topics by name and by id.
type index struct {
	byName map[string]*meta.Topic
	byID   map[meta.UUID]*meta.Topic
}

func newIndex() index {
	return index{map[string]*meta.Topic{}, map[meta.UUID]*meta.Topic{}}
}

func (x index) add(topic *meta.Topic) {
	x.byName[topic.Name], x.byID[topic.UUID] = topic, topic
}

func (x index) find(ref Ref) *meta.Topic {
	if ref.ID != (meta.UUID{}) {
		return x.byID[ref.ID]
	}
	return x.byName[ref.Name]
}

// view holds what was read from the control plane at one catalog version or later.
type view struct {
	source       Source
	topicsQuery  *coalesce.Query[Ref, map[Ref]*meta.Topic]
	listingQuery *coalesce.Query[struct{}, []*meta.Topic]
	clusterQuery *coalesce.Query[struct{}, settings.Layers]

	cluster atomic.Pointer[settings.Layers]

	mu        sync.RWMutex // guards the rest
	topics    index
	freeBytes int           // capacity that is left
	all       []*meta.Topic // by name; nil unless topics holds exactly these

	preload        []string        // in use in the view before; nil once anything is loaded
	used           map[string]bool // names that Find has returned
	usedPartitions int
}

func newView(source Source, capacity int, preload []string) *view {
	v := &view{source: source, topics: newIndex(), freeBytes: capacity, preload: preload, used: map[string]bool{}}
	v.topicsQuery, v.listingQuery, v.clusterQuery = coalesce.New(v.loadTopics), coalesce.New(v.loadListing), coalesce.New(v.loadCluster)
	return v
}

// find returns nil also for a topic with fewer partitions than ref expects.
func (v *view) find(ref Ref) *meta.Topic {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if topic := v.topics.find(ref); topic != nil && len(topic.Logs) >= ref.Partitions {
		return topic
	}
	return nil
}

// noteUse has the next view preload topics, of which any may be nil.
func (v *view) noteUse(topics []*meta.Topic) {
	isNew := func(topic *meta.Topic) bool {
		return topic != nil && !v.used[topic.Name] && v.usedPartitions+len(topic.Logs) <= maxPreloadPartitions
	}
	v.mu.RLock()
	anyNew := slices.ContainsFunc(topics, isNew)
	v.mu.RUnlock()
	if !anyNew {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, topic := range topics {
		if isNew(topic) {
			v.used[topic.Name] = true
			v.usedPartitions += len(topic.Logs)
		}
	}
}

// namesInUse returns what the next view should preload.
func (v *view) namesInUse() []string {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if v.preload != nil {
		return v.preload
	}
	return slices.Collect(maps.Keys(v.used))
}

func (v *view) namesToPreload() []string {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.preload
}

func (v *view) listing() ([]*meta.Topic, bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.all, v.all != nil
}

// setListing adds all topics, and keeps the list if they fit.
func (v *view) setListing(topics []*meta.Topic) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, topic := range topics {
		v.put(topic)
	}
	v.preload = nil
	if len(v.topics.byName) == len(topics) {
		v.all = topics
	}
}

func (v *view) add(topics []*meta.Topic) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, topic := range topics {
		v.put(topic)
	}
	v.preload = nil
}

// put adds a topic, evicting others at random to make room.
func (v *view) put(topic *meta.Topic) {
	old := v.topics.byName[topic.Name]
	if old != nil && old.UUID == topic.UUID && len(old.Logs) >= len(topic.Logs) {
		return // any other change raises the version, which drops this view
	}
	if old != nil {
		v.remove(old)
	}
	v.all = nil
	v.freeBytes -= topicSize(topic)
	for _, victim := range v.topics.byName {
		if v.freeBytes >= 0 {
			break
		}
		v.remove(victim)
	}
	v.topics.add(topic)
}

func (v *view) remove(topic *meta.Topic) {
	delete(v.topics.byName, topic.Name)
	delete(v.topics.byID, topic.UUID)
	v.freeBytes += topicSize(topic)
}
