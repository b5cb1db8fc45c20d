package reader

import (
	"sync"

	"github.com/ebbstream/ebb/internal/meta"
)

// entryOverhead is about what an entry costs beyond its bytes.
const entryOverhead = 256

// A cacheKey identifies the bytes of one extent. An object key is never reused.
type cacheKey struct {
	key            string
	position, size int32
	rebuilt        bool // whether they are cached without their duplicates
}

func cacheKeyOf(e meta.Extent) cacheKey {
	return cacheKey{key: e.Object.Key, position: e.Position, size: e.Size}
}

// A cache holds verified batches, in two halves of equal size. Each keeps whole buffers, and
// counts their full capacity.
//
// Objects that this broker wrote are kept as they are, and go oldest first. They
// have a half to themselves so that a consumer that replays history can't evict the tail.
type cache struct {
	read *lru

	mu      sync.RWMutex
	written map[string][]byte
	order   []string // the keys of written, oldest first
	room    int64    // bytes left for written
}

func newCache(bytes int64) *cache {
	half := max(bytes/2, 1)
	return &cache{read: newLRU(half), written: make(map[string][]byte), room: half}
}

func weightOf(data []byte) int64 { return int64(cap(data)) + entryOverhead }

// get returns an extent as it is stored, in bytes that the caller must not change.
func (c *cache) get(p cacheKey) ([]byte, bool) {
	if object, ok := c.getWritten(p.key); ok {
		return object[p.position:][:p.size], true
	}
	return c.read.get(p)
}

func (c *cache) has(p cacheKey) bool {
	_, written := c.getWritten(p.key)
	return written || c.read.has(p)
}

func (c *cache) getWritten(key string) ([]byte, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	object, ok := c.written[key]
	return object, ok
}

func (c *cache) addWritten(object meta.Object, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.written[object.Key] = data
	c.order = append(c.order, object.Key)
	for c.room -= weightOf(data); c.room < 0; c.order = c.order[1:] {
		c.room += weightOf(c.written[c.order[0]])
		delete(c.written, c.order[0])
	}
}
