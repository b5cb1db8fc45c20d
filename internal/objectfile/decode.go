package objectfile

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// usualTailSize holds the footer of some 300 partitions.
const usualTailSize = 16 << 10

var errShortFooter = errors.New("the footer ends inside a section")

// Section lists the batches of one partition.
type Section struct {
	Partition Partition
	Batches   []Place // in order of arrival
}

// Place is where a batch lies in its object, in bytes.
type Place struct{ Position, Size int }

// ErrDamaged is wrapped by the error of [ReadFooter] if the object has no valid footer.
var ErrDamaged = errors.New("damaged object")

// Decode returns the sections of a whole object. Every place lies inside data.
// The batches are not checked, so that a damaged one does not hide the others.
func Decode(data []byte) ([]Section, error) {
	if len(data) < headerSize+trailerSize || string(data[:len(magic)]) != magic {
		return nil, errors.New("not an object of records")
	}
	if v := binary.BigEndian.Uint16(data[len(magic):]); v != version {
		return nil, fmt.Errorf("the object has format version %d and this build reads version %d", v, version)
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
	if string(trailer[8:]) != magic || footerAt < int64(headerSize) || footerAt > int64(size-trailerSize) {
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
	for footer := tail[:trailerAt]; len(footer) > 0; {
		var section Section
		section, footer, err = cutSection(footer, footerAt)
		if err != nil {
			return nil, err
		}
		sections = append(sections, section)
	}
	return sections, nil
}

func cutSection(footer []byte, batchesEnd int) (s Section, rest []byte, err error) {
	if len(footer) < sectionFixedSize {
		return Section{}, nil, errShortFooter
	}
	nameSize := int(binary.BigEndian.Uint16(footer))
	if len(footer) < sectionFixedSize+nameSize {
		return Section{}, nil, errShortFooter
	}
	name, fixed, rest := footer[2:2+nameSize], footer[2+nameSize:], footer[sectionFixedSize+nameSize:]
	s.Partition = Partition{Topic: string(name), TopicID: [16]byte(fixed), Index: int32(uint32At(fixed, 16))}
	for range uint32At(fixed, 20) {
		if len(rest) < placeSize {
			return Section{}, nil, errShortFooter
		}
		position, size := uint32At(rest, 0), uint32At(rest, 4)
		if position < int64(headerSize) || position+size > int64(batchesEnd) {
			return Section{}, nil, fmt.Errorf("the footer lists %d bytes at %d, outside the batches", size, position)
		}
		s.Batches = append(s.Batches, Place{Position: int(position), Size: int(size)})
		rest = rest[placeSize:]
	}
	return s, rest, nil
}

// uint32At widens the value, so that sums of them can't overflow.
func uint32At(data []byte, at int) int64 { return int64(binary.BigEndian.Uint32(data[at:])) }
