package metastore

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

const selectTopics = `SELECT id, uuid, name, partitions, replication_factor FROM topics`

// List lists all topics, by name.
func (s *Topics) List(ctx context.Context) ([]meta.Topic, error) {
	return s.readTopics(ctx, func(tx *sqldb.Tx) []*sqldb.Statement {
		return []*sqldb.Statement{tx.Queue(selectTopics)}
	})
}

// Find lists, by name, the topics that have one of the names or ids.
func (s *Topics) Find(ctx context.Context, names []string, ids []meta.UUID) ([]meta.Topic, error) {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return meta.CheckTopicName(name) != nil })
	uuids := make([][]byte, len(ids))
	for i := range ids {
		uuids[i] = ids[i][:]
	}
	return s.readTopics(ctx, func(tx *sqldb.Tx) []*sqldb.Statement {
		return []*sqldb.Statement{
			tx.Queue(selectTopics+` WHERE name IN $1`, sqldb.Texts(names)),
			tx.Queue(selectTopics+` WHERE uuid IN $1`, sqldb.Blobs(uuids)),
		}
	})
}

// readTopics reads, from one snapshot, the topics that any of the statements selects.
func (s *shared) readTopics(ctx context.Context, selects func(*sqldb.Tx) []*sqldb.Statement) ([]meta.Topic, error) {
	found := make(map[meta.TopicID]meta.Topic)
	var policies policySet
	err := s.db.Do(ctx, sqldb.Read, func(tx *sqldb.Tx) error {
		var (
			row        meta.Topic
			uuid       []byte
			partitions int
		)
		for _, statement := range selects(tx) {
			statement.Into(&row.ID, &uuid, &row.Name, &partitions, &row.ReplicationFactor).Each(func() {
				row.UUID, row.Logs = meta.UUID(uuid), make([]meta.LogID, partitions)
				found[row.ID] = row
			})
		}
		if err := tx.Send(); err != nil || len(found) == 0 {
			return err
		}

		ids := slices.Collect(maps.Keys(found))
		var (
			partition int
			log       meta.LogID
		)
		tx.Queue(`SELECT topic_id, partition_index, id FROM logs WHERE topic_id IN $1`, sqldb.Ints(ids)).
			Into(&row.ID, &partition, &log).Each(func() { found[row.ID].Logs[partition] = log })
		policies = readPolicies(tx, ids)
		return nil
	})
	if err != nil {
		return nil, sqldb.Wrap(err, "read topics")
	}

	topics := make([]meta.Topic, 0, len(found))
	for _, topic := range found {
		topic.Layers = policies.layers(topic.ID, topic.Name)
		topic.Settings = topic.Layers.Values()
		topics = append(topics, topic)
	}
	slices.SortFunc(topics, func(a, b meta.Topic) int { return strings.Compare(a.Name, b.Name) })
	return topics, nil
}

// CatalogVersion rises with each change to a topic or a policy. Producers wait for it,
// to learn whether what they know of their topics still holds.
func (s *Topics) CatalogVersion(ctx context.Context) (version int64, err error) {
	var epoch int32
	err = s.db.Once(ctx, sqldb.Urgent, func(tx *sqldb.Tx) {
		tx.Queue(`SELECT leader_epoch, catalog_version FROM cluster`).Into(&epoch, &version)
	})
	if err == nil && epoch != s.epoch.Load() { // as for a broker that was frozen across a restore
		select {
		case s.epochChanged <- struct{}{}:
		default:
		}
	}
	return version, sqldb.Wrap(err, "read the cluster's state")
}
