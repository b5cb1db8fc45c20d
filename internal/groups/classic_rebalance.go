package groups

import (
	"maps"
	"slices"
	"time"
)

// transitionTo changes the phase. Each change is stored, so a generation is durable before
// any member learns its number, and an assignment before any member acts on it.
func (g *classicGroup) transitionTo(phase Phase) { g.phase, g.unsaved = phase, true }

// rebalance asks all members to join again, unless they have been asked already.
func (g *classicGroup) rebalance(reason string, cause *member) {
	if g.phase == PreparingRebalance {
		return
	}
	g.log.Info("group is rebalancing", "generation", g.generation, "reason", reason, "member", cause.ID)
	for _, m := range g.members {
		m.formerAssignment = nil
		if m.syncing != nil {
			m.touch()
			queueResponse(g, &m.syncing, Synced{}, ErrRebalancing)
		}
	}
	g.transitionTo(PreparingRebalance)
	g.restartDeadline()
}

// restartDeadline sets the deadline from the longest of the members' rebalance timeouts
// (KIP-62).
func (g *classicGroup) restartDeadline() {
	longest := minRebalanceTimeout
	for _, m := range g.members {
		longest = max(longest, m.RebalanceTimeout)
	}
	g.deadline = time.Now().Add(longest)
}

func (g *classicGroup) advance() {
	now := time.Now()
	maps.DeleteFunc(g.pendingMembers, func(_ string, until time.Time) bool { return !now.Before(until) })
	g.evict("a session expired", func(m *member) bool { return !m.waiting() && !now.Before(m.expires) })
	if !now.Before(g.initialDelayEnd) {
		g.initialDelayEnd = time.Time{}
	}

	if g.phase != PreparingRebalance && hasPassed(g.deadline, now) {
		g.deadline = time.Time{}
		g.evict("a member did not ask for its assignment", func(m *member) bool { return !m.synced })
	}
	if g.phase != PreparingRebalance {
		return
	}
	absent := func(m *member) bool { return m.joining == nil }
	allJoined := len(g.pendingMembers) == 0 && g.initialDelayEnd.IsZero() && !slices.ContainsFunc(g.members, absent)
	if allJoined || hasPassed(g.deadline, now) || len(g.members) == 0 {
		// A static member stays in the group until its session expires (KIP-345).
		g.evict("a member did not join", func(m *member) bool { return absent(m) && m.InstanceID == "" })
		g.nextGeneration()
	}
}

func (g *classicGroup) nextDue() time.Time {
	due := earlier(g.deadline, g.initialDelayEnd)
	for _, until := range g.pendingMembers {
		due = earlier(due, until)
	}
	for _, m := range g.members {
		if !m.waiting() {
			due = earlier(due, m.expires)
		}
	}
	return due
}

// nextGeneration ends the wait for members to join.
func (g *classicGroup) nextGeneration() {
	g.initialDelayEnd = time.Time{}
	if len(g.members) == 0 {
		g.generation++
		g.protocol, g.leader, g.deadline = "", "", time.Time{}
		g.transitionTo(Empty)
		g.log.Info("group is empty", "generation", g.generation)
		return
	}
	g.restartDeadline()
	firstJoined := slices.IndexFunc(g.members, func(m *member) bool { return m.joining != nil })
	if firstJoined < 0 {
		return // only static members are left, and none has rejoined to be the leader
	}
	if leader := g.byID[g.leader]; leader == nil || leader.joining == nil {
		g.leader = g.members[firstJoined].ID
	}
	g.generation++
	g.protocol = g.selectProtocol()
	g.transitionTo(CompletingRebalance)
	for _, m := range g.members {
		m.formerAssignment, m.Assignment, m.synced = m.Assignment, nil, false
		if m.joining != nil {
			m.touch()
			queueResponse(g, &m.joining, g.joined(m), nil)
		}
	}
}

// selectProtocol picks, of the protocols that all members support, the one that most of
// them prefer. The oldest member breaks a tie.
func (g *classicGroup) selectProtocol() (winner string) {
	votes := map[string]int{}
	for _, p := range g.members[0].Protocols {
		if g.allSupport(p.Name, nil) {
			votes[p.Name] = 0
		}
	}
	for _, m := range g.members {
		for _, p := range m.Protocols {
			if _, common := votes[p.Name]; common {
				votes[p.Name]++
				break
			}
		}
	}
	most := 0
	for _, p := range g.members[0].Protocols {
		if votes[p.Name] > most {
			winner, most = p.Name, votes[p.Name]
		}
	}
	return winner
}

// allSupport reports whether every member other than except, which may be nil, supports a
// protocol.
func (g *classicGroup) allSupport(protocol string, except *member) bool {
	return !slices.ContainsFunc(g.members, func(m *member) bool {
		_, supported := m.metadata(protocol)
		return !supported && m != except
	})
}
