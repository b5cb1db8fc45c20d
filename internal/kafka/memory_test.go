package kafka

import (
	"reflect"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/membudget"
)

func TestFetchesReserveTwiceTheirRecordsAndLeaveRoomForLaterOnes(t *testing.T) {
	const least, most = 1 << 20, 55 << 20
	b := membudget.New(answerMemory)
	last := most
	for i := range 30 {
		client := session{answer: b.NewGrant()}
		room, err := client.reserveRecords(t.Context(), least, most)
		must(t, err)
		if room < least || room > last || client.answer.Bytes() != 2*room {
			t.Fatalf("fetch %d gets %d bytes, after %d, and holds %d", i, room, last, client.answer.Bytes())
		}
		last = room
	}
	equal(t, "the last reservation", last, least)
}

func TestWatchdogCutsOnlyAStalledClientInACrowd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var crowded, cut atomic.Bool
		dog := watch(crowded.Load, func() { cut.Store(true) })
		time.Sleep(10*patience + time.Millisecond)
		equal(t, "cut while nobody waits", cut.Load(), false)
		crowded.Store(true)
		for range 10 {
			dog.progress()
			time.Sleep(patience - time.Millisecond)
		}
		equal(t, "cut while it makes progress", cut.Load(), false)
		time.Sleep(2 * time.Millisecond)
		equal(t, "cut", cut.Load() && dog.stop(), true)
	})
}

func TestEntriesAreCountedAtEveryDepthButNotInBytes(t *testing.T) {
	fetch := &kmsg.FetchRequest{Topics: []kmsg.FetchRequestTopic{{Partitions: make([]kmsg.FetchRequestTopicPartition, 3)}, {}}}
	fetch.Topics[0].Partitions[2].UnknownTags.Set(9, nil)
	equal(t, "entries of a fetch", countEntries(reflect.ValueOf(fetch)), 6)
	join := &kmsg.JoinGroupRequest{Protocols: []kmsg.JoinGroupRequestProtocol{{Metadata: make([]byte, 1000)}}}
	equal(t, "entries of a join", countEntries(reflect.ValueOf(join)), 1)
	for key := range apiTable() {
		equal(t, "entries of an empty "+key.Name(), countEntries(reflect.ValueOf(key.Request())), 0)
	}
}

func TestPooledBufferFitsWithLittleToSpare(t *testing.T) {
	var pool bufferPool
	for class := range sizeClasses + 1 {
		equal(t, "class of a capacity", classOf(classCapacity(class)), class)
		equal(t, "class of a byte more", classOf(classCapacity(class)+1), class+1)
	}
	for size := 64; size < 100<<20; size += size/2 + 1 {
		pool.put(make([]byte, size-1)) // of no class, or of a lower one
		buffer := pool.get(size)
		if len(buffer) > 0 || cap(buffer) < size || cap(buffer) > size+size/4 {
			t.Errorf("for %d bytes: got length %d and capacity %d", size, len(buffer), cap(buffer))
		}
		pool.put(append(buffer, 1))
	}
}
