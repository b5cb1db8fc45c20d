// Package objectfile is the format of the objects that hold records.
//
// Fetches find batches through the control plane and never read the footer. It
// is there so that records can be salvaged without the database, and so that an
// audit can tell whose bytes an object holds.
//
// Integers are unsigned and big-endian. The layout of version 1:
//
//	header   magic "EBBO" (4 bytes), version (2)
//	batches  Kafka record batches, end to end: grouped by partition, and in
//	         order of arrival within each
//	footer   one section per partition, in the order of the batches:
//	           length of the topic's name (2), name, topic id (16), partition (4),
//	           number of batches (4), then for each its position (4) and size (4)
//	trailer  position of the footer (4), CRC-32C of the footer and that
//	         position (4), magic "EBBO" (4)
//
// Positions count bytes from the start of the object. Each batch has its own CRC.
// A footer can be read without the header, so another layout of it needs another
// magic in the trailer.
//
// An object is written before its commit. So its batches have no offsets, and
// some may be retries, may have been rejected or may hold duplicates. A delayed
// record is a batch of its own, and its due time is in the database alone.
//
// Version 2 is that of merged objects, whose batches have their offsets. Its trailer ends in
// the magic "EBB2", and a section counts and lists extents in place of batches. After the count
// come these signed varints, first for the partition and then for each extent:
//
//	leader epoch, version of the last compaction, start, offset up to which it was compacted,
//	offset after its last control record, number of leader epochs, number of aborted ranges,
//	then for each epoch its number and first offset, and for each range its producer id, its
//	first offset and its last offset less the first
//
//	position, size, first offset, last offset less the first, end position in the log,
//	first append time, last append time less the first, leader epoch of the appends, greatest
//	timestamp, number of delayed records, then for each its offset less the first and its id
//
// A delayed record that still waits is an extent with the offset -1, and one that compaction has
// emptied has the size 0. `ebb restore` reads these footers to find records that have moved since
// a backup.
package objectfile

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/ebbstream/ebb/internal/batch"
)

const (
	magic   = "EBBO"
	version = 1

	headerSize       = len(magic) + 2
	sectionFixedSize = 2 + 16 + 4 + 4 // a section less its name and its batches
	placeSize        = 4 + 4
	trailerSize      = 4 + 4 + len(magic)
)

// Partition names a log in terms that outlive the database.
type Partition struct {
	Topic   string
	TopicID [16]byte
	Index   int32
}

func (p Partition) compare(q Partition) int {
	return cmp.Or(cmp.Compare(p.Topic, q.Topic), slices.Compare(p.TopicID[:], q.TopicID[:]), cmp.Compare(p.Index, q.Index))
}

// Entry is a batch and where it belongs.
type Entry struct {
	Partition Partition
	Batch     batch.Batch
}

// Encode builds an object in one allocation, and returns it with the position of
// each entry's batch. The caller keeps an object under 2 GiB.
func Encode(entries []Entry) (data []byte, positions []int32) {
	sections := group(entries)
	pieces := append(make([][]byte, 0, len(entries)+2), binary.BigEndian.AppendUint16([]byte(magic), version))
	positions = make([]int32, len(entries))
	footerAt, footerSize := headerSize, trailerSize+len(entries)*placeSize
	for _, section := range sections {
		footerSize += sectionFixedSize + len(entries[section[0]].Partition.Topic)
		for _, i := range section {
			positions[i] = int32(footerAt)
			pieces = append(pieces, entries[i].Batch.Bytes())
			footerAt += entries[i].Batch.Size()
		}
	}
	// Unlike make, Join does not clear the memory first, which would take half as long as the copy.
	data = bytes.Join(append(pieces, make([]byte, footerSize)), nil)[:footerAt]

	for _, section := range sections {
		data = appendPartition(data, entries[section[0]].Partition)
		data = binary.BigEndian.AppendUint32(data, uint32(len(section)))
		for _, i := range section {
			data = binary.BigEndian.AppendUint32(data, uint32(positions[i]))
			data = binary.BigEndian.AppendUint32(data, uint32(entries[i].Batch.Size()))
		}
	}
	return appendTrailer(data, footerAt, magic), positions
}

func appendTrailer(data []byte, footerAt int, magic string) []byte {
	data = binary.BigEndian.AppendUint32(data, uint32(footerAt))
	data = binary.BigEndian.AppendUint32(data, checksum(data[footerAt:]))
	return append(data, magic...)
}

// group returns the indexes of each partition's entries. Partitions are sorted,
// so that one read serves a consumer of a whole topic.
func group(entries []Entry) [][]int {
	var sections [][]int
	sectionOf := make(map[Partition]int)
	for i, e := range entries {
		s, ok := sectionOf[e.Partition]
		if !ok {
			s = len(sections)
			sectionOf[e.Partition] = s
			sections = append(sections, nil)
		}
		sections[s] = append(sections[s], i)
	}
	slices.SortFunc(sections, func(a, b []int) int {
		return entries[a[0]].Partition.compare(entries[b[0]].Partition)
	})
	return sections
}

func appendPartition(data []byte, p Partition) []byte {
	data = binary.BigEndian.AppendUint16(data, uint16(len(p.Topic)))
	data = append(data, p.Topic...)
	data = append(data, p.TopicID[:]...)
	return binary.BigEndian.AppendUint32(data, uint32(p.Index))
}

func checksum(data []byte) uint32 {
	return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
}
