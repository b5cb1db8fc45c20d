package membership

import (
	"encoding/binary"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/ebbstream/ebb/internal/meta"
)

// zonePrefix comes before the name of a zone in a client id.
const zonePrefix = "diskless_az="

// InClientZone narrows brokers to those in the zone that a client id names. It returns
// them all if the id names no zone, or one without a broker.
func InClientZone(brokers []meta.Broker, clientID string) []meta.Broker {
	_, zone, found := strings.Cut(clientID, zonePrefix)
	if end := strings.IndexAny(zone, ",; "); end >= 0 {
		zone = zone[:end]
	}
	if !found || zone == "" {
		return brokers
	}
	inZone := slices.DeleteFunc(slices.Clone(brokers), func(b meta.Broker) bool { return b.Zone != zone })
	if len(inZone) == 0 {
		return brokers
	}
	return inZone
}

// Leader picks the broker that leads a partition, or returns -1 if there is none.
func Leader(brokers []meta.Broker, topic meta.UUID, partition int32) int32 {
	if b, ok := pick(brokers, mix(binary.BigEndian.Uint64(topic[:])+uint64(partition))); ok {
		return b.ID
	}
	return -1
}

// Coordinator picks the broker for a group that has none.
func Coordinator(brokers []meta.Broker, group string) (meta.Broker, bool) {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(group)) // never fails
	return pick(brokers, hash.Sum64())
}

// pick is rendezvous hashing: when a broker joins or leaves, only the keys that it gains
// or had are moved. Brokers of different releases must agree on it.
func pick(brokers []meta.Broker, key uint64) (winner meta.Broker, ok bool) {
	var best uint64
	for _, b := range brokers {
		if score := mix(key ^ mix(uint64(b.ID))); !ok || score > best {
			winner, best, ok = b, score, true
		}
	}
	return winner, ok
}

// mix is the finalizer of SplitMix64: each bit of x affects all bits of the result.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
