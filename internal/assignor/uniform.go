package assignor

import (
	"cmp"
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
)

// uniform evens out the members' numbers of partitions: in the end no member has a partition
// that could go to one with two fewer. A partition changes its member only for that.
func uniform(topics []Topic, members []Member) [][]Partition {
	u := &balancer{topics: map[meta.UUID]Topic{}, members: members, shares: make([]share, len(members)), owner: map[Partition]int{}}
	for _, topic := range topics {
		u.topics[topic.ID] = topic
	}
	u.keepPrevious()
	u.placeUnowned(topics)
	u.balance()

	assigned := make([][]Partition, len(members))
	for partition, member := range u.owner {
		assigned[member] = append(assigned[member], partition)
	}
	for _, partitions := range assigned {
		slices.SortFunc(partitions, Partition.Compare)
	}
	return assigned
}

// balancer is the state of [uniform]. It names a member by its index.
type balancer struct {
	topics  map[meta.UUID]Topic
	members []Member
	shares  []share
	owner   map[Partition]int
}

// share is what one member has.
type share struct {
	count   int
	topics  []meta.UUID // of which it has partitions; it gives from each in turn
	indexes map[meta.UUID][]int32
	// unfit is set for the members that subscribe to none of those topics.
	unfit []bool
}

func (u *balancer) give(member int, p Partition) {
	s := &u.shares[member]
	if s.indexes == nil {
		s.indexes = map[meta.UUID][]int32{}
	}
	if len(s.indexes[p.Topic]) == 0 {
		s.topics, s.unfit = append(s.topics, p.Topic), nil
	}
	s.indexes[p.Topic] = append(s.indexes[p.Topic], p.Index)
	s.count++
	u.owner[p] = member
}

// take removes the last partition of the share's topic at a place.
func (s *share) take(place int) Partition {
	topic := s.topics[place]
	indexes := s.indexes[topic]
	last := len(indexes) - 1
	s.indexes[topic], s.topics = indexes[:last], append(s.topics[place+1:], s.topics[:place]...)
	if last > 0 {
		s.topics = append(s.topics, topic)
	}
	s.count--
	return Partition{topic, indexes[last]}
}

func (u *balancer) compareCounts(a, b int) int {
	return cmp.Compare(u.shares[a].count, u.shares[b].count)
}

func (u *balancer) keepPrevious() {
	for i, m := range u.members {
		for _, p := range m.Previous {
			topic := u.topics[p.Topic]
			if _, owned := u.owner[p]; !owned && p.Index >= 0 && p.Index < topic.Partitions && m.Subscribes(topic.Name) {
				u.give(i, p)
			}
		}
	}
}

// placeUnowned begins with the topics that leave the least choice.
func (u *balancer) placeUnowned(topics []Topic) {
	type unowned struct {
		partitions []Partition
		takers     []int
	}
	var all []unowned
	for _, topic := range topics {
		var partitions []Partition
		for index := range topic.Partitions {
			if _, owned := u.owner[Partition{topic.ID, index}]; !owned {
				partitions = append(partitions, Partition{topic.ID, index})
			}
		}
		if len(partitions) == 0 {
			continue
		}
		if takers := subscribers(topic, u.members); len(takers) > 0 {
			all = append(all, unowned{partitions, takers})
		}
	}
	slices.SortStableFunc(all, func(a, b unowned) int { return cmp.Compare(len(a.takers), len(b.takers)) })
	for _, topic := range all {
		for _, p := range topic.partitions {
			u.give(slices.MinFunc(topic.takers, u.compareCounts), p)
		}
	}
}

// balance moves partitions away from the members that have most. It ends, as each move
// lowers the sum of the squares of the counts.
func (u *balancer) balance() {
	for moved := true; moved; {
		moved = false
		donors := make([]int, len(u.members))
		for i := range donors {
			donors[i] = i
		}
		for len(donors) > 0 {
			donor := slices.MaxFunc(donors, u.compareCounts)
			if u.moveOne(donor) {
				moved = true
			} else {
				donors = slices.DeleteFunc(donors, func(other int) bool { return other == donor })
			}
		}
	}
}

// moveOne gives a partition of donor to the member with fewest that can take one, if that
// has at least two fewer.
func (u *balancer) moveOne(donor int) bool {
	from := &u.shares[donor]
	taker, place, below := -1, 0, from.count-1
	for other := range u.members {
		if u.shares[other].count >= below {
			continue
		}
		found := u.offer(from, other)
		if found >= 0 {
			taker, place, below = other, found, u.shares[other].count
		}
	}
	if taker >= 0 {
		u.give(taker, from.take(place))
	}
	return taker >= 0
}

// offer returns the place of a share's first topic to which taker subscribes, or -1.
func (u *balancer) offer(s *share, taker int) int {
	if s.unfit == nil {
		s.unfit = make([]bool, len(u.members))
	}
	if s.unfit[taker] {
		return -1
	}
	place := slices.IndexFunc(s.topics, func(id meta.UUID) bool { return u.members[taker].Subscribes(u.topics[id].Name) })
	s.unfit[taker] = place < 0
	return place
}
