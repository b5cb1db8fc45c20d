package objectfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// usualTailSize holds the footer of some 300 partitions.
const usualTailSize = 16 << 10

var errShortFooter = errors.New("the footer ends inside a section")

// Section lists what an object holds of one partition.
type Section struct {
	Partition Partition
	Batches   []Place  // in order of arrival; none in a merged object
	Extents   []Extent // only in a merged object, as is Log
	Log       LogState
}

// Places lists the section's batches, or else its extents.
func (s Section) Places() []Place {
	places := slices.Clip(s.Batches)
	for _, e := range s.Extents {
		places = append(places, e.Place)
	}
	return places
}

// Size is that of all the section's batches.
func (s Section) Size() (size int64) {
	for _, place := range s.Places() {
		size += int64(place.Size)
	}
	return size
}

// Place is where batches lie in their object, in bytes.
type Place struct{ Position, Size int }

func newPlace(position, size int64, batchesEnd int) (Place, error) {
	if position < int64(headerSize) || size < 0 || size > int64(batchesEnd)-position {
		return Place{}, fmt.Errorf("the footer lists %d bytes at %d, outside the batches", size, position)
	}
	return Place{Position: int(position), Size: int(size)}, nil
}

// ErrDamaged is wrapped by the error of [ReadFooter] if the object has no valid footer.
var ErrDamaged = errors.New("damaged object")

// Decode returns the sections of a whole object. Every place lies inside data.
// The batches are not checked, so that a damaged one does not hide the others.
func Decode(data []byte) ([]Section, error) {
	if len(data) < headerSize+trailerSize || string(data[:len(magic)]) != magic {
		return nil, errors.New("not an object of records")
	}
	if v := binary.BigEndian.Uint16(data[len(magic):]); v != version && v != mergedVersion {
		return nil, fmt.Errorf("the object has format version %d and this build reads up to version %d", v, mergedVersion)
	}
	footerAt, err := findFooter(data, len(data))
	if err != nil {
		return nil, err
	}
	return decodeFooter(data[footerAt:], footerAt)
}

// ReadFooter is [Decode] for an object of a known size that is not in memory. It
// reads only the end, usually in one call of read, whose errors it passes on.
func ReadFooter(size int, read func(offset, length int64) ([]byte, error)) ([]Section, error) {
	for length := min(size, usualTailSize); ; {
		tail, err := read(int64(size-length), int64(length))
		if err != nil {
			return nil, err
		}
		if len(tail) != length || length < trailerSize {
			return nil, fmt.Errorf("%w: it is cut short", ErrDamaged)
		}
		footerAt, err := findFooter(tail, size)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		length = size - footerAt
		if length > len(tail) {
			continue
		}
		sections, err := decodeFooter(tail[len(tail)-length:], footerAt)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		return sections, nil
	}
}

// findFooter reads the footer's position from the tail of an object of that size.
func findFooter(tail []byte, size int) (int, error) {
	trailer := tail[len(tail)-trailerSize:]
	footerAt := uint32At(trailer, 0)
	if end := string(trailer[8:]); end != magic && end != mergedMagic || footerAt < int64(headerSize) || footerAt > int64(size-trailerSize) {
		return 0, errors.New("the object is cut short or its trailer is damaged")
	}
	return int(footerAt), nil
}

// decodeFooter takes the bytes of an object from footerAt on.
func decodeFooter(tail []byte, footerAt int) (sections []Section, err error) {
	trailerAt := len(tail) - trailerSize
	if crcAt := trailerAt + 4; checksum(tail[:crcAt]) != binary.BigEndian.Uint32(tail[crcAt:]) {
		return nil, errors.New("the footer fails its checksum")
	}
	merged := string(tail[len(tail)-len(mergedMagic):]) == mergedMagic
	for footer := tail[:trailerAt]; len(footer) > 0; {
		var section Section
		section, footer, err = cutSection(footer, footerAt, merged)
		if err != nil {
			return nil, err
		}
		sections = append(sections, section)
	}
	return sections, nil
}

func cutSection(footer []byte, batchesEnd int, merged bool) (s Section, rest []byte, err error) {
	if len(footer) < sectionFixedSize {
		return Section{}, nil, errShortFooter
	}
	nameSize := int(binary.BigEndian.Uint16(footer))
	if len(footer) < sectionFixedSize+nameSize {
		return Section{}, nil, errShortFooter
	}
	name, fixed, rest := footer[2:2+nameSize], footer[2+nameSize:], footer[sectionFixedSize+nameSize:]
	s.Partition = Partition{Topic: string(name), TopicID: [16]byte(fixed), Index: int32(uint32At(fixed, 16))}
	cutEntry := s.cutBatch
	if merged {
		cutEntry = s.cutExtent
		if rest, err = s.cutLogState(rest); err != nil {
			return Section{}, nil, err
		}
	}
	for range uint32At(fixed, 20) {
		if rest, err = cutEntry(rest, batchesEnd); err != nil {
			return Section{}, nil, err
		}
	}
	return s, rest, nil
}

// cutBatch adds the footer's next batch to the section.
func (s *Section) cutBatch(footer []byte, batchesEnd int) (rest []byte, err error) {
	if len(footer) < placeSize {
		return nil, errShortFooter
	}
	place, err := newPlace(uint32At(footer, 0), uint32At(footer, 4), batchesEnd)
	s.Batches = append(s.Batches, place)
	return footer[placeSize:], err
}

// uint32At widens the value, so that sums of them can't overflow.
func uint32At(data []byte, at int) int64 { return int64(binary.BigEndian.Uint32(data[at:])) }
