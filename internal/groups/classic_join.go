package groups

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"
)

// JoinRequest is a JoinGroup request.
type JoinRequest struct {
	Group string
	Identity
	ClientID, ClientHost string
	Viewer               Viewer
	SessionTimeout       time.Duration
	RebalanceTimeout     time.Duration // the session timeout unless it is positive
	ProtocolType         string
	Protocols            []Protocol // the preferred one first; the group keeps them

	// RequireKnownMemberID says that the client understands [ErrMemberIDRequired] (KIP-394).
	RequireKnownMemberID bool
	// SupportsSkipAssignment says that the client understands [Joined.SkipAssignment]
	// (KIP-814).
	SupportsSkipAssignment bool
}

// Joined is the result of a JoinGroup request. With [ErrMemberIDRequired], it holds only
// the id.
type Joined struct {
	MemberID               string
	Generation             int32
	ProtocolType, Protocol string
	Leader                 string
	Members                []Member // only for the leader
	SkipAssignment         bool     // the leader must not compute a new assignment
}

// Join waits until the member has a generation, which may take a rebalance.
func (c *Coordinator) Join(ctx context.Context, r JoinRequest) (Joined, error) {
	if err := r.check(); err != nil {
		return Joined{}, err
	}
	r.ClientID = sanitizeClientID(r.ClientID)
	if r.RebalanceTimeout <= 0 {
		r.RebalanceTimeout = r.SessionTimeout
	}
	ifMissing := ErrUnknownMember
	if r.MemberID == "" {
		ifMissing = nil
	}
	noProtocol := r.ProtocolType == "" || len(r.Protocols) == 0
	if noProtocol {
		ifMissing = cmp.Or(ifMissing, ErrInconsistentProtocol)
	}
	return await(ctx, c, r.Group, ifMissing, func(e *entry, reply chan<- response[Joined]) error {
		if noProtocol {
			return ErrInconsistentProtocol
		}
		return e.join(ctx, r, reply)
	})
}

// join runs with the entry's opLock held. An empty group takes the protocol of its first member.
func (e *entry) join(ctx context.Context, r JoinRequest, reply chan<- response[Joined]) error {
	g, isClassic := e.group.(*classicGroup)
	if !isClassic {
		consumers := e.group.(*consumerGroup)
		if !consumers.isEmpty() {
			joined, err := e.joinConsumerGroup(ctx, consumers, r)
			reply <- response[Joined]{joined, err}
			return nil
		}
		g = newClassicGroup(consumers.groupConfig)
		g.unsaved = true
	}
	return e.step(func() error {
		err := g.join(r, e.c.freeBytes(), reply)
		if err == nil {
			e.replaceGroup(g)
		}
		return err
	})
}

// join responds through reply, now or later, unless it returns an error.
func (g *classicGroup) join(r JoinRequest, freeBytes int64, reply chan<- response[Joined]) error {
	m, err := g.findMember(r)
	if !g.supports(r, m) { // Kafka says this first
		err = ErrInconsistentProtocol
	} else if err == nil {
		err = g.checkJoin(r, m, freeBytes)
	}
	switch {
	case err != nil:
		return err
	case m != nil && r.MemberID == "":
		g.replaceStatic(m, r, reply)
	case m != nil:
		g.rejoin(m, r, reply)
	case r.MemberID == "" && r.InstanceID == "" && r.RequireKnownMemberID:
		// The client must join again with this id, so one that times out and retries leaves no
		// member behind (KIP-394).
		id := newMemberID(r)
		g.pendingMembers[id] = time.Now().Add(r.SessionTimeout)
		queueResponse(g, &reply, Joined{MemberID: id}, ErrMemberIDRequired)
	default:
		g.add(r, reply)
	}
	return nil
}

// findMember returns the member that sent r, or the static member that r replaces, or nil
// for a new member.
func (g *classicGroup) findMember(r JoinRequest) (*member, error) {
	if r.MemberID == "" {
		return g.byInstance(r.InstanceID), nil
	}
	if _, ok := g.pendingMembers[r.MemberID]; ok && r.InstanceID == "" {
		return nil, nil
	}
	return g.identify(r.Identity)
}

