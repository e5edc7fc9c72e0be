package entries

import (
	"errors"
	"sync/atomic"
	"time"

	"levee/backend/link"
)

// Instant is a reading of this process's monotonic clock, in milliseconds. It is never 0.
type Instant int64

var origin = time.Now().Add(-time.Second)

// Now returns the current Instant.
func Now() Instant { return Instant(time.Since(origin) / time.Millisecond) }

// At returns the Instant of a result of time.Now.
func At(t time.Time) Instant { return Instant(t.Sub(origin) / time.Millisecond) }

// Add returns the Instant d later.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d.Milliseconds()) }

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration {
	return time.Duration(i-earlier) * time.Millisecond
}

// Tenure is an unbroken stretch in which one server is primary and reports to this process every change
// of what it has read. What a tracked read returned may be used only while its Tenure is Live.
type Tenure struct {
	node    *node
	tracked *link.Conn // tracked reads, invalidations and barriers
	plain   *link.Conn // scripts and writes

	// incarnation is new after a restart or a promotion, either of which can bring deleted keys back.
	// It is mixed into every stamp that is written here, and out of every stamp that is read.
	incarnation uint64
	layout      uint64 // the topology's version

	ended  atomic.Bool
	proven atomic.Int64 // an Instant: every change before it has been reported
	// Redis's clock is at least Now()+behind and at most Now()+ahead.
	behind, ahead atomic.Int64
}

// Live reports whether the Tenure has not ended.
func (t *Tenure) Live() bool { return !t.ended.Load() }

// Proven returns an Instant before which every change has been reported to the Listener.
func (t *Tenure) Proven() Instant { return Instant(t.proven.Load()) }

// Clock returns a time, in Unix milliseconds, that the server's clock has already reached.
func (t *Tenure) Clock() int64 { return int64(Now()) + t.behind.Load() }

// Local returns an Instant no later than the moment when the server's clock shows at.
func (t *Tenure) Local(at int64) Instant { return Instant(at - t.ahead.Load()) }

func (t *Tenure) end() {
	if t.ended.CompareAndSwap(false, true) {
		t.node.probeSoon()
	}
}

var (
	roleCommand   = link.AppendCommand(nil, "ROLE")
	errNotPrimary = errors.New("the server is a replica")
)

// confirm takes the reply to a ROLE sent at the given Instant. A demoted primary keeps its connections,
// so a plain PING would prove nothing. One that has yet to hear of its demotion still says "master",
// so the layout must not have changed either.
func (t *Tenure) confirm(reply link.Reader, sent Instant) {
	if reply[0] == '*' && reply.Len() > 0 && string(reply.Bytes()) == "master" && t.layout == t.node.store.redis.Version() {
		t.proven.Store(int64(sent))
	} else {
		t.end()
	}
}

// Barrier waits for the invalidations that are under way. It can be sent again once it is done.
type Barrier struct {
	done   func()
	sent   Instant
	left   atomic.Int32
	probes []barrierProbe
}

// NewBarrier returns a Barrier that calls done, which must not block, each time it returns.
func NewBarrier(done func()) *Barrier { return &Barrier{done: done} }

// Send sends the Barrier to every primary. By the time it is done, each Tenure has either
// reported every change made before this call, or ended.
func (s *Store) Send(b *Barrier) {
	b.probes, b.sent = b.probes[:0], Now()
	for _, n := range *s.nodes.Load() {
		if t := n.live(); t != nil {
			b.probes = append(b.probes, barrierProbe{b, t})
		}
	}
	probes := b.probes
	if len(probes) == 0 {
		b.done()
		return
	}
	b.left.Store(int32(len(probes)))
	for i := range probes {
		probes[i].tenure.tracked.SendNow(roleCommand, 1, &probes[i])
	}
}

// Sync sends a Barrier and waits for it.
func (s *Store) Sync() {
	done := make(chan struct{})
	s.Send(NewBarrier(func() { close(done) }))
	<-done
}

type barrierProbe struct {
	barrier *Barrier
	tenure  *Tenure
}

func (p *barrierProbe) Reply(raw []byte) {
	p.tenure.confirm(raw, p.barrier.sent)
	p.finish()
}

func (p *barrierProbe) Fail(error) {
	p.tenure.end()
	p.finish()
}

func (p *barrierProbe) finish() {
	if b := p.barrier; b.left.Add(-1) == 0 {
		b.done()
	}
}
