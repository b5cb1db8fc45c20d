package catalog

import (
	"context"
	"maps"
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

// The methods in this file run for a batch of callers, which may have waited for the batch
// before. So each first looks at what that has added to the view.

// loadTopics has an entry for each ref, which is nil if there is no such topic.
func (v *view) loadTopics(ctx context.Context, refs []Ref) (map[Ref]*meta.Topic, error) {
	found := make(map[Ref]*meta.Topic)
	names, ids := map[string]bool{}, map[meta.UUID]bool{}
	for _, ref := range refs {
		if _, seen := found[ref]; seen {
			continue
		}
		switch found[ref] = v.find(ref); {
		case found[ref] != nil:
		case ref.ID != meta.UUID{}:
			ids[ref.ID] = true
		default:
			names[ref.Name] = true
		}
	}
	if len(names)+len(ids) == 0 {
		return found, nil
	}
	for _, name := range v.namesToPreload() {
		names[name] = true
	}
	loaded, err := v.source.Find(ctx, slices.Collect(maps.Keys(names)), slices.Collect(maps.Keys(ids)))
	if err != nil {
		return nil, err
	}
	// The result has its own index, since the view may evict part of it.
	result, topics := newIndex(), pointers(loaded)
	for _, topic := range topics {
		result.add(topic)
	}
	v.add(topics)
	for ref, topic := range found {
		if topic == nil {
			found[ref] = result.find(ref)
		}
	}
	return found, nil
}

func (v *view) loadListing(ctx context.Context, _ []struct{}) ([]*meta.Topic, error) {
	if topics, ok := v.listing(); ok {
		return topics, nil
	}
	loaded, err := v.source.List(ctx)
	if err != nil {
		return nil, err
	}
	topics := pointers(loaded)
	v.setListing(topics)
	return topics, nil
}

func (v *view) loadCluster(ctx context.Context, _ []struct{}) (settings.Layers, error) {
	if layers := v.cluster.Load(); layers != nil {
		return *layers, nil
	}
	layers, err := v.source.ClusterLayers(ctx)
	if err != nil {
		return settings.Layers{}, err
	}
	v.cluster.Store(&layers)
	return layers, nil
}

// pointers copies each topic, so that one that stays cached does not keep the others in memory.
func pointers(topics []meta.Topic) []*meta.Topic {
	all := make([]*meta.Topic, len(topics))
	for i, topic := range topics {
		all[i] = &topic
	}
	return all
}
