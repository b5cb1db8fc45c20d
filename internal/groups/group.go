package groups

import (
	"log/slog"
	"slices"
	"time"
)

// Phase is the state of a group, named as in Kafka.
type Phase string

// A rebalance takes a group from Empty or Stable through the two phases between.
const (
	Empty               Phase = "Empty"
	PreparingRebalance  Phase = "PreparingRebalance"  // it waits for members to join
	CompletingRebalance Phase = "CompletingRebalance" // it waits for the leader's assignment
	Stable              Phase = "Stable"
)

// Protocol is a group protocol that a member supports, such as a partition assignor.
type Protocol struct {
	Name     string `json:"name"`
	Metadata []byte `json:"metadata"`
}

// Identity is who a request claims to come from.
type Identity struct {
	MemberID   string
	InstanceID string // group.instance.id of a static member (KIP-345), which survives its restarts
}

// member is one client in a group. Its slices are replaced and never modified, so
// responses can share them.
type member struct {
	storedMember
	lastSeen time.Time // when it was last known to be alive
	expires  time.Time // of its session, which does not run while it waits
	synced   bool      // whether it has asked for this generation's assignment

	joining chan<- response[Joined] // set while its JoinGroup waits for a response
	syncing chan<- response[Synced] // likewise for its SyncGroup
}

func (m *member) waiting() bool { return m.joining != nil || m.syncing != nil }

func (m *member) touch() {
	m.lastSeen = time.Now()
	m.expires = m.lastSeen.Add(m.SessionTimeout)
}

func (m *member) metadata(protocol string) (metadata []byte, supported bool) {
	for _, p := range m.Protocols {
		if p.Name == protocol {
			return p.Metadata, true
		}
	}
	return nil, false
}

// response is the result of a request that waited. Its channel is buffered, so sending
// never blocks.
type response[T any] struct {
	value T
	err   error
}

// group is the state machine of the protocol. It is not safe for concurrent use.
type group struct {
	initialDelay time.Duration
	limits       limits
	log          *slog.Logger

	phase          Phase
	generation     int32
	protocolType   string
	protocol       string
	leader         string
	members        []*member // oldest first
	byID           map[string]*member
	pendingMembers map[string]time.Time // expiry by member id, for ids issued and not yet used to join (KIP-394)

	deadline        time.Time // for members to join, or else to sync; zero once they have
	initialDelayEnd time.Time // a group that was empty waits until then for more members (KIP-134)

	unsaved bool                 // the state must be stored before the outbox is sent
	outbox  []func(failed error) // queued responses; failed, if set, is sent in their place
}

// queueResponse queues the response to a waiting request, if there is one.
func queueResponse[T any](g *group, waiter *chan<- response[T], value T, err error) {
	reply := *waiter
	if reply == nil {
		return
	}
	*waiter = nil
	g.outbox = append(g.outbox, func(failed error) {
		if failed != nil {
			reply <- response[T]{err: failed}
		} else {
			reply <- response[T]{value, err}
		}
	})
}

// flush sends the queued responses. If failed is set, it is sent in place of each.
func (g *group) flush(failed error) {
	for _, send := range g.outbox {
		send(failed)
	}
	g.outbox = nil
}

// failWaiting fails the JoinGroup or SyncGroup request that m is waiting on.
func (g *group) failWaiting(m *member, err error) {
	queueResponse(g, &m.joining, Joined{}, err)
	queueResponse(g, &m.syncing, Synced{}, err)
}

// hasNoMembers counts pending members too. Such a group can be unloaded, as all its state
// is stored.
func (g *group) hasNoMembers() bool { return len(g.members)+len(g.pendingMembers) == 0 }

func (g *group) byInstance(id string) *member {
	if id != "" {
		for _, m := range g.members {
			if m.InstanceID == id {
				return m
			}
		}
	}
	return nil
}

func (g *group) identify(who Identity) (*member, error) {
	m := g.byID[who.MemberID]
	switch {
	case m != nil && (who.InstanceID == "" || who.InstanceID == m.InstanceID):
		return m, nil
	case g.byInstance(who.InstanceID) != nil:
		return nil, ErrFenced
	default:
		return nil, ErrUnknownMember
	}
}

// renewSession checks that who is a member of the current generation, renews its session
// and returns it.
func (g *group) renewSession(who Identity, generation int32) (*member, error) {
	m, err := g.identify(who)
	if err != nil {
		return nil, err
	}
	if generation != g.generation {
		return nil, ErrIllegalGeneration
	}
	m.touch()
	return m, nil
}

func (g *group) heartbeat(who Identity, generation int32) error {
	_, err := g.renewSession(who, generation)
	if err == nil && g.phase == PreparingRebalance {
		return ErrRebalancing
	}
	return err
}

// extendSessions restarts every member's session, after a slow write that may have blocked
// their heartbeats. The extension is limited, or a dead member would keep its partitions
// for as long as the control plane stays slow.
func (g *group) extendSessions() {
	for _, m := range g.members {
		m.expires = m.lastSeen.Add(min(time.Since(m.lastSeen), maxSessionExtension) + m.SessionTimeout)
	}
}

// leave removes a member. A static one can be named by its instance id alone (KIP-345).
func (g *group) leave(who Identity) error {
	if _, ok := g.pendingMembers[who.MemberID]; ok {
		delete(g.pendingMembers, who.MemberID)
		return nil
	}
	if static := g.byInstance(who.InstanceID); static != nil && who.MemberID == "" {
		who.MemberID = static.ID
	}
	m, err := g.identify(who)
	if err != nil {
		return err
	}
	g.evict("a member left", func(other *member) bool { return other == m })
	return nil
}

// evict removes the members that match, and starts a rebalance if there were any.
func (g *group) evict(reason string, match func(*member) bool) {
	var last *member
	g.members = slices.DeleteFunc(g.members, func(m *member) bool {
		if !match(m) {
			return false
		}
		g.failWaiting(m, ErrUnknownMember)
		delete(g.byID, m.ID)
		last = m
		return true
	})
	if last != nil {
		g.rebalance(reason, last)
	}
}
