package policy

import (
	"math"
	"slices"
	"sync"
	"time"

	"levee/backend"
	"levee/backend/entries"
)

const (
	// maxBatch is the most keys in a batch, unless one request has more.
	maxBatch = 1024
	// patience is how long a running batch holds up the next.
	patience = 20 * time.Millisecond
	// maxShares is how many batches may run before a full one waits its turn.
	maxShares = 4
)

var (
	errQueueFull    = backend.Errorf(backend.Busy, "too many requests are waiting for Postgres")
	errQueueTimeout = backend.Errorf(backend.Busy, "Postgres is too busy to take the request in time")
)

// request is something that waits in a batcher.
type request interface {
	weight() int // its keys, of which one with a large value counts for several
	fail(err error)
}

type waiting[R request] struct {
	request R
	weight  int
	since   entries.Instant
}

// lane is a goroutine that runs one batch after another.
type lane struct{ since entries.Instant } // when its batch started; 0 between batches

// batcher turns requests into batches: a batch is whatever arrived while the one before it ran. A lane whose
// batch is slow, or has a full share waiting behind it, gives up its place to a new one. So slow work spreads over
// as many connections as admission allows, and quick work stays in few, large batches.
type batcher[R request] struct {
	cache *Cache
	// space bounds the queue and counts what is shed. Without it, the queue is bounded only by the clients.
	space *Keyspace
	// tenant, if set, is admitted to Postgres before each batch is taken.
	tenant *tenant
	limit  func() int
	// share, if set, is how many keys make a batch that is worth running beside the others.
	share func() int
	// abreast is how many batches of any size may run at once.
	abreast int
	// run must call leave as soon as it no longer needs Postgres. It owns the slice.
	run func(batch []R, leave func())

	mu      sync.Mutex
	queue   []waiting[R]
	keys    int   // in queue
	active  *lane // nil if there is none
	running int   // batches
	crowd   crowd
	ticking bool
	stuck   bool // requests have timed out, and no batch has been taken since
}

func fixed(n int) func() int { return func() int { return n } }

// add queues requests, or fails those that cannot be served in time. It never blocks.
func (b *batcher[R]) add(requests ...R) {
	if len(requests) == 0 {
		return
	}
	now := entries.Now()
	b.mu.Lock()
	room := len(requests)
	if b.space != nil {
		room = min(room, max(b.cache.cfg.Postgres.MaxQueue-len(b.queue), 0))
	}
	if b.stuck {
		room = 0
	}
	for _, r := range requests[:room] {
		w := waiting[R]{r, r.weight(), now}
		b.queue, b.keys = append(b.queue, w), b.keys+w.weight
	}
	b.staff()
	b.mu.Unlock()
	b.shed(requests[room:], errQueueFull)
}

func (b *batcher[R]) shed(requests []R, err error) {
	for _, r := range requests {
		b.space.metrics.Shed.Inc()
		r.fail(err)
	}
}

// staff sees to it that a queue has a lane and is watched. The caller holds mu.
func (b *batcher[R]) staff() {
	if len(b.queue) == 0 {
		b.stuck = false
		return
	}
	b.crowd.count(b.company())
	if b.active == nil || b.overtakes() {
		l := &lane{}
		b.active = l
		b.cache.spawn(func() { b.work(l) })
	}
	if !b.ticking {
		b.ticking = true
		time.AfterFunc(patience, b.tick)
	}
}

// full reports whether a share is waiting. The caller holds mu.
func (b *batcher[R]) full() bool { return b.share != nil && b.keys >= b.share() }

// company is the queue's length, as the crowd sees it: a full share waits for nobody. The caller holds mu.
func (b *batcher[R]) company() int {
	if b.full() {
		return math.MaxInt
	}
	return len(b.queue)
}

// overtakes reports whether the queue should not wait for the active lane's batch. The caller holds mu.
func (b *batcher[R]) overtakes() bool {
	return b.active.since != 0 && (b.running < maxShares && b.full() || b.running < b.abreast && b.keys > 0)
}

func (b *batcher[R]) tick() {
	now := entries.Now()
	var late []R
	b.mu.Lock()
	if l := b.active; l != nil && l.since != 0 && now.Sub(l.since) >= patience {
		b.active = nil
	}
	for b.space != nil && len(b.queue) > 0 && now.Sub(b.queue[0].since) > b.cache.cfg.Postgres.QueueTimeout {
		late, b.stuck = append(late, b.queue[0].request), true
		b.dequeue(1)
	}
	b.ticking = false
	b.staff()
	b.mu.Unlock()
	b.shed(late, errQueueTimeout)
}

func (b *batcher[R]) work(l *lane) {
	for again := true; again; again = b.rest(l) {
		leave, err := func() {}, error(nil)
		if b.tenant != nil {
			b.gather()
			leave, err = b.cache.admit(b.cache.ctx, b.tenant)
		}
		switch batch := b.take(l); {
		case err != nil:
			b.shed(batch, err)
		case len(batch) == 0:
			leave()
		default:
			b.run(batch, func() {
				leave()
				b.mu.Lock()
				defer b.mu.Unlock()
				b.crowd.size = len(b.queue) + len(batch)
			})
		}
	}
}

// gather waits briefly for the clients of the last batch to come back.
func (b *batcher[R]) gather() {
	b.mu.Lock()
	complete := b.crowd.await(b.company())
	b.mu.Unlock()
	if complete == nil {
		return
	}
	select {
	case <-complete:
	case <-time.After(gatherFor):
		b.mu.Lock()
		b.crowd.giveUp()
		b.mu.Unlock()
	}
}

func (b *batcher[R]) take(l *lane) []R {
	limit := b.limit()
	share := limit
	if b.share != nil {
		share = min(limit, b.share())
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	batch, keys := make([]R, 0, min(len(b.queue), share)), 0
	for _, w := range b.queue {
		// Postgres's pace is not measured on fewer keys than leastShare, so a share cut below that would never grow.
		if more := keys + w.weight; more > limit && len(batch) > 0 || more > share && keys >= min(share, leastShare) {
			break
		}
		batch, keys = append(batch, w.request), keys+w.weight
	}
	b.dequeue(len(batch))
	l.since, b.stuck, b.running = entries.Now(), false, b.running+1
	b.staff()
	return batch
}

// dequeue removes the first n requests. Only a short rest is moved up, which keeps the queue's memory in use
// without making a long queue quadratic. The caller holds mu.
func (b *batcher[R]) dequeue(n int) {
	for _, w := range b.queue[:n] {
		b.keys -= w.weight
	}
	if len(b.queue) <= 16*n {
		b.queue = slices.Delete(b.queue, 0, n)
	} else {
		clear(b.queue[:n])
		b.queue = b.queue[n:]
	}
}

// rest ends a lane's batch, and reports whether the lane has another to run.
func (b *batcher[R]) rest(l *lane) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	l.since, b.running = 0, b.running-1
	if b.active == l && len(b.queue) == 0 {
		b.active = nil
	} else if b.active != nil && b.overtakes() {
		b.active = l
	}
	return b.active == l
}

func (b *batcher[R]) depth() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.queue)
}
