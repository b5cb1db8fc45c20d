package groups

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/ebbstream/ebb/internal/assignor"
	"github.com/ebbstream/ebb/internal/meta"
)

// update is a heartbeat, or a classic member's JoinGroup, whose sender has been checked.
type update struct {
	member  *consumer // with no number if it is new
	profile profile
	viewer  Viewer
	owned   []Partition // nil if the member did not say
	index   *topicIndex // covers the group and the new profile
}

func (p profile) equal(other profile) bool {
	same := p.sameSubscription(other)
	p.Topics, other.Topics = nil, nil
	return same && reflect.DeepEqual(p, other)
}

// apply changes the member, computes a target assignment if one is due, and moves the member
// towards it. It reports whether the member's assignment has changed. After an error nothing has.
func (g *consumerGroup) apply(u update, freeBytes int64) (changed bool, err error) {
	m, topics := u.member, g.topics
	if u.index != g.index || g.epoch > g.assignmentEpoch {
		topics = u.index.subscribed(g.profilesWith(u))
	}
	if err := g.checkUpdate(u, topics, freeBytes); err != nil {
		return false, err
	}
	former, formerAssignor := m.profile, g.assignor()
	g.setProfile(m, u.profile)
	g.index = u.index

	switch {
	case !m.sameSubscription(former) && former.ID == "":
		g.raiseEpoch("a member joined", m)
	case !m.sameSubscription(former):
		g.raiseEpoch("a member changed its subscription", m)
	case g.assignor() != formerAssignor:
		g.raiseEpoch("the members prefer another assignor", m)
	case g.epoch == g.assignmentEpoch && !slices.Equal(topics, g.topics):
		g.raiseEpoch("the topics changed", m)
	}
	if g.epoch > g.assignmentEpoch {
		g.assign(topics)
		g.markUnsaved(m) // for the epochs
	}
	g.touch(m)
	changed = g.reconcile(m, u.owned)
	if len(m.revoking) > 0 && !m.sameSubscription(former) {
		changed = g.revokeUnsubscribed(m) || changed
	}
	return changed, nil
}

// revokeUnsubscribed takes from a member the topics that it no longer wants, though it has yet to
// revoke other partitions. It reports whether there were any.
func (g *consumerGroup) revokeUnsubscribed(m *consumer) bool {
	subscribes, wanted := g.index.subscription(&m.profile), map[meta.UUID]bool{}
	for _, topic := range g.topics {
		wanted[topic.ID] = subscribes(topic.Name)
	}
	before := len(m.assigned)
	for p, since := range m.assigned {
		if !wanted[p.Topic] {
			m.revoking[p] = since
			delete(m.assigned, p)
		}
	}
	return len(m.assigned) < before // the new subscription has marked m as unsaved
}

// profilesWith returns the members' profiles as they are after u.
func (g *consumerGroup) profilesWith(u update) []*profile {
	profiles := []*profile{&u.profile}
	for _, m := range g.members {
		if m != u.member {
			profiles = append(profiles, &m.profile)
		}
	}
	return profiles
}

// setProfile also adds a new member. A static member that has restarted gets its new id,
// which fences the old one, and keeps its partitions (KIP-345).
func (g *consumerGroup) setProfile(m *consumer, p profile) {
	switch {
	case m.number == 0:
		m.profile = p
		g.add(m)
	case m.ID != p.ID || m.epoch == staticLeaveEpoch:
		delete(g.byID, m.ID)
		m.profile, m.epoch, m.deadline, g.byID[p.ID] = p, joinEpoch, time.Time{}, m
	case !m.equal(p):
		m.profile = p
	default:
		return
	}
	g.markUnsaved(m)
}

// assignor returns the one that most members ask for.
func (g *consumerGroup) assignor() string {
	votes := map[string]int{}
	for _, m := range g.members {
		if m.Assignor != "" {
			votes[m.Assignor]++
		}
	}
	winner := assignor.Default
	for _, name := range slices.Sorted(maps.Keys(votes)) {
		if votes[name] > votes[winner] {
			winner = name
		}
	}
	return winner
}

// assign computes the target assignment of the group's epoch.
func (g *consumerGroup) assign(topics []assignor.Topic) {
	members := make([]assignor.Member, len(g.members))
	for i, m := range g.members {
		members[i] = assignor.Member{ID: m.ID, InstanceID: m.InstanceID, Subscribes: g.index.subscription(&m.profile), Previous: m.target}
	}
	for i, target := range assignor.Named(g.assignor())(topics, members) {
		if m := g.members[i]; !slices.Equal(target, m.target) {
			m.target = target
			g.markUnsaved(m)
		}
	}
	g.assignmentEpoch, g.topics = g.epoch, topics
}

func (g *consumerGroup) isReconciled(m *consumer) bool {
	return m.epoch == g.assignmentEpoch && len(m.revoking) == 0 && len(m.assigned) == len(m.target)
}

// reconcile takes m one step towards its target, and reports whether its assignment has
// changed. A member with partitions to revoke stays in its epoch until it says that it has.
func (g *consumerGroup) reconcile(m *consumer, owned []Partition) (changed bool) {
	mayOwnAny := func(set map[Partition]int32) bool {
		return len(set) > 0 && (owned == nil || slices.ContainsFunc(owned, func(p Partition) bool { return has(set, p) }))
	}
	if g.isReconciled(m) || mayOwnAny(m.revoking) {
		return false
	}
	former := *m
	g.countHeld(m, -1)
	kept, surplus := map[Partition]int32{}, map[Partition]int32{}
	for p, since := range m.assigned {
		if _, stays := slices.BinarySearchFunc(m.target, p, Partition.Compare); stays {
			kept[p] = since
		} else {
			surplus[p] = since
		}
	}
	m.assigned, m.previousEpoch = kept, m.epoch
	if mayOwnAny(surplus) {
		m.revoking = surplus
		m.startDeadline()
	} else {
		m.epoch, m.revoking, m.deadline = g.assignmentEpoch, nil, time.Time{}
		for _, p := range m.target {
			if !has(kept, p) && g.holders[p] == 0 {
				kept[p] = m.epoch
			}
		}
	}
	g.countHeld(m, +1)

	changed = !maps.Equal(m.assigned, former.assigned)
	if changed || m.epoch != former.epoch || m.previousEpoch != former.previousEpoch || len(former.revoking) > 0 {
		g.markUnsaved(m)
	}
	return changed
}

// waitsForOthers reports whether another member holds part of m's target.
func (g *consumerGroup) waitsForOthers(m *consumer) bool {
	return slices.ContainsFunc(m.target, func(p Partition) bool { return !has(m.assigned, p) && g.holders[p] > 0 })
}
