package catalog

import (
	"sync"
	"sync/atomic"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

// viewCapacity bounds the estimated bytes of a view.
const viewCapacity = 64 << 20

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
	cluster atomic.Pointer[settings.Layers]

	mu        sync.RWMutex // guards the rest
	topics    index
	freeBytes int           // capacity that is left
	all       []*meta.Topic // by name; nil unless topics holds exactly these
}

func newView(capacity int) *view {
	return &view{topics: newIndex(), freeBytes: capacity}
}

func (v *view) find(ref Ref) *meta.Topic {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.topics.find(ref)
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
	if len(v.topics.byName) == len(topics) {
		v.all = topics
	}
}

func (v *view) add(topic *meta.Topic) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.put(topic)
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
