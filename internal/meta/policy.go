package meta

import (
	"fmt"
	"strings"

	"github.com/ebbstream/ebb/internal/settings"
)

// Policy names the settings of one topic, or of the topics whose names begin
// with a prefix. The zero value names the cluster's.
type Policy struct {
	Topic  TopicID
	Prefix string
}

// Update is an edit of a policy.
type Update struct {
	Changes []settings.Change
	Replace bool // drop the keys that Changes does not name
	DryRun  bool // check it, and change nothing
}

// CheckPrefix refuses a prefix with which no topic's name can begin.
func CheckPrefix(prefix string) error {
	if prefix == "" || len(prefix) > maxTopicName || strings.ContainsFunc(prefix, isIllegalInTopicName) {
		return fmt.Errorf("%w: no topic's name begins with %.100q: use 1 to %d ASCII letters, digits, '.', '_' and '-'",
			ErrInvalidTopicName, prefix, maxTopicName)
	}
	return nil
}

// Loss is what a change of policy would delete from one topic.
type Loss struct {
	Topic          string
	Records, Bytes int64
}

func (p Policy) source() settings.Source {
	switch {
	case p.Topic != 0:
		return settings.Topic
	case p.Prefix != "":
		return settings.Prefix
	default:
		return settings.Cluster
	}
}

// Apply returns a policy's values after the update.
func (u Update) Apply(policy Policy, values map[string]string) (map[string]string, error) {
	if u.Replace {
		values = nil
	}
	return settings.Apply(policy.source(), values, u.Changes)
}
