package kafka

import (
	"context"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

// resource is what a config request reads or changes.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

// findResources returns a lookup for each resource. That of the cluster has
// neither a topic nor an error.
//
// A broker has no settings of its own, so its id stands for the cluster just as the
// empty name does: some admin clients can address a broker resource only by id.
func (s *Server) findResources(ctx context.Context, resources []resource) []lookup {
	if err := s.cfg.Catalog.Refresh(ctx); err != nil {
		return allFailed(len(resources), err)
	}
	refs := make([]catalog.Ref, len(resources))
	for i, r := range resources {
		if r.kind == kmsg.ConfigResourceTypeTopic {
			refs[i].Name = r.name
		}
	}
	found := s.find(ctx, refs)
	self := strconv.Itoa(int(s.cfg.Cluster.Self().ID))
	for i, r := range resources {
		switch {
		case r.kind == kmsg.ConfigResourceTypeTopic:
			if err := meta.CheckTopicName(r.name); err != nil {
				found[i].err = err
			}
		case r.kind != kmsg.ConfigResourceTypeBroker:
			found[i].err = refuse(kerr.InvalidRequest, "only topics and brokers have settings, not resources of type %d (%s)", int8(r.kind), r.kind)
		case r.name == "" || r.name == self:
			found[i].err = nil
		default:
			found[i].err = refuse(kerr.InvalidRequest,
				"this is broker %s, not %q; brokers share their settings, so leave the name empty (--entity-default)", self, r.name)
		}
	}
	return found
}

// alteration is one resource's part of either kind of request that alters settings.
type alteration struct {
	resource
	update meta.Update
	err    error // why it was refused
}

// add appends a change, or refuses the alteration.
func (a *alteration) add(key string, op settings.Op, value *string) {
	switch {
	case value != nil:
		a.update.Changes = append(a.update.Changes, settings.Change{Key: key, Op: op, Value: *value})
	case op == settings.Delete:
		a.update.Changes = append(a.update.Changes, settings.Change{Key: key, Op: op})
	default:
		a.err = refuse(kerr.InvalidRequest, "%q has a null value", key)
	}
}

// alter applies each alteration whole or not at all, and returns one with its
// outcome for each resource.
func (s *Server) alter(ctx context.Context, alterations []alteration) []alteration {
	target := func(a alteration) resource { return a.resource }
	named := countByKey(alterations, target)
	alterations = firstOfEach(alterations, target)
	resources := make([]resource, len(alterations))
	for i, a := range alterations {
		resources[i] = a.resource
	}
	for i, l := range s.findResources(ctx, resources) {
		a, l := &alterations[i], l.forChange()
		switch keys := countByKey(a.update.Changes, func(c settings.Change) string { return c.Key }); {
		case a.err != nil:
		case named[a.resource] > 1:
			a.err = errNamedTwice("resource")
		case len(keys) < len(a.update.Changes):
			a.err = refuse(kerr.InvalidRequest, "the request names one of this resource's keys more than once")
		case l.err != nil:
			a.err = l.err
		default:
			var policy meta.Policy
			if l.topic != nil {
				policy.Topic = l.topic.ID
			}
			a.err = s.cfg.ControlPlane.Topics.Configure(ctx, policy, a.update)
			s.invalidateCatalog(a.err, a.update.DryRun)
		}
	}
	return alterations
}

// configSource names a source as Kafka does. A prefix counts as a cluster default,
// since tools take any value of a topic's own source for an override to manage.
func configSource(source settings.Source) kmsg.ConfigSource {
	switch source {
	case settings.Topic:
		return kmsg.ConfigSourceDynamicTopicConfig
	case settings.Default:
		return kmsg.ConfigSourceDefaultConfig
	default:
		return kmsg.ConfigSourceDynamicDefaultBrokerConfig
	}
}
