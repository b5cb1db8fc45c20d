package groups

import (
	"context"

	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
)

// listPage is how many stored groups one read of a listing takes.
const listPage = 5000

// Find returns the coordinator of each group, whether or not the group exists.
// It is the zero Broker while no broker is live.
func (c *Coordinator) Find(ctx context.Context, names []string) ([]meta.Broker, error) {
	if self, _ := c.lease(); len(names) == 1 && c.ifLoaded(names[0], func(*group) {}) {
		return []meta.Broker{self}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	found, err := c.config.Store.Find(ctx, names, membership.Coordinator)
	if err != nil {
		return nil, err
	}
	coordinators := make([]meta.Broker, len(found))
	for i, g := range found {
		coordinators[i] = g.Coordinator
	}
	return coordinators, nil
}

// Summary is one group in the result of [Coordinator.List].
type Summary struct {
	Name         string
	Phase        Phase
	ProtocolType string
}

// List returns the groups for which [Coordinator.Find] names this broker.
func (c *Coordinator) List(ctx context.Context) ([]Summary, error) {
	self, _ := c.lease()
	var owned []Summary
	for next := (meta.GroupPage{Limit: listPage}); ; {
		page, err := c.config.Store.List(ctx, next, membership.Coordinator)
		if err != nil {
			return nil, err
		}
		for _, g := range page {
			if g.Coordinator.Incarnation == self.Incarnation {
				owned = append(owned, Summary{g.Name, phaseOf(g.Phase), g.ProtocolType})
			}
			next.After = g.ID
		}
		if len(page) < listPage {
			return owned, nil
		}
	}
}

// Description is a group with its members. Unless it is stable, it has no
// protocol, and its members have no metadata and no assignment.
type Description struct {
	Phase                  Phase
	ProtocolType, Protocol string
	Members                []Member
}

// Member describes a member, for DescribeGroups and for the leader's JoinGroup response.
type Member struct {
	Identity
	ClientID, ClientHost string
	Metadata             []byte // for the group's protocol
	Assignment           []byte
}

// Describe returns the present state of a group.
func (c *Coordinator) Describe(ctx context.Context, name string) (d Description, err error) {
	if c.ifLoaded(name, func(g *group) { d = g.describe() }) {
		return d, nil
	}
	// Monitoring tools poll every group, so an empty one is described without claiming it,
	// which is a write.
	if err := meta.CheckGroupName(name); err != nil {
		return d, err
	}
	bounded, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	found, err := c.config.Store.Find(bounded, []string{name}, membership.Coordinator)
	self, _ := c.lease()
	switch {
	case err != nil:
		return d, err
	case found[0].Coordinator.Incarnation != self.Incarnation:
		return d, meta.ErrNotCoordinator
	case found[0].ID == 0:
		return d, meta.ErrUnknownGroup
	case !found[0].HasMembers:
		return Description{Phase: Empty, ProtocolType: found[0].ProtocolType}, nil
	}
	err = c.withGroup(ctx, name, meta.ErrUnknownGroup, func(e *entry) error {
		e.locked(func() { d = e.group.describe() })
		return nil
	})
	return d, err
}

func (g *group) describe() Description {
	d := Description{Phase: g.phase, ProtocolType: g.protocolType, Protocol: g.protocol, Members: g.describeMembers()}
	if g.phase != Stable {
		d.Protocol = ""
		for i := range d.Members {
			d.Members[i].Metadata, d.Members[i].Assignment = nil, nil
		}
	}
	return d
}

func (g *group) describeMembers() []Member {
	members := make([]Member, len(g.members))
	for i, m := range g.members {
		metadata, _ := m.metadata(g.protocol)
		members[i] = Member{Identity{m.ID, m.InstanceID}, m.ClientID, m.ClientHost, metadata, m.Assignment}
	}
	return members
}
