package metastore

import (
	"context"
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// Preview refuses what [Topics.Configure] would, and changes nothing. It tells, for
// each topic whose retention would differ, what would go now that the present
// policy keeps.
func (s *Retention) Preview(ctx context.Context, policy meta.Policy, update meta.Update) ([]meta.Loss, error) {
	update.DryRun = true
	if err := (&Topics{s.shared}).Configure(ctx, policy, update); err != nil {
		return nil, err
	}
	var stored policySet
	err := s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) { stored = readPolicies(tx, []meta.TopicID{policy.Topic}) })
	if err != nil {
		return nil, sqldb.Wrap(err, "read policies")
	}
	if stored[policy], err = update.Apply(policy, stored[policy]); err != nil {
		return nil, err
	}
	affected, err := s.topicsUnder(ctx, policy)
	if err != nil {
		return nil, err
	}

	var losses []meta.Loss
	for _, topic := range affected {
		layers := stored.layers(topic.ID, topic.Name)
		if policy.Topic == 0 {
			layers.Topic = topic.Layers.Topic
		}
		if next := layers.Values(); limitsOf(next) != limitsOf(topic.Settings) {
			loss, err := s.previewTopic(ctx, topic, next)
			if err != nil {
				return nil, sqldb.Wrap(err, "preview the change to "+topic.Name)
			}
			losses = append(losses, loss)
		}
	}
	return losses, nil
}

func (s *Retention) topicsUnder(ctx context.Context, policy meta.Policy) ([]meta.Topic, error) {
	return s.readTopics(ctx, func(tx *sqldb.Tx) []*sqldb.Statement {
		if policy.Topic != 0 {
			return []*sqldb.Statement{tx.Queue(selectTopics+` WHERE id = $1`, policy.Topic)}
		}
		return []*sqldb.Statement{tx.Queue(selectTopics+` WHERE substr(name, 1, $2) = $1`, policy.Prefix, len(policy.Prefix))}
	})
}

// previewTopic takes a transaction for every few logs, so that none is long.
func (s *Retention) previewTopic(ctx context.Context, topic meta.Topic, next settings.Values) (meta.Loss, error) {
	loss := meta.Loss{Topic: topic.Name}
	for ids := range slices.Chunk(topic.Logs, logsPerReport) {
		err := s.db.Do(ctx, sqldb.Read, func(tx *sqldb.Tx) error {
			var now int64
			logs := readLogs(tx, ids...)
			readClock(tx, &now)
			if err := tx.Send(); err != nil {
				return err
			}
			var pairs []*search
			for _, log := range logs {
				pairs = append(pairs, newSearch(log, limitsOf(topic.Settings), now), newSearch(log, limitsOf(next), now))
			}
			err := runSearches(tx, pairs...)
			for pair := range slices.Chunk(pairs, 2) {
				before, after := pair[0].cut(), pair[1].cut()
				loss.Records += max(after.offset-before.offset, 0)
				loss.Bytes += max(after.position-before.position, 0)
			}
			return err
		})
		if err != nil {
			return loss, err
		}
	}
	return loss, nil
}
