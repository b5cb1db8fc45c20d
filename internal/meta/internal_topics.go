package meta

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"unicode/utf16"

	"github.com/ebbstream/ebb/internal/settings"
)

// The topics in which Kafka keeps consumer groups with their offsets, and transactional ids.
const (
	OffsetsTopic      = "__consumer_offsets"
	TransactionsTopic = "__transaction_state"
)

// internalPartitions is Kafka's default for each of its internal topics.
const internalPartitions = 50

// InternalTopics returns the topics in which Kafka keeps what Ebb keeps in the control plane.
// They have no rows, and are always empty. A stored topic of the same name, which release 1
// could create, takes the place of one.
func InternalTopics() []*Topic {
	var topics []*Topic
	for i, name := range internalNames() {
		hash := sha256.Sum256([]byte(name))
		topic := &Topic{Name: name, UUID: UUID(hash[:]), Internal: true, ReplicationFactor: 1, Layers: settings.Layers{
			Topic: map[string]string{"cleanup.policy": "compact", "compression.type": "producer", "segment.bytes": "104857600"},
		}}
		if name == TransactionsTopic {
			maps.Copy(topic.Layers.Topic, map[string]string{"compression.type": "uncompressed", "min.insync.replicas": "1", "unclean.leader.election.enable": "false"})
		}
		for partition := range internalPartitions {
			topic.Logs = append(topic.Logs, LogID(-1-i*internalPartitions-partition))
		}
		topics = append(topics, topic)
	}
	return topics
}

func internalNames() []string { return []string{OffsetsTopic, TransactionsTopic} }

// InternalPartition names the log of an internal topic.
func InternalPartition(id LogID) TopicPartition {
	place := int(-1 - id)
	return TopicPartition{internalNames()[place/internalPartitions], int32(place % internalPartitions)}
}

// GroupLog is the partition of [OffsetsTopic] in which Kafka would keep a group: it goes by Java's
// hash code of the name. A transaction adds it before it commits the group's offsets.
func GroupLog(group string) LogID {
	var hash int32
	for _, unit := range utf16.Encode([]rune(group)) {
		hash = 31*hash + int32(unit)
	}
	return LogID(-1 - (max(hash, -hash)&math.MaxInt32)%internalPartitions)
}

// IsInternalLog reports whether a log is a partition of an internal topic.
func IsInternalLog(id LogID) bool { return id < 0 }

// InternalTopicError says why a topic can't be created, written, changed or deleted.
func InternalTopicError(name string) error { return fmt.Errorf("topic %q %w", name, ErrInternalTopic) }
