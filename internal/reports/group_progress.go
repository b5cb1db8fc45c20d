package reports

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// GroupProgress is one group with the partitions that count for its [GroupLag].
type GroupProgress struct {
	State      meta.GroupState
	Partitions []PartitionProgress
	Partial    bool // whether some topics are left out
}

// PartitionProgress is how far a group has read a partition.
type PartitionProgress struct {
	Topic     string
	Partition int32
	Committed int64 // -1 if it has no offset
	End       int64
	Lag       int64 // unread records that still exist
}

// GroupProgress reads a group's topics until it has limit partitions or more. It fails
// with [meta.ErrUnknownGroup].
func (s *Reports) GroupProgress(ctx context.Context, name string, limit int, subscriptions Subscriptions) (GroupProgress, error) {
	var (
		g  GroupProgress
		id int64
	)
	err := s.db.Do(ctx, sqldb.Read, func(tx *sqldb.Tx) error {
		g, id = GroupProgress{}, 0
		var found int64
		tx.Queue(`SELECT id, generation, phase, protocol_type, consumer_protocol, members FROM groups WHERE name = $1`, name).
			Into(&found, &g.State.Generation, &g.State.Phase, &g.State.ProtocolType, &g.State.ConsumerProtocol, &g.State.Members).
			Each(func() { id = found })
		if err := tx.Send(); err != nil || id == 0 {
			return err
		}
		topics, err := g.readTopics(tx, id, limit, subscriptions)
		if err != nil {
			return err
		}
		return g.readPartitions(tx, id, topics)
	})
	if err == nil && id == 0 {
		return g, fmt.Errorf("%w: %q", meta.ErrUnknownGroup, name)
	}
	return g, sqldb.Wrap(err, "read a group's progress")
}

// readTopics reads the members too, and returns the names of the topics by their ids.
func (g *GroupProgress) readTopics(tx *sqldb.Tx, group int64, limit int, subscriptions Subscriptions) (map[int64]string, error) {
	var (
		number, id int64
		member     []byte
		committed  []int64
	)
	g.State.Consumers = map[int64][]byte{}
	tx.Queue(`SELECT number, state FROM group_members WHERE group_id = $1`, group).
		Into(&number, &member).Each(func() { g.State.Consumers[number] = slices.Clone(member) })
	tx.Queue(`SELECT DISTINCT topic_id FROM offsets WHERE group_id = $1`, group).Into(&id).Each(func() { committed = append(committed, id) })
	if err := tx.Send(); err != nil {
		return nil, err
	}

	var (
		topics     = map[int64]string{}
		name       string
		partitions int
	)
	choose := func() {
		switch _, chosen := topics[id]; {
		case chosen:
		case limit > 0:
			topics[id], limit = name, limit-partitions
		default:
			g.Partial = true
		}
	}
	subscribed := slices.DeleteFunc(subscriptions(g.State.ProtocolType, g.State.Members), func(name string) bool { return meta.CheckTopicName(name) != nil })
	tx.Queue(`SELECT id, name, partitions FROM topics WHERE name IN $1 ORDER BY id`, sqldb.Texts(subscribed)).Into(&id, &name, &partitions).Each(choose)
	tx.Queue(`SELECT id, name, partitions FROM topics WHERE id IN $1 ORDER BY id`, sqldb.Ints(committed)).Into(&id, &name, &partitions).Each(choose)
	return topics, tx.Send()
}

func (g *GroupProgress) readPartitions(tx *sqldb.Tx, group int64, topics map[int64]string) error {
	var (
		ids                             = slices.Collect(maps.Keys(topics))
		offsets                         = map[int64]int64{}
		log, topic, next                int64
		start, controlsFrom, controlsTo int64
		p                               PartitionProgress
	)
	tx.Queue(`SELECT log_id, next_offset FROM offsets WHERE group_id = $1 AND topic_id IN $2`, group, sqldb.Ints(ids)).
		Into(&log, &next).Each(func() { offsets[log] = next })
	tx.Queue(`
		SELECT id, topic_id, partition_index, start_offset, end_offset, controls_from, controls_to
		FROM logs WHERE topic_id IN $1 AND NOT deleted`, sqldb.Ints(ids)).
		Into(&log, &topic, &p.Partition, &start, &p.End, &controlsFrom, &controlsTo).Each(func() {
		p.Topic, p.Committed, p.Lag = topics[topic], -1, p.End-start
		if committed, ok := offsets[log]; ok { // by the rule of [lagStep.readProgress]
			at := min(max(committed, start), p.End)
			if controlsTo == p.End && at >= controlsFrom {
				at = p.End
			}
			p.Committed, p.Lag = committed, p.End-at
		}
		g.Partitions = append(g.Partitions, p)
	})
	return tx.Send()
}
