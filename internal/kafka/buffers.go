package kafka

import (
	"math/bits"
	"sync"
)

// sizeClasses has four capacities to each doubling, from 64 bytes to 56 MiB, which
// fits the largest response to a fetch. So a buffer wastes a fifth of itself at most.
const sizeClasses = 80

func classCapacity(class int) int { return (4 + class%4) << (4 + class/4) }

// classOf returns the smallest class that fits size, which may be past the last.
func classOf(size int) int {
	below := max(size, classCapacity(0)) - 1
	shift := bits.Len(uint(below)) - 3
	return 4*(shift-4) + below>>shift - 3
}

// bufferCapacity is that of the buffer that a pool gives for size bytes.
func bufferCapacity(size int) int {
	if class := classOf(size); class < sizeClasses {
		return classCapacity(class)
	}
	return size
}

// A bufferPool recycles the buffers of frames, which saves clearing them and faulting
// their pages in. It sorts them by size, so that a small frame never pins a large one.
type bufferPool [sizeClasses]sync.Pool // of *[]byte

// get returns an empty buffer. Its spare capacity may hold another client's bytes.
func (p *bufferPool) get(size int) []byte {
	if class := classOf(size); class < sizeClasses {
		if buffer, ok := p[class].Get().(*[]byte); ok {
			return (*buffer)[:0]
		}
	}
	return make([]byte, 0, bufferCapacity(size))
}

// put takes a buffer that nothing refers to any more.
func (p *bufferPool) put(buffer []byte) {
	if class := classOf(cap(buffer)); class < sizeClasses && cap(buffer) == classCapacity(class) {
		p[class].Put(&buffer)
	}
}
