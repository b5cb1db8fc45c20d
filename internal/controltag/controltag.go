// Package controltag extends ListOffsets, so that a client can tell whether only control records
// are left to read.
//
// It is an empty tagged field (KIP-482) on a partition of the request, from version 6. With it, the
// latest offset is the one after the last record that is no control record. A broker that does not
// know the tag has no control records, or answers with the end.
package controltag

import "github.com/twmb/franz-go/pkg/kmsg"

// tag follows that of package appendtime.
const tag = 0xebb1

// NewRequestPartition asks for the end of a partition without its last control records.
func NewRequestPartition(partition int32) kmsg.ListOffsetsRequestTopicPartition {
	p := kmsg.NewListOffsetsRequestTopicPartition()
	p.Partition, p.Timestamp = partition, -1
	p.UnknownTags.Set(tag, nil)
	return p
}

// IsSet reports whether a partition of a request has the tag.
func IsSet(p kmsg.ListOffsetsRequestTopicPartition) (set bool) {
	p.UnknownTags.Each(func(key uint32, _ []byte) { set = set || key == tag })
	return set
}
