package meta

import (
	"crypto/sha256"
	"fmt"

	"github.com/ebbstream/ebb/internal/settings"
)

// OffsetsTopic is where Kafka keeps consumer groups and their offsets.
const OffsetsTopic = "__consumer_offsets"

// internalPartitions is Kafka's default for each of its internal topics.
const internalPartitions = 50

// InternalTopics returns the topics in which Kafka keeps what Ebb keeps in the control plane.
// They have no rows, and are always empty. A stored topic of the same name, which release 1
// could create, takes the place of one.
func InternalTopics() []*Topic {
	var topics []*Topic
	for i, name := range []string{OffsetsTopic} {
		hash := sha256.Sum256([]byte(name))
		topic := &Topic{Name: name, UUID: UUID(hash[:]), Internal: true, ReplicationFactor: 1, Layers: settings.Layers{
			Topic: map[string]string{"cleanup.policy": "compact", "compression.type": "producer", "segment.bytes": "104857600"},
		}}
		for partition := range internalPartitions {
			topic.Logs = append(topic.Logs, LogID(-1-i*internalPartitions-partition))
		}
		topics = append(topics, topic)
	}
	return topics
}

// IsInternalLog reports whether a log is a partition of an internal topic.
func IsInternalLog(id LogID) bool { return id < 0 }

// InternalTopicError says why a topic can't be created, written, changed or deleted.
func InternalTopicError(name string) error { return fmt.Errorf("topic %q %w", name, ErrInternalTopic) }
