package broker

import (
	"context"
	"fmt"
	"sync"

	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/coalesce"
	"github.com/ebbstream/ebb/internal/dbclass"
	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/metastore"
)

// The types in this file let concurrent Metadata requests share the queries that the catalog
// does not cache.

type coalescedMember struct {
	*membership.Member
	refresh *coalesce.Query[struct{}, struct{}]
}

func coalesceMember(m *membership.Member) coalescedMember {
	return coalescedMember{m, coalesce.New(func(ctx context.Context, _ []struct{}) (struct{}, error) { return struct{}{}, m.Refresh(ctx) })}
}

func (m coalescedMember) Refresh(ctx context.Context) error {
	_, err := m.refresh.Do(dbclass.With(ctx, dbclass.Fetches))
	return err
}

type coalescedTopics struct {
	*metastore.Topics
	catalog       *catalog.Catalog
	internalInUse *coalesce.Query[struct{}, []string]
	creating      sync.Map // by name, a chan struct{} that is closed when the creation has ended
}

func coalesceTopics(topics *metastore.Topics, c *catalog.Catalog) *coalescedTopics {
	return &coalescedTopics{
		Topics: topics, catalog: c,
		internalInUse: coalesce.New(func(ctx context.Context, _ []struct{}) ([]string, error) { return topics.InternalInUse(ctx) }),
	}
}

func (t *coalescedTopics) InternalInUse(ctx context.Context) ([]string, error) {
	return t.internalInUse.Do(dbclass.With(ctx, dbclass.Fetches))
}

// Create waits for a creation of the same name that is under way, and then looks for the topic
// in the catalog. Otherwise all clients of a new topic would queue for the catalog lock.
func (t *coalescedTopics) Create(ctx context.Context, spec meta.NewTopic) (meta.Topic, error) {
	if len(spec.Settings) > 0 { // an invalid one is reported even if the topic exists
		return t.Topics.Create(ctx, spec)
	}
	ended := make(chan struct{})
	for {
		other, waits := t.creating.LoadOrStore(spec.Name, ended)
		if !waits {
			defer close(ended)
			defer t.creating.Delete(spec.Name)
			return t.Topics.Create(ctx, spec)
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return meta.Topic{}, ctx.Err()
		}
		if err := t.catalog.Refresh(ctx); err != nil {
			return meta.Topic{}, err
		}
		found, err := t.catalog.Find(ctx, []catalog.Ref{{Name: spec.Name}})
		if err != nil {
			return meta.Topic{}, err
		}
		if found[0] != nil {
			return meta.Topic{}, fmt.Errorf("%w: %s", meta.ErrTopicExists, spec.Name)
		}
	}
}
