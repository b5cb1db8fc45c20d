package groups

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ebbstream/ebb/internal/assignor"
	"github.com/ebbstream/ebb/internal/meta"
)

// storedConsumerGroup is the format of [meta.GroupState.Members] for the consumer protocol.
// Brokers of different releases share it, so fields can only be added.
type storedConsumerGroup struct {
	AssignmentEpoch int32         `json:"assignment_epoch"`
	Topics          []storedTopic `json:"topics"`
}

type storedTopic struct {
	Name       string `json:"name"`
	ID         []byte `json:"id"`
	Partitions int32  `json:"partitions"`
}

// storedConsumer is the format of a value of [meta.GroupState.Consumers]. Each member is stored
// apart, since a rebalance changes one at a time.
type storedConsumer struct {
	profile
	Epoch         int32              `json:"epoch"`
	PreviousEpoch int32              `json:"previous_epoch"`
	Target        []storedPartitions `json:"target,omitempty"`
	Assigned      []storedPartitions `json:"assigned,omitempty"`
	Revoking      []storedPartitions `json:"revoking,omitempty"`
}

// storedPartitions are some of one topic, which the member got in one epoch.
type storedPartitions struct {
	Topic   []byte  `json:"topic"`
	Since   int32   `json:"since,omitempty"`
	Indexes []int32 `json:"indexes"`
}

func (g *consumerGroup) markUnsaved(m *consumer) {
	if g.unsaved == nil {
		g.unsaved = map[int64]*consumer{}
	}
	g.unsaved[m.number] = m
}

func (g *consumerGroup) takeUnsaved() *meta.GroupState {
	if g.unsaved == nil {
		return nil
	}
	state := &meta.GroupState{
		Generation: g.epoch, Phase: string(g.phase()), ProtocolType: consumerType,
		ConsumerProtocol: true, Consumers: map[int64][]byte{},
	}
	if !g.isEmpty() {
		stored := storedConsumerGroup{AssignmentEpoch: g.assignmentEpoch}
		for _, topic := range g.topics {
			stored.Topics = append(stored.Topics, storedTopic{topic.Name, topic.ID[:], topic.Partitions})
		}
		state.Members, _ = json.Marshal(stored) // these types always marshal
	}
	for number, m := range g.unsaved {
		state.Consumers[number] = nil
		if m != nil {
			state.Consumers[number], _ = json.Marshal(storedConsumer{
				profile: m.profile, Epoch: m.epoch, PreviousEpoch: m.previousEpoch, Target: pack(m.target, nil),
				Assigned: pack(sortedPartitions(m.assigned), m.assigned), Revoking: pack(sortedPartitions(m.revoking), m.revoking),
			})
		}
	}
	g.unsaved = nil
	return state
}

// pack takes sorted partitions, and the epoch of each.
func pack(partitions []Partition, since map[Partition]int32) (packed []storedPartitions) {
	for i, p := range partitions {
		if i == 0 || p.Topic != partitions[i-1].Topic || since[p] != since[partitions[i-1]] {
			packed = append(packed, storedPartitions{Topic: p.Topic[:], Since: since[p]})
		}
		last := &packed[len(packed)-1]
		last.Indexes = append(last.Indexes, p.Index)
	}
	return packed
}

func unpack(packed []storedPartitions) map[Partition]int32 {
	since := map[Partition]int32{}
	for _, run := range packed {
		for _, index := range run.Indexes {
			since[Partition{Topic: uuidOf(run.Topic), Index: index}] = run.Since
		}
	}
	return since
}

func uuidOf(stored []byte) (id meta.UUID) {
	copy(id[:], stored)
	return id
}

// restoreConsumerGroup keeps every epoch and assignment, so the members do not notice that
// they have another coordinator.
func restoreConsumerGroup(config groupConfig, state meta.GroupState) (*consumerGroup, error) {
	g := newConsumerGroup(config, state.Generation)
	if len(state.Members) == 0 {
		return g, nil
	}
	if err := g.restore(state); err != nil {
		g = newConsumerGroup(config, state.Generation)
		g.unsaved = map[int64]*consumer{}
		return g, fmt.Errorf("decode the stored members: %w", err)
	}
	return g, nil
}

func (g *consumerGroup) restore(state meta.GroupState) error {
	var stored storedConsumerGroup
	if err := json.Unmarshal(state.Members, &stored); err != nil {
		return err
	}
	if len(state.Consumers) == 0 {
		return errors.New("their rows are missing")
	}
	g.assignmentEpoch = stored.AssignmentEpoch
	for _, topic := range stored.Topics {
		g.topics = append(g.topics, assignor.Topic{Name: topic.Name, ID: uuidOf(topic.ID), Partitions: topic.Partitions})
	}
	for _, number := range slices.Sorted(maps.Keys(state.Consumers)) {
		var s storedConsumer
		if err := json.Unmarshal(state.Consumers[number], &s); err != nil {
			return err
		}
		m := &consumer{
			number: number, profile: s.profile, epoch: s.Epoch, previousEpoch: s.PreviousEpoch,
			target: sortedPartitions(unpack(s.Target)), assigned: unpack(s.Assigned), revoking: unpack(s.Revoking),
		}
		g.add(m)
		if len(m.revoking) > 0 {
			m.startDeadline()
		}
	}
	return nil
}
