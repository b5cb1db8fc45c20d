// Package assignor divides partitions among the members of a group that uses the consumer
// protocol (KIP-848). An assignor does no I/O, and its result depends only on its arguments.
package assignor

import (
	"bytes"
	"cmp"

	"github.com/ebbstream/ebb/internal/meta"
)

// Default is the assignor of a group whose members name none.
const Default = "uniform"

// Topic is one to which some member subscribes.
type Topic struct {
	Name       string
	ID         meta.UUID
	Partitions int32
}

// Partition is one partition of a topic. A topic that is created again has other ones.
type Partition struct {
	Topic meta.UUID
	Index int32
}

// Compare orders partitions by topic id, and then by index.
func (p Partition) Compare(other Partition) int {
	return cmp.Or(bytes.Compare(p.Topic[:], other.Topic[:]), cmp.Compare(p.Index, other.Index))
}

// Member is one of a group.
type Member struct {
	ID         string
	InstanceID string // empty unless it is static
	Subscribes func(topic string) bool
	Previous   []Partition // its part of the last assignment
}

// Func returns the partitions of each member, sorted by [Partition.Compare]. Each partition of a
// topic that has subscribers goes to one of them.
type Func func(topics []Topic, members []Member) [][]Partition

// Named returns the assignor that Kafka calls name, or nil.
func Named(name string) Func {
	switch name {
	case "uniform":
		return uniform
	case "range":
		return ranges
	}
	return nil
}

// subscribers returns the indexes of the members that subscribe to a topic.
func subscribers(topic Topic, members []Member) (indexes []int) {
	for i, m := range members {
		if m.Subscribes(topic.Name) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}
