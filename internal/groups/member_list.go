package groups

// identified is a pointer to a member of either kind of group.
type identified interface {
	comparable
	identity() Identity
}

func (m *member) identity() Identity   { return Identity{m.ID, m.InstanceID} }
func (m *consumer) identity() Identity { return Identity{m.ID, m.InstanceID} }

// memberList holds a group's members, and finds the one that a request names.
type memberList[M identified] struct {
	members []M // oldest first
	byID    map[string]M
}

func newMemberList[M identified]() memberList[M] { return memberList[M]{byID: map[string]M{}} }

func (l *memberList[M]) memberCount() int { return len(l.members) }

// byInstance returns nil if no static member has the id.
func (l *memberList[M]) byInstance(id string) (static M) {
	if id != "" {
		for _, m := range l.members {
			if m.identity().InstanceID == id {
				return m
			}
		}
	}
	return static
}

// identify finds a member by its member id, and checks its instance id if who has one.
func (l *memberList[M]) identify(who Identity) (M, error) {
	var none M
	m := l.byID[who.MemberID]
	switch {
	case m != none && (who.InstanceID == "" || who.InstanceID == m.identity().InstanceID):
		return m, nil
	case l.byInstance(who.InstanceID) != none:
		return none, ErrFenced
	default:
		return none, ErrUnknownMember
	}
}

// identifyLeaving also finds a static member by its instance id alone (KIP-345).
func (l *memberList[M]) identifyLeaving(who Identity) (M, error) {
	var none M
	if static := l.byInstance(who.InstanceID); static != none && who.MemberID == "" {
		return static, nil
	}
	return l.identify(who)
}
