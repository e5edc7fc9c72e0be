package proxy

import (
	"math/bits"
	"sync"
	"unsafe"
)

// Pooled memory comes in powers of two between these exponents.
const (
	smallestClass = 9
	largestClass  = 22
)

// spareMemory holds each block as a pointer to its first byte, which a sync.Pool can keep without allocating.
var spareMemory [largestClass + 1]sync.Pool

// takeMemory returns an empty slice with room for size bytes.
func takeMemory(size int) []byte {
	class := max(bits.Len(uint(size-1)), smallestClass)
	if class > largestClass {
		return make([]byte, 0, size)
	}
	if first, ok := spareMemory[class].Get().(*byte); ok {
		return unsafe.Slice(first, 1<<class)[:0]
	}
	return make([]byte, 0, 1<<class)
}

// giveMemory takes back a result of takeMemory.
func giveMemory(block []byte) {
	if size := cap(block); size > 0 && size <= 1<<largestClass {
		spareMemory[bits.Len(uint(size-1))].Put(unsafe.SliceData(block))
	}
}

// buffer is a queue of bytes that holds no memory while it is empty.
type buffer struct {
	block []byte
	start int
}

func (b *buffer) len() int      { return len(b.block) - b.start }
func (b *buffer) bytes() []byte { return b.block[b.start:] }

// append never overwrites queued bytes. If they are lent, it also keeps their memory from being reused.
func (b *buffer) append(p []byte, lent bool) {
	if len(p) > cap(b.block)-len(b.block) {
		old := b.block
		b.block, b.start = append(takeMemory(b.len()+b.len()/2+len(p)), b.bytes()...), 0
		if !lent {
			giveMemory(old)
		}
	}
	b.block = append(b.block, p...)
}

// discard drops the first n bytes. None may be lent.
func (b *buffer) discard(n int) {
	if b.start += n; b.start == len(b.block) {
		giveMemory(b.block)
		*b = buffer{}
	}
}

// chainLink is the size of a chain's blocks.
const chainLink = 128 << 10

// chain is a queue of bytes that may grow long. It moves nothing as it grows, and gives memory back as it shrinks.
type chain struct{ blocks []buffer }

func (c *chain) append(p []byte) {
	for len(p) > 0 {
		if len(c.blocks) == 0 || len(c.blocks[len(c.blocks)-1].block) >= chainLink {
			c.blocks = append(c.blocks, buffer{})
		}
		last := &c.blocks[len(c.blocks)-1]
		n := min(len(p), chainLink-len(last.block))
		last.append(p[:n], false)
		p = p[n:]
	}
}

func (c *chain) empty() bool { return len(c.blocks) == 0 }

// first returns the next bytes of a chain that is not empty.
func (c *chain) first() []byte { return c.blocks[0].bytes() }

// discard drops n of the bytes that first returned.
func (c *chain) discard(n int) {
	if c.blocks[0].discard(n); c.blocks[0].len() == 0 {
		c.blocks = c.blocks[1:]
	}
}
