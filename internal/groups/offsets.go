package groups

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/ebbstream/ebb/internal/meta"
)

// consumerType is the protocol type of groups that share out partitions.
const consumerType = "consumer"

// CommitRequest records how far a group has read. With a negative generation it
// comes from no member, which only an empty group allows.
type CommitRequest struct {
	Group string
	Identity
	Generation int32
	Offsets    map[meta.LogID]meta.Offset
}

// Commit stores offsets durably, but for those of deleted logs, which it returns.
func (c *Coordinator) Commit(ctx context.Context, r CommitRequest) (deleted map[meta.LogID]bool, err error) {
	var ifMissing error
	if r.Generation >= 0 {
		ifMissing = ErrIllegalGeneration
	}
	err = c.withGroup(ctx, r.Group, ifMissing, func(s *seat) (err error) {
		if s.locked(func() { err = s.group.mayCommit(r.Identity, r.Generation) }); err != nil {
			return err
		}
		return s.write(ctx, func(ctx context.Context) error {
			deleted, err = c.config.Store.CommitOffsets(ctx, s.claim, r.Offsets)
			return err
		})
	})
	return deleted, err
}

// mayCommit lets members commit while a rebalance is prepared, which is when they
// give their partitions up.
func (g *group) mayCommit(who Identity, generation int32) error {
	if generation < 0 && g.phase == Empty {
		return nil
	}
	_, err := g.hearFrom(who, generation)
	if err == nil && g.phase == CompletingRebalance {
		return ErrRebalancing
	}
	return err
}

// DeleteOffsets deletes a group's offsets in logs, which are given by topic, but
// for the topics that its members subscribe to, which it returns.
func (c *Coordinator) DeleteOffsets(ctx context.Context, name string, logs map[string][]meta.LogID) (inUse map[string]bool, err error) {
	err = c.withGroup(ctx, name, meta.ErrUnknownGroup, func(s *seat) (err error) {
		var subscribed func(string) bool
		if s.locked(func() { subscribed, err = s.group.subscription() }); err != nil {
			return err
		}
		inUse = map[string]bool{}
		var free []meta.LogID
		for topic, ids := range logs {
			if inUse[topic] = subscribed(topic); !inUse[topic] {
				free = append(free, ids...)
			}
		}
		return s.write(ctx, func(ctx context.Context) error { return c.config.Store.DeleteOffsets(ctx, s.claim, free) })
	})
	return inUse, err
}

// subscription returns a test of whether a member may be reading a topic.
func (g *group) subscription() (func(topic string) bool, error) {
	if len(g.members) > 0 && g.protocolType != consumerType {
		return nil, meta.ErrGroupNotEmpty
	}
	subscribed, unsure := map[string]bool{}, false
	for _, m := range g.members {
		topics, known := g.topicsOf(m)
		unsure = unsure || !known
		for _, topic := range topics {
			subscribed[topic] = true
		}
	}
	return func(topic string) bool { return unsure || subscribed[topic] }, nil
}

// topicsOf reads, in order, the topics of a consumer. Every version of its
// metadata begins with them, whatever the assignor.
func (g *group) topicsOf(m *member) (topics []string, known bool) {
	if g.protocolType != consumerType {
		return nil, false
	}
	in := kbin.Reader{Src: m.Protocols[0].Metadata}
	in.Int16() // the version
	for n := in.ArrayLen(); n > 0 && in.Ok(); n-- {
		topics = append(topics, in.String())
	}
	if !in.Ok() {
		return nil, false
	}
	slices.Sort(topics)
	return topics, true
}

// Delete deletes an empty group with its offsets.
func (c *Coordinator) Delete(ctx context.Context, name string) error {
	return c.withGroup(ctx, name, meta.ErrUnknownGroup, func(s *seat) error {
		if s.group.phase != Empty {
			return meta.ErrGroupNotEmpty
		}
		defer s.unload(meta.ErrNotCoordinator)
		return s.write(ctx, func(ctx context.Context) error { return c.config.Store.Delete(ctx, s.claim) })
	})
}
