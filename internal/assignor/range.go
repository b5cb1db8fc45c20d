package assignor

import (
	"cmp"
	"slices"
	"strings"
)

// ranges cuts each topic into a run of partitions for each of its subscribers. So topics with
// the same subscribers and as many partitions are divided alike, which a join needs.
func ranges(topics []Topic, members []Member) [][]Partition {
	assigned := make([][]Partition, len(members))
	for _, topic := range topics {
		takers := subscribers(topic, members)
		slices.SortFunc(takers, func(a, b int) int { return compareMembers(members[a], members[b]) })
		var next int32
		for i, taker := range takers {
			left := int32(len(takers) - i)
			for end := next + (topic.Partitions-next+left-1)/left; next < end; next++ {
				assigned[taker] = append(assigned[taker], Partition{topic.ID, next})
			}
		}
	}
	for _, partitions := range assigned {
		slices.SortFunc(partitions, Partition.Compare)
	}
	return assigned
}

// compareMembers puts the static members first, by instance id, so that a restart does not
// change their places.
func compareMembers(a, b Member) int {
	if (a.InstanceID == "") != (b.InstanceID == "") {
		return strings.Compare(b.InstanceID, a.InstanceID)
	}
	return cmp.Or(strings.Compare(a.InstanceID, b.InstanceID), strings.Compare(a.ID, b.ID))
}
