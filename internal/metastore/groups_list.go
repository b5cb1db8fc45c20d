package metastore

import (
	"context"
	"slices"

	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

const selectGroups = `SELECT id, name, generation, phase, protocol_type, consumer_protocol, idle_since IS NULL, coordinator FROM groups`

// Find returns a summary for each name, in order. A group that does not
// exist has a coordinator too.
func (s *Groups) Find(ctx context.Context, names []string, place meta.Placement) ([]meta.GroupSummary, error) {
	storable := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return meta.CheckGroupName(name) != nil })
	found, live, err := s.readGroups(ctx, place, selectGroups+` WHERE name IN $1`, sqldb.Texts(storable))
	if err != nil {
		return nil, err
	}
	byName := make(map[string]meta.GroupSummary, len(found))
	for _, group := range found {
		byName[group.Name] = group
	}
	groups := make([]meta.GroupSummary, len(names))
	for i, name := range names {
		if groups[i] = byName[name]; groups[i].ID == 0 {
			groups[i] = meta.GroupSummary{Name: name, Coordinator: coordinatorOf(place, live, name, 0)}
		}
	}
	return groups, nil
}

// List lists a page of groups, whoever coordinates them.
func (s *Groups) List(ctx context.Context, page meta.GroupPage, place meta.Placement) ([]meta.GroupSummary, error) {
	var query sqldb.SQL = selectGroups + ` WHERE id > $1 ORDER BY id LIMIT $2`
	if page.WithMembers {
		query = selectGroups + ` WHERE id > $1 AND idle_since IS NULL ORDER BY id LIMIT $2`
	}
	groups, _, err := s.readGroups(ctx, place, query, page.After, page.Limit)
	return groups, err
}

// readGroups reads groups and the live brokers from one snapshot.
func (s *Groups) readGroups(ctx context.Context, place meta.Placement, query sqldb.SQL, args ...any) ([]meta.GroupSummary, []meta.Broker, error) {
	var (
		groups []meta.GroupSummary
		live   *[]meta.Broker
	)
	err := s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		var (
			g        meta.GroupSummary
			recorded int64
		)
		live = membership.ReadLive(tx)
		tx.Queue(query, args...).Into(&g.ID, &g.Name, &g.Generation, &g.Phase, &g.ProtocolType, &g.ConsumerProtocol, &g.HasMembers, &recorded).Each(func() {
			g.Coordinator = coordinatorOf(place, *live, g.Name, recorded)
			groups = append(groups, g)
		})
	})
	if err != nil {
		return nil, nil, sqldb.Wrap(err, "read groups")
	}
	return groups, *live, nil
}
