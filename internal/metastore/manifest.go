package metastore

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// A manifestEntry leads from an object to an extent or a delayed record. Manifests stand
// in for an index of those tables by object, at about 7 bytes a row. Nothing is ever taken
// out of one, so a reader checks each entry against its row.
//
// There are three kinds: an extent; a delayed record that waited, which has no records;
// and one that was delivered, which has one record and its id.
type manifestEntry struct {
	log                 meta.LogID
	lastOffset, records int64
	span                int64 // between the appends of its first and its last record, in ms
	delayedID           int64
}

func entryOf(e meta.Extent) manifestEntry {
	return manifestEntry{log: e.Log, lastOffset: e.LastOffset, records: e.LastOffset - e.FirstOffset + 1}
}

func (e manifestEntry) firstOffset() int64 { return e.lastOffset - e.records + 1 }

func (e manifestEntry) compare(other manifestEntry) int {
	return cmp.Or(cmp.Compare(e.log, other.log), cmp.Compare(e.lastOffset, other.lastOffset))
}

// manifests are the entries that a transaction adds, by object.
type manifests map[meta.ObjectID][]manifestEntry

func (m manifests) add(object meta.ObjectID, entry manifestEntry) {
	m[object] = append(m[object], entry)
}

func (m manifests) addPlaced(p *meta.Placed) {
	if p.DelayedID != 0 {
		m.add(p.Object.ID, manifestEntry{log: p.Log, delayedID: p.DelayedID})
		return
	}
	entry := entryOf(p.Extent)
	entry.span = p.AppendTime - p.FirstAppendTime
	m.add(p.Object.ID, entry)
	for _, d := range p.Delivered {
		m.add(p.Object.ID, manifestEntry{log: p.Log, lastOffset: d.Offset, records: 1, delayedID: d.DelayedID})
	}
}

func (m manifests) insert(tx *sqldb.Tx) {
	rows := sqldb.NewTable("object_id, part, entries, packed bytea")
	for object, entries := range m {
		if len(entries) > 0 {
			rows.Add(object, rand.Int64(), len(entries), packManifest(entries))
		}
	}
	tx.Queue(`INSERT INTO manifests (object_id, part, entries, packed) SELECT * FROM $1 AS v`, rows)
}

// packManifest sorts entries and writes five unsigned varints for each: its log less that
// of the entry before, and its other fields in order. It is a stored format.
func packManifest(entries []manifestEntry) (packed []byte) {
	slices.SortFunc(entries, manifestEntry.compare)
	var log meta.LogID
	for _, e := range entries {
		for _, field := range [...]int64{int64(e.log - log), e.lastOffset, e.records, e.span, e.delayedID} {
			packed = binary.AppendUvarint(packed, uint64(field))
		}
		log = e.log
	}
	return packed
}

func unpackManifest(packed []byte, yield func(manifestEntry)) error {
	for log := meta.LogID(0); len(packed) > 0; {
		var fields [5]int64
		for i := range fields {
			field, size := binary.Uvarint(packed)
			if size <= 0 {
				return errors.New("its manifest is damaged")
			}
			fields[i], packed = int64(field), packed[size:]
		}
		log += meta.LogID(fields[0])
		yield(manifestEntry{log, fields[1], fields[2], fields[3], fields[4]})
	}
	return nil
}
