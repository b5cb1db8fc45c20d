package objectfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"reflect"
	"slices"
	"testing"
)

// The fuzzer's footer is tried with a true trailer, whose checksum it could not
// guess, and as the whole end of an object.
func FuzzFooter(f *testing.F) {
	const batchBytes = 100
	sound := appendSections(nil, []Section{
		{Partition: Partition{"orders", [16]byte{1}, 2}, Batches: []Place{{headerSize, 70}, {headerSize + 70, 30}}},
		{Partition: Partition{Topic: "clicks"}},
	})
	f.Add(sound)
	f.Add(sound[:len(sound)-1])
	f.Add(bytes.Repeat(sound, usualTailSize/len(sound)+1))
	f.Add(appendSections(nil, []Section{{Batches: []Place{{headerSize, batchBytes + 1}}}}))
	f.Add([]byte("\x00\x00\x00\x06\x00\x00\x00\x00" + magic))

	f.Fuzz(func(t *testing.T, footer []byte) {
		body := append(binary.BigEndian.AppendUint16([]byte(magic), version), make([]byte, batchBytes)...)
		decodeBothWays(t, slices.Concat(body, footer))

		object := binary.BigEndian.AppendUint32(slices.Concat(body, footer), uint32(len(body)))
		object = append(binary.BigEndian.AppendUint32(object, checksum(object[len(body):])), magic...)
		sections, ok := decodeBothWays(t, object)
		if ok && !bytes.Equal(appendSections(nil, sections), footer) {
			t.Fatalf("the footer %x does not say %v", footer, sections)
		}
		for _, s := range sections {
			for _, p := range s.Batches {
				if p.Position < headerSize || p.Size < 0 || p.Position+p.Size > len(body) {
					t.Fatalf("%+v lies outside the batches", p)
				}
			}
		}
	})
}

func decodeBothWays(t *testing.T, object []byte) (sections []Section, ok bool) {
	sections, err := Decode(object)
	read, readErr := ReadFooter(len(object), func(offset, length int64) ([]byte, error) { return object[offset:][:length], nil })
	if !reflect.DeepEqual(read, sections) || (err != nil) != errors.Is(readErr, ErrDamaged) {
		t.Fatalf("Decode gives %v, %v, but ReadFooter %v, %v", sections, err, read, readErr)
	}
	return sections, err == nil
}

func appendSections(footer []byte, sections []Section) []byte {
	for _, s := range sections {
		footer = binary.BigEndian.AppendUint32(appendPartition(footer, s.Partition), uint32(len(s.Batches)))
		for _, p := range s.Batches {
			footer = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(footer, uint32(p.Position)), uint32(p.Size))
		}
	}
	return footer
}
