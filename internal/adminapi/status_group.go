package adminapi

// The query parameters of a [GroupDetail], beside [RankingParamLimit], which holds for both of
// its lists. The name is not in the path, as it can be any text, such as "..".
const (
	GroupParamName            = "name"
	GroupParamMemberOffset    = "member_offset"
	GroupParamPartitionOffset = "partition_offset"
)

// GroupDetail answers GET /v1/status/group?name=NAME, with a page of the group's members and
// one of its partitions. Both have the largest lag first.
type GroupDetail struct {
	Name         string `json:"name"`
	State        string `json:"state"`                   // as Kafka names it
	Type         string `json:"type"`                    // classic or consumer
	ProtocolType string `json:"protocol_type,omitempty"` // such as consumer or connect
	Lag          int64  `json:"lag"`
	// Partial means that the group has too many partitions, and the figures leave out some of its topics.
	Partial bool `json:"partial,omitempty"`

	TotalMembers    int              `json:"total_members"`
	Members         []GroupMember    `json:"members"`
	TotalPartitions int              `json:"total_partitions"`
	Partitions      []GroupPartition `json:"partitions"`
}

// GroupMember is a member with the sums of the partitions that are assigned to it.
type GroupMember struct {
	ID         string `json:"id"`
	InstanceID string `json:"instance_id,omitempty"`
	ClientID   string `json:"client_id"`
	Host       string `json:"host"`
	Partitions int    `json:"partitions"`
	Lag        int64  `json:"lag"`
}

// GroupPartition is a partition of a topic that a group subscribes to or has an offset in.
type GroupPartition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Committed int64  `json:"committed"` // -1 if it has no offset
	End       int64  `json:"end"`
	Lag       int64  `json:"lag"`
	Member    string `json:"member,omitempty"` // the id of the one to which it is assigned
}
