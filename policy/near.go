package policy

import (
	"bytes"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/maypok86/otter/v2"

	"levee/backend/entries"
)

// nearCopy is what one tracked read found: a key's value, or a page of a filter.
type nearCopy struct {
	// gone is set once the copy has left the near cache, after which no invalidation would find it.
	gone    atomic.Bool
	exists  bool
	pending bool // in the write-behind queue, and so served whatever its stamp or age
	partial bool // pending, with only the columns that were written
	page    bool
	tenure  *entries.Tenure
	stamp   uint64
	born    int64        // on Redis's clock
	soft    atomic.Int64 // an Instant; the reader that starts a refresh moves it on
	hard    entries.Instant
	value   []byte
	expires int64
	dies    entries.Instant
}

// copyOverhead is about what a copy costs beside its key and value: the struct, and otter's node and slot.
const copyOverhead = 224

// fill makes c a copy of an entry, in the memory that its value had.
func (c *nearCopy) fill(e *entries.Entry, t *entries.Tenure) {
	*c = nearCopy{
		exists: e.Exists, pending: e.Pending, partial: e.Partial, tenure: t, stamp: e.Stamp, born: e.Born,
		hard: t.Local(e.Hard), value: append(c.value[:0], e.Value.Value...), expires: e.Expires, dies: t.Local(e.Dies),
	}
	c.soft.Store(int64(t.Local(max(e.Soft, e.LeasedUntil))))
}

// spareCopies are for the values that the near cache passes over. Each serves one Cell, until its Release.
var spareCopies sync.Pool

// largestSpare bounds the memory that a spare copy keeps.
const largestSpare = 64 << 10

// live reports whether no change of the copy has been reported, and none can have been missed.
func (c *nearCopy) live() bool { return !c.gone.Load() && c.tenure.Live() }

// nearCache holds copies by key, and pages by their Redis names, which no key can have.
// Copies are added and invalidated only on the reading goroutine of their Tenure, in wire order.
type nearCache struct {
	copies  *otter.Cache[string, *nearCopy] // nil if the near cache is off
	largest int
	evicted atomic.Int64 // the Instant at which a copy last made room for another
}

const (
	// A near cache that has evicted within fullFor takes one in admitOneIn of the values that are read. Most would be
	// evicted unread, at a cost above that of reading them from Redis, while a hot key soon gets its turn.
	fullFor    = time.Second
	admitOneIn = 8
)

func newNearCache(size int64) *nearCache {
	if size == 0 {
		return &nearCache{}
	}
	n := &nearCache{largest: int(size / 8)}
	n.copies = otter.Must(&otter.Options[string, *nearCopy]{
		MaximumWeight: uint64(size),
		Weigher:       func(key string, c *nearCopy) uint32 { return uint32(len(key) + cap(c.value) + copyOverhead) },
		OnAtomicDeletion: func(e otter.DeletionEvent[string, *nearCopy]) {
			if e.Value.gone.Store(true); e.WasEvicted() {
				n.evicted.Store(int64(entries.Now()))
			}
		},
	})
	return n
}

// borrow views bytes as a string for the length of a lookup.
func borrow(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// find returns a key's copy, which may not be live, or nil.
func (n *nearCache) find(key string) (c *nearCopy) {
	if n.copies != nil {
		c, _ = n.copies.GetIfPresent(key)
	}
	return c
}

func (n *nearCache) get(key string) *nearCopy {
	if c := n.find(key); c != nil && c.live() {
		return c
	}
	return nil
}

func (n *nearCache) put(key string, c *nearCopy) {
	if n.copies != nil && len(c.value) <= n.largest {
		n.copies.Set(key, c)
	}
}

// admits reports whether to keep a value that one read has asked for. An older copy of its key is the same,
// or has been invalidated.
func (n *nearCache) admits() bool {
	return n.copies != nil && (entries.Now().Sub(entries.Instant(n.evicted.Load())) >= fullFor || rand.IntN(admitOneIn) == 0)
}

func (n *nearCache) drop(key []byte) {
	if n.copies != nil {
		n.copies.Invalidate(borrow(key))
	}
}

func (n *nearCache) clear() {
	if n.copies != nil {
		n.copies.InvalidateAll()
	}
}

func (n *nearCache) size() (count, weight int64) {
	if n.copies == nil {
		return 0, 0
	}
	return int64(n.copies.EstimatedSize()), int64(n.copies.WeightedSize())
}

func (n *nearCache) close() {
	if n.copies != nil {
		n.copies.StopAllGoroutines()
	}
}

// listener applies what Redis reports.
type listener struct {
	cache  *Cache
	prefix string
}

func (l *listener) Invalidated(name []byte) {
	if key, isEntry := bytes.CutPrefix(name, []byte(l.prefix)); isEntry {
		l.cache.near.drop(key)
		l.cache.wakeLease(key)
	} else {
		l.cache.near.drop(name)
		l.cache.ledgers.invalidate(name)
	}
}

// Lost only frees memory: the copies of an ended Tenure are no longer live.
func (l *listener) Lost() { l.cache.near.clear() }
