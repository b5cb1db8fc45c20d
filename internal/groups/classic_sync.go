package groups

import (
	"context"
	"slices"
	"time"
)

// SyncRequest is a SyncGroup request. The leader's carries the assignments of all members.
type SyncRequest struct {
	Group string
	Identity
	Generation             int32
	ProtocolType, Protocol string            // checked unless empty (KIP-559)
	Assignments            map[string][]byte // by member id; the group keeps them
}

// Synced is the result of a SyncGroup request: the member's assignment.
type Synced struct {
	ProtocolType, Protocol string
	Assignment             []byte
}

// Sync waits until the leader's assignment is stored.
func (c *Coordinator) Sync(ctx context.Context, r SyncRequest) (Synced, error) {
	return await(ctx, c, r.Group, ErrUnknownMember, func(e *entry, reply chan<- response[Synced]) error {
		return e.step(func() error { return e.group.sync(r, c.freeBytes(), reply) })
	})
}

// sync responds through reply, now or later, unless it returns an error.
func (g *classicGroup) sync(r SyncRequest, freeBytes int64, reply chan<- response[Synced]) error {
	m, err := g.renewSession(r.Identity, r.Generation)
	switch {
	case err != nil:
		return err
	case r.ProtocolType != "" && r.ProtocolType != g.protocolType, r.Protocol != "" && r.Protocol != g.protocol:
		return ErrInconsistentProtocol
	case g.phase == PreparingRebalance:
		return ErrRebalancing
	case g.phase == CompletingRebalance && m.ID == g.leader:
		if err := g.assign(r.Assignments, freeBytes); err != nil {
			return err
		}
	}
	queueResponse(g, &m.syncing, Synced{}, ErrRebalancing) // the client gave up on that request
	m.syncing, m.synced = reply, true
	if g.phase != Stable {
		return nil
	}
	for _, m := range g.members {
		if m.syncing != nil {
			m.touch()
			queueResponse(g, &m.syncing, Synced{g.protocolType, g.protocol, m.Assignment}, nil)
		}
	}
	if !slices.ContainsFunc(g.members, func(m *member) bool { return !m.synced }) {
		g.deadline = time.Time{}
	}
	return nil
}

func (g *classicGroup) assign(assignments map[string][]byte, freeBytes int64) error {
	growth := 0
	for _, m := range g.members {
		growth += len(assignments[m.ID]) - len(m.formerAssignment)
	}
	if err := g.limits.checkGrowth(g, growth, freeBytes); err != nil {
		return err
	}
	for _, m := range g.members {
		m.formerAssignment, m.Assignment = nil, assignments[m.ID]
	}
	g.transitionTo(Stable)
	g.log.Info("group is stable", "generation", g.generation, "members", len(g.members), "protocol", g.protocol)
	return nil
}
