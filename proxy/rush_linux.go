package proxy

import (
	"math/bits"
	"time"
)

const (
	// It is a rush while at least rushClients send rushEvents requests in every rushWindow.
	rushWindow  = 2 * time.Millisecond
	rushEvents  = 72
	rushClients = 24
	// In a rush, a round of fewer than rushRound requests waits for more.
	rushRound = 8
)

// rush tells the event loop when to pause before a round. A loop that keeps up with many clients would
// otherwise serve them one or two at a time, with a trip to Redis and a wake-up for each.
type rush struct {
	on     bool
	since  time.Time // the start of the window
	events int
	fds    uint64 // a bit for each that was ready, modulo 64
}

func (r *rush) saw(fd int32) { r.events, r.fds = r.events+1, r.fds|1<<(fd%64) }

// waits reports whether a round of that many requests should wait for more.
func (r *rush) waits(now time.Time, requests int) bool {
	if passed := now.Sub(r.since); passed >= rushWindow {
		quick := time.Duration(r.events)*rushWindow/rushEvents >= passed
		*r = rush{on: quick && bits.OnesCount64(r.fds) >= rushClients, since: now}
	}
	return r.on && requests < rushRound
}
