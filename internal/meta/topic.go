package meta

import (
	"fmt"
	"strings"

	"github.com/ebbstream/ebb/internal/settings"
)

// TopicID names a topic within the control plane. It is never reused.
type TopicID int32

// UUID names a topic to Kafka clients (KIP-516).
type UUID [16]byte

// Topic is a snapshot of a topic. Its maps are shared and must not be changed.
type Topic struct {
	ID                TopicID
	UUID              UUID
	Name              string
	Logs              []LogID // by partition
	ReplicationFactor int16
	Layers            settings.Layers
	Settings          settings.Values // resolved from Layers
	Internal          bool            // one of [InternalTopics]
}

// NewTopic describes a topic to create.
type NewTopic struct {
	Name              string
	Partitions        int   // 0 takes num.partitions
	ReplicationFactor int16 // only read back; less than 1 is 1
	Settings          map[string]string
	DryRun            bool // check it, and create nothing
}

const maxTopicName = 249

// CheckTopicName applies Kafka's rules for a topic's name.
func CheckTopicName(name string) error {
	switch {
	case name == "" || name == "." || name == "..":
		return fmt.Errorf("%w: it can't be %q", ErrInvalidTopicName, name)
	case len(name) > maxTopicName:
		return fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrInvalidTopicName, len(name), maxTopicName)
	case strings.ContainsFunc(name, isIllegalInTopicName):
		return fmt.Errorf("%w: %q has a character other than ASCII letters, digits, '.', '_' and '-'", ErrInvalidTopicName, name)
	}
	return nil
}

func isIllegalInTopicName(r rune) bool {
	return !strings.ContainsRune("._-", r) && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9')
}
