package metastore

import (
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// logPolicies is a queued read of the policies that bear on some logs.
type logPolicies struct {
	names    map[meta.TopicID]string
	policies policySet
}

// These surround the name of a table of topics.
const (
	selectTopicNames    = `SELECT t.id, t.name FROM `
	ofTheLogs           = ` AS t WHERE t.id IN (SELECT topic_id FROM logs WHERE id IN $1)`
	selectTopicPolicies = `SELECT p.topic_id, p.prefix, p.name, p.value FROM `
	bearingOnTheLogs    = ` AS t CROSS JOIN policies AS p
		WHERE t.id IN (SELECT topic_id FROM logs WHERE id IN $1) AND p.topic_id IN (0, t.id) AND p.prefix = substr(t.name, 1, length(p.prefix))`
)

func readLogPolicies(tx *sqldb.Tx, logs []meta.LogID) logPolicies {
	p := logPolicies{names: map[meta.TopicID]string{}, policies: policySet{}}
	p.read(tx.Queue(selectTopicNames+`topics`+ofTheLogs, sqldb.Ints(logs)), tx.Queue(selectTopicPolicies+`topics`+bearingOnTheLogs, sqldb.Ints(logs)))
	return p
}

// readStoredLogPolicies also takes the deleted topics that can be brought back.
func readStoredLogPolicies(tx *sqldb.Tx, logs []meta.LogID) logPolicies {
	p := readLogPolicies(tx, logs)
	p.read(tx.Queue(selectTopicNames+`undo_topics`+ofTheLogs, sqldb.Ints(logs)), tx.Queue(selectTopicPolicies+`undo_topics`+bearingOnTheLogs, sqldb.Ints(logs)))
	return p
}

// read takes all of a topic's layers from one statement, and so from one snapshot.
func (p logPolicies) read(names, policies *sqldb.Statement) {
	var (
		topic meta.TopicID
		name  string
	)
	names.Into(&topic, &name).Each(func() { p.names[topic] = name })
	p.policies.read(policies)
}

// limits resolves the policies for each topic that still exists.
func (p logPolicies) limits() map[meta.TopicID]limits {
	resolved := make(map[meta.TopicID]limits, len(p.names))
	for topic, name := range p.names {
		resolved[topic] = limitsOf(p.policies.layers(topic, name).Values())
	}
	return resolved
}
