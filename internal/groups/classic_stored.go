package groups

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

// storedGroup is the format of [meta.GroupState.Members] for the classic protocol. Brokers of
// different releases share it, so fields can only be added.
type storedGroup struct {
	Protocol string         `json:"protocol"`
	Leader   string         `json:"leader"`
	Members  []storedMember `json:"members"`
}

// storedMember is the part of a member that is stored, and so survives a change of
// coordinator.
type storedMember struct {
	ID               string        `json:"id"`
	InstanceID       string        `json:"instance_id,omitempty"`
	ClientID         string        `json:"client_id"`
	ClientHost       string        `json:"client_host"`
	SessionTimeout   time.Duration `json:"session_timeout_ns"`
	RebalanceTimeout time.Duration `json:"rebalance_timeout_ns"`
	Protocols        []Protocol    `json:"protocols"`
	Assignment       []byte        `json:"assignment"`
}

func (g *classicGroup) takeUnsaved() *meta.GroupState {
	if !g.unsaved {
		return nil
	}
	g.unsaved = false
	state := &meta.GroupState{Generation: g.generation, Phase: string(g.phase), ProtocolType: g.protocolType}
	if len(g.members) > 0 {
		stored := storedGroup{Protocol: g.protocol, Leader: g.leader}
		for _, m := range g.members {
			stored.Members = append(stored.Members, m.storedMember)
		}
		state.Members, _ = json.Marshal(stored) // these types always marshal
	}
	return state
}

// phaseOf reads a stored phase. A group that was never saved has none.
func phaseOf(stored string) Phase { return cmp.Or(Phase(stored), Empty) }

// restore initializes a new group from its stored state. A rebalance that was in progress
// starts over.
func (g *classicGroup) restore(state meta.GroupState) error {
	g.generation, g.protocolType = state.Generation, state.ProtocolType
	if len(state.Members) == 0 {
		return nil
	}
	var stored storedGroup
	if err := json.Unmarshal(state.Members, &stored); err != nil {
		g.transitionTo(Empty)
		return fmt.Errorf("decode the stored members: %w", err)
	}
	g.phase, g.protocol, g.leader = Stable, stored.Protocol, stored.Leader
	for _, p := range stored.Members {
		m := &member{storedMember: p, synced: true}
		m.touch()
		g.members, g.byID[m.ID] = append(g.members, m), m
	}
	if phaseOf(state.Phase) != Stable {
		g.transitionTo(PreparingRebalance)
		g.restartDeadline()
	}
	return nil
}
