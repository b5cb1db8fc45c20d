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
	count int
	// given only grows: it also has the partitions that have moved on since.
	given []Partition
	// searched says, for each other member, how much of given holds nothing for that one.
	searched []int32
}

func (u *balancer) give(member int, p Partition) {
	if former, owned := u.owner[p]; owned {
		u.shares[former].count--
	}
	u.owner[p] = member
	u.shares[member].count++
	u.shares[member].given = append(u.shares[member].given, p)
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
		// In this order a member gives up some of each topic, and not all of one.
		slices.SortStableFunc(u.shares[i].given, func(a, b Partition) int { return cmp.Compare(b.Index, a.Index) })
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
	var (
		taker, below = -1, u.shares[donor].count - 1
		chosen       Partition
	)
	for other := range u.members {
		if u.shares[other].count >= below {
			continue
		}
		if p, found := u.offer(donor, other); found {
			taker, below, chosen = other, u.shares[other].count, p
		}
	}
	if taker >= 0 {
		u.give(taker, chosen)
	}
	return taker >= 0
}

// offer finds a partition of donor to whose topic taker subscribes.
func (u *balancer) offer(donor, taker int) (_ Partition, found bool) {
	from := &u.shares[donor]
	if from.searched == nil {
		from.searched = make([]int32, len(u.members))
	}
	for _, p := range from.given[from.searched[taker]:] {
		if u.owner[p] == donor && u.members[taker].Subscribes(u.topics[p.Topic].Name) {
			return p, true
		}
		from.searched[taker]++
	}
	return Partition{}, false
}
