package metastore

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ebbstream/ebb/internal/events"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// maxPrefixes bounds the prefixes that have a policy, or a hold that has outlived theirs.
const maxPrefixes = 10_000

// Configure edits a policy. Once it returns, no trim acts on the old values.
// Its cost does not depend on the number of logs: retention makes them due.
func (s *Topics) Configure(ctx context.Context, policy meta.Policy, update meta.Update) error {
	return s.db.Do(ctx, sqldb.Write, func(tx *sqldb.Tx) error {
		if policy.Topic == 0 {
			tx.Lock(catalogLock)
		} else if _, err := lockTopic(tx, policy.Topic); err != nil {
			return err
		}
		stored, name := policySet{}, policy.Prefix
		var (
			level int
			now   int64
		)
		holds := readHolds(tx, policy.Topic)
		stored.read(tx.Queue(selectPolicies+` WHERE topic_id = $1 AND prefix = $2`, policy.Topic, policy.Prefix))
		stored.read(tx.Queue(selectPolicies + ` WHERE topic_id = 0`))
		tx.Queue(`SELECT name FROM topics WHERE id = $1`, policy.Topic).Into(&name)
		tx.Queue(`SELECT format_level, now_ms() FROM cluster`).Into(&level, &now)
		if err := tx.Send(); err != nil {
			return err
		}

		update.Changes = stored.layers(policy.Topic, name).StartFromInherited(update.Changes)
		next, err := update.Apply(policy, stored[policy])
		if err != nil || maps.Equal(next, stored[policy]) {
			return err
		}
		if err := checkLevel(level, next); err != nil {
			return err
		}
		if policy.Prefix != "" && stored[policy] == nil {
			if err := checkRoomForPrefix(tx, policy.Prefix); err != nil {
				return err
			}
		}
		if update.DryRun {
			return nil
		}
		catalogChanged(tx, 0)
		writePolicy(tx, policy, next)
		queueRescan(tx, policy)
		before := stored.layers(policy.Topic, name)
		waitEnd := holds.waitEnd(stored, policy.Topic, name, before.Values().UndoMs, now)
		recordChanges(tx, policy, name, stored[policy], next)
		stored[policy] = next
		after := stored.layers(policy.Topic, name).Values()
		holdWait(tx, policy, waitEnd, holds.waitEnd(stored, policy.Topic, name, after.UndoMs, now))
		shortenDeadlines(tx, before.Values().EraseMs, after.EraseMs)
		return nil
	})
}

// recordChanges has an event for each key that differs, also for one that a request dropped by not naming it.
func recordChanges(tx *sqldb.Tx, policy meta.Policy, name string, before, after map[string]string) {
	action := events.ClusterConfig
	if policy.Topic != 0 {
		action = events.TopicConfig
	} else if policy.Prefix != "" {
		action = events.PrefixConfig
	}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(keys)
	var changes []events.Change
	for _, key := range slices.Compact(keys) {
		old, was := before[key]
		if next, is := after[key]; old != next || was != is {
			changes = append(changes, events.Change{Action: action, Subject: name, Key: key, Old: old, New: next})
		}
	}
	events.Record(tx, changes...)
}

func checkRoomForPrefix(tx *sqldb.Tx, prefix string) error {
	var prefixes int
	tx.Queue(`
		SELECT count(*) FROM (
			SELECT prefix FROM policies WHERE topic_id = 0
			UNION SELECT prefix FROM undo_holds WHERE topic_id = 0 AND ends_at > now_ms()
		) AS p WHERE prefix <> '' AND prefix <> $1`, prefix).Into(&prefixes)
	if err := tx.Send(); err != nil || prefixes < maxPrefixes {
		return err
	}
	return fmt.Errorf("%w: the cluster has policies for %d prefixes, which is the limit; a removed one counts while its earlier, longer retention.undo.ms still applies",
		settings.ErrInvalid, prefixes)
}

// ClusterLayers reads the cluster's policy.
func (s *Topics) ClusterLayers(ctx context.Context) (settings.Layers, error) {
	return s.PrefixLayers(ctx, "")
}

// PrefixLayers reads the policies that every topic with a prefix inherits.
func (s *Topics) PrefixLayers(ctx context.Context, prefix string) (settings.Layers, error) {
	policies := policySet{}
	err := s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		policies.read(tx.Queue(selectPolicies+` WHERE topic_id = 0 AND prefix = substr($1, 1, length(prefix))`, prefix))
	})
	return policies.layers(0, prefix), sqldb.Wrap(err, "read the inherited settings")
}

// Prefixes lists the policies of all prefixes, by prefix.
func (s *Topics) Prefixes(ctx context.Context) ([]settings.PrefixLayer, error) {
	var policies policySet
	if err := s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) { policies = readPolicies(tx, nil) }); err != nil {
		return nil, sqldb.Wrap(err, "list the prefixes")
	}
	var layers []settings.PrefixLayer
	for policy, values := range policies {
		if policy.Prefix != "" {
			layers = append(layers, settings.PrefixLayer{Prefix: policy.Prefix, Values: values})
		}
	}
	slices.SortFunc(layers, func(a, b settings.PrefixLayer) int { return strings.Compare(a.Prefix, b.Prefix) })
	return layers, nil
}

func writePolicy(tx *sqldb.Tx, policy meta.Policy, values map[string]string) {
	rows := sqldb.NewTable("topic_id, prefix text, name text, value text")
	for name, value := range values {
		rows.Add(policy.Topic, policy.Prefix, name, value)
	}
	tx.Queue(`DELETE FROM policies WHERE topic_id = $1 AND prefix = $2`, policy.Topic, policy.Prefix)
	tx.Queue(`INSERT INTO policies (topic_id, prefix, name, value) SELECT * FROM $1 AS v`, rows)
}
