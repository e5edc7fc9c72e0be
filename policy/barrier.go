package policy

import (
	"sync"
	"sync/atomic"
	"time"

	"levee/backend/entries"
)

// barrier makes the near cache safe. A write is acknowledged only after Redis has queued its invalidations,
// so once a barrier that was sent after a read's arrival has returned, that read cannot find an older copy.
//
//	writer:  settle ── OK ──▶
//	reader:               GET ── wait ────────────────── look
//	Redis:     invalidation ─────────▶ │ barrier's reply ─▶ │   one connection, in this order
//
// A few barriers may be under way at once. Reads that arrive when all are out share the next.
type barrier struct {
	cache  *Cache
	wake   chan struct{}
	proven atomic.Int64 // the Instant at which a barrier that has returned was sent

	mu      sync.Mutex
	waiting queue
	idle    []*trip
	// quickest is the shortest recent round trip. The others include this proxy's own work.
	quickest time.Duration
}

// One more barrier may be under way for each tripEvery of the way to Redis and back. So the reads that
// just miss one do not wait long, and a Redis that is close by gets few.
const (
	tripEvery = 100 * time.Microsecond
	maxTrips  = 8
)

// trip is one barrier, and the clients that it answers.
type trip struct {
	probe   *entries.Barrier
	clients queue
	sent    time.Time
}

// queue is a list of clients, linked through their next.
type queue struct{ first, last *Client }

func (b *barrier) init(c *Cache) {
	b.cache, b.wake, b.quickest = c, make(chan struct{}, 1), maxTrips*tripEvery
	for range maxTrips {
		t := &trip{}
		t.probe, b.idle = entries.NewBarrier(func() { b.returned(t) }), append(b.idle, t)
	}
}

// recent reports whether max_staleness lets a read do without a barrier of its own.
func (b *barrier) recent(now entries.Instant) bool {
	return now.Sub(entries.Instant(b.proven.Load())) < b.cache.cfg.MaxStaleness
}

// maySend needs mu held.
func (b *barrier) maySend() bool {
	return len(b.idle) > 0 && time.Duration(maxTrips-len(b.idle))*tripEvery <= b.quickest
}

func (b *barrier) await(cl *Client) {
	b.mu.Lock()
	due := b.waiting.first == nil && b.maySend()
	if b.waiting.first == nil {
		b.waiting.first = cl
	} else {
		b.waiting.last.next = cl
	}
	b.waiting.last = cl
	b.mu.Unlock()
	if due {
		signal(b.wake) // not sent from here, so that the reads that came with this one can join it
	}
}

func (b *barrier) sendAll() {
	for {
		select {
		case <-b.wake:
			b.send()
		case <-b.cache.ctx.Done():
			return
		}
	}
}

func (b *barrier) send() {
	b.mu.Lock()
	if b.waiting.first == nil || !b.maySend() {
		b.mu.Unlock()
		return
	}
	t := b.idle[len(b.idle)-1]
	t.clients, t.sent, b.waiting, b.idle = b.waiting, time.Now(), queue{}, b.idle[:len(b.idle)-1]
	b.mu.Unlock()
	b.cache.redis.Send(t.probe)
}

func (b *barrier) returned(t *trip) {
	b.mu.Lock()
	cl := t.clients.first
	b.proven.Store(max(b.proven.Load(), int64(entries.At(t.sent))))
	b.quickest = min(time.Since(t.sent), b.quickest+b.quickest/1024+time.Microsecond/10)
	t.clients, b.idle = queue{}, append(b.idle, t)
	b.mu.Unlock()

	b.send() // it travels while the replies are written
	for cl != nil {
		next := cl.next
		cl.next = nil
		if b.cache.answerNear(cl) {
			cl.Waiter.Resume()
		}
		cl = next
	}
}
