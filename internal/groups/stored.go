package groups

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

// storedMembers is the format of [meta.GroupState.Members]. Brokers of
// different releases share it, so fields can only be added.
type storedMembers struct {
	Protocol string    `json:"protocol"`
	Leader   string    `json:"leader"`
	Members  []profile `json:"members"`
}

// profile is the part of a member that outlives its coordinator.
type profile struct {
	ID               string        `json:"id"`
	InstanceID       string        `json:"instance_id,omitempty"`
	ClientID         string        `json:"client_id"`
	ClientHost       string        `json:"client_host"`
	SessionTimeout   time.Duration `json:"session_timeout_ns"`
	RebalanceTimeout time.Duration `json:"rebalance_timeout_ns"`
	Protocols        []Protocol    `json:"protocols"`
	Assignment       []byte        `json:"assignment"`
}

func (g *group) state() meta.GroupState {
	state := meta.GroupState{Generation: g.generation, Phase: string(g.phase), ProtocolType: g.protocolType}
	if len(g.members) > 0 {
		stored := storedMembers{Protocol: g.protocol, Leader: g.leader}
		for _, m := range g.members {
			stored.Members = append(stored.Members, m.profile)
		}
		state.Members, _ = json.Marshal(stored) // these types always marshal
	}
	return state
}

// phaseOf reads a stored phase. A group that was never saved has none.
func phaseOf(stored string) Phase { return cmp.Or(Phase(stored), Empty) }

// restore fills a new group. Each member gets a whole session to find this
// coordinator, and a rebalance that was under way starts over.
func (g *group) restore(state meta.GroupState) error {
	g.phase, g.generation, g.protocolType = Empty, state.Generation, state.ProtocolType
	g.byID, g.promised = map[string]*member{}, map[string]time.Time{}
	if len(state.Members) == 0 {
		return nil
	}
	var stored storedMembers
	if err := json.Unmarshal(state.Members, &stored); err != nil {
		g.enter(Empty)
		return fmt.Errorf("decode the stored members: %w", err)
	}
	g.phase, g.protocol, g.leader = Stable, stored.Protocol, stored.Leader
	for _, p := range stored.Members {
		m := &member{profile: p, synced: true}
		m.touch()
		g.members, g.byID[m.ID] = append(g.members, m), m
	}
	if phaseOf(state.Phase) != Stable {
		g.enter(PreparingRebalance)
		g.restartDeadline()
	}
	return nil
}
