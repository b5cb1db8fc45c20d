package rewrite

import (
	"hash/maphash"
	"math/bits"
)

// keyHash stands for a record's key. It is never zero.
type keyHash [2]uint64

// keyHashBytes is the size of a slot of a [keySet].
const keyHashBytes = 16

// A keySet holds a bounded number of keys as hashes of 128 bits. Its seeds are random, so a
// producer can't choose two keys that collide.
type keySet struct {
	seeds [2]maphash.Seed
	slots []keyHash // with linear probing
	room  int
}

// newKeySet has room for n keys, which is at least 1.
func newKeySet(n int) *keySet {
	return &keySet{seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, slots: make([]keyHash, n+n/4+1), room: n}
}

// keysIn is the most keys for which [newKeySet] needs no more than about these bytes.
func keysIn(bytes int64) int { return int(bytes / keyHashBytes / 5 * 4) }

func (s *keySet) hash(key []byte) keyHash {
	return keyHash{maphash.Bytes(s.seeds[0], key), max(maphash.Bytes(s.seeds[1], key), 1)}
}

// slotOf returns the slot that has h, or else the empty one where it belongs.
func (s *keySet) slotOf(h keyHash) *keyHash {
	i, _ := bits.Mul64(h[0], uint64(len(s.slots)))
	for s.slots[i] != h && s.slots[i][1] != 0 {
		if i++; i == uint64(len(s.slots)) {
			i = 0
		}
	}
	return &s.slots[i]
}

func (s *keySet) has(h keyHash) bool { return *s.slotOf(h) == h }

// add takes a hash that the set lacks, and reports whether it had room.
func (s *keySet) add(h keyHash) bool {
	if s.room == 0 {
		return false
	}
	*s.slotOf(h), s.room = h, s.room-1
	return true
}
