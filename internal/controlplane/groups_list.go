package controlplane

import (
	"context"
	"slices"

	"github.com/ebbstream/ebb/internal/sqldb"
)

// GroupSummary is a group as seen from outside.
type GroupSummary struct {
	ID           GroupID // 0 if there is no such group
	Name         string
	Phase        string
	ProtocolType string
	HasMembers   bool
	// Coordinator is the broker that has the group, or that may claim it. It is
	// zero if no broker is live.
	Coordinator Broker
}

const selectGroups = `SELECT id, name, phase, protocol_type, idle_since IS NULL, coordinator FROM groups`

// FindGroups returns a summary for each name, in order. A group that does not
// exist has a coordinator too.
func (s *Store) FindGroups(ctx context.Context, names []string, place Placement) ([]GroupSummary, error) {
	storable := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return CheckGroupName(name) != nil })
	found, live, err := s.readGroups(ctx, place, selectGroups+` WHERE name IN $1`, sqldb.Texts(storable))
	if err != nil {
		return nil, err
	}
	byName := make(map[string]GroupSummary, len(found))
	for _, group := range found {
		byName[group.Name] = group
	}
	groups := make([]GroupSummary, len(names))
	for i, name := range names {
		if groups[i] = byName[name]; groups[i].ID == 0 {
			groups[i] = GroupSummary{Name: name, Coordinator: place.coordinator(live, name, 0)}
		}
	}
	return groups, nil
}

// GroupPage selects the next groups in the order of their ids.
type GroupPage struct {
	After       GroupID
	Limit       int
	WithMembers bool // leave out the empty ones
}

// Groups lists a page of groups, whoever coordinates them.
func (s *Store) Groups(ctx context.Context, page GroupPage, place Placement) ([]GroupSummary, error) {
	var query sqldb.SQL = selectGroups + ` WHERE id > $1 ORDER BY id LIMIT $2`
	if page.WithMembers {
		query = selectGroups + ` WHERE id > $1 AND idle_since IS NULL ORDER BY id LIMIT $2`
	}
	groups, _, err := s.readGroups(ctx, place, query, page.After, page.Limit)
	return groups, err
}

// readGroups reads groups and the live brokers from one snapshot.
func (s *Store) readGroups(ctx context.Context, place Placement, query sqldb.SQL, args ...any) ([]GroupSummary, []Broker, error) {
	var (
		groups []GroupSummary
		live   *[]Broker
	)
	err := s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		var (
			g        GroupSummary
			recorded int64
		)
		live = readLiveBrokers(tx)
		tx.Queue(query, args...).Into(&g.ID, &g.Name, &g.Phase, &g.ProtocolType, &g.HasMembers, &recorded).Each(func() {
			g.Coordinator = place.coordinator(*live, g.Name, recorded)
			groups = append(groups, g)
		})
	})
	if err != nil {
		return nil, nil, wrap(err, "read groups")
	}
	return groups, *live, nil
}