// supports reports whether a join of m, which is nil if it is new, leaves a protocol that all
// members support.
func (g *classicGroup) supports(r JoinRequest, m *member) bool {
	common := slices.ContainsFunc(r.Protocols, func(p Protocol) bool { return g.allSupport(p.Name, m) })
	return len(g.members) == 0 || r.ProtocolType == g.protocolType && common
}

// checkJoin rejects a join that exceeds a limit.
func (g *classicGroup) checkJoin(r JoinRequest, m *member, freeBytes int64) error {
	growth := protocolBytes(r.Protocols)
	switch {
	case m != nil:
		growth -= protocolBytes(m.Protocols)
	case r.MemberID != "": // it was counted when it got its id
	case len(g.members)+len(g.pendingMembers) >= g.limits.members:
		return ErrGroupFull
	default:
		growth += memberOverhead
	}
	return g.limits.checkGrowth(g, growth, freeBytes)
}

func newMemberID(r JoinRequest) string {
	if r.InstanceID != "" {
		return r.InstanceID + "-" + rand.Text() // franz-go recognizes its previous member id by this prefix
	}
	return r.ClientID + "-" + rand.Text()
}

func (g *classicGroup) add(r JoinRequest, reply chan<- response[Joined]) {
	m := &member{storedMember: storedMember{ID: r.MemberID, InstanceID: r.InstanceID}}
	if m.ID == "" {
		m.ID = newMemberID(r)
	}
	delete(g.pendingMembers, m.ID)
	g.members, g.byID[m.ID], g.protocolType = append(g.members, m), m, r.ProtocolType
	if g.phase == Empty || !g.initialDelayEnd.IsZero() {
		g.initialDelayEnd = time.Now().Add(g.initialDelay)
	}
	g.update(m, r, reply)
	g.rebalance("a member joined", m)
}

// update copies the request's fields to m, and marks m as waiting for a response.
func (g *classicGroup) update(m *member, r JoinRequest, reply chan<- response[Joined]) {
	queueResponse(g, &m.joining, Joined{}, ErrRebalancing) // the client gave up on that request
	m.ClientID, m.ClientHost, m.Protocols = r.ClientID, r.ClientHost, r.Protocols
	m.SessionTimeout, m.RebalanceTimeout = r.SessionTimeout, r.RebalanceTimeout
	m.joining = reply
	m.touch()
}

// rejoin treats a join with unchanged protocols as a retry, except from the leader of a
// stable group: that is how a leader says that its topics have changed.
func (g *classicGroup) rejoin(m *member, r JoinRequest, reply chan<- response[Joined]) {
	same := slices.EqualFunc(m.Protocols, r.Protocols, func(a, b Protocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
	g.update(m, r, reply)
	if same && (g.phase == CompletingRebalance || g.phase == Stable && m.ID != g.leader) {
		queueResponse(g, &m.joining, g.joined(m), nil)
		return
	}
	g.rebalance("a member joined again", m)
}

// replaceStatic gives a restarted static member a new member id, which fences the old one
// (KIP-345). A stable group does not rebalance if its assignment is still valid.
func (g *classicGroup) replaceStatic(m *member, r JoinRequest, reply chan<- response[Joined]) {
	g.failWaiting(m, ErrFenced)
	formerLeader := g.leader
	formerTopics, _ := g.topicsOf(m)
	delete(g.byID, m.ID)
	id := newMemberID(r)
	if g.leader == m.ID {
		g.leader = id
	}
	m.ID, g.byID[id], g.unsaved = id, m, true
	g.update(m, r, reply)

	if topics, _ := g.topicsOf(m); g.phase != Stable || g.selectProtocol() != g.protocol || !slices.Equal(topics, formerTopics) {
		g.rebalance("a static member came back", m)
		return
	}
	joined := g.joined(m)
	if r.SupportsSkipAssignment {
		joined.SkipAssignment = g.leader == id
	} else {
		// A client from before KIP-814 is not told that it leads, or it would compute an
		// assignment that is never used.
		joined.Leader, joined.Members = formerLeader, nil
	}
	queueResponse(g, &m.joining, joined, nil)
}

func (g *classicGroup) joined(m *member) Joined {
	joined := Joined{MemberID: m.ID, Generation: g.generation, ProtocolType: g.protocolType, Protocol: g.protocol, Leader: g.leader}
	if m.ID == g.leader {
		joined.Members = g.describeMembers()
	}
	return joined
}
