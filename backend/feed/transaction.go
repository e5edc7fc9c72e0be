package feed

import (
	"slices"
	"time"

	"github.com/jackc/pglogrepl"

	"levee/backend"
)

// maxHeld bounds the bytes of keys held for one transaction, and for one shape.
// Beyond it the shape is reset, which is then cheaper too.
const maxHeld = 16 << 20

// heldSize estimates the memory that holding a key takes.
func heldSize(key string) int { return len(key) + 64 }

// transaction is the effect of one commit on the cache.
type transaction struct {
	id       xid
	position pglogrepl.LSN // of its commit
	token    backend.Token // 0 unless it is Levee's
	changes  []change
	held     int      // by changes
	resets   []*track // have no further changes added

	// routine is set for a write of Levee's that seems to have changed only its own keys, which
	// its marks cover. No reader is waiting for the feed to apply it.
	routine bool
	arrived time.Time // if routine
}

// change is one event's effect on one key.
type change struct {
	track *track
	key   string
}

func (t *transaction) reset(track *track) {
	if !slices.Contains(t.resets, track) {
		t.resets = append(t.resets, track)
	}
}

func (t *transaction) drop(track *track, key string) {
	t.changes = append(t.changes, change{track, key})
	if t.held += heldSize(key); t.held > maxHeld {
		t.spill()
	}
}

// spill trades the keys of the shape that has the most for its reset.
func (t *transaction) spill() {
	held := map[*track]int{}
	var largest *track
	for _, c := range t.changes {
		if held[c.track] += heldSize(c.key); held[c.track] > held[largest] {
			largest = c.track
		}
	}
	t.changes = slices.DeleteFunc(t.changes, func(c change) bool { return c.track == largest })
	t.held -= held[largest]
	t.reset(largest)
}

// end completes a transaction at its commit.
func (t *transaction) end() {
	if t.token == 0 || len(t.resets) > 0 {
		return
	}
	only := t.changes[0].track
	t.arrived = time.Now()
	t.routine = only.shape.Kind != backend.KindQuery && !only.shape.Triggers &&
		!slices.ContainsFunc(t.changes, func(c change) bool { return c.track != only })
}

func (t *transaction) write() backend.Write {
	keys := make([]string, len(t.changes))
	for i, c := range t.changes {
		keys[i] = c.key
	}
	return backend.Write{Token: t.token, Keys: keys}
}

func (t *transaction) owe() {
	for _, track := range t.resets {
		track.oweReset()
	}
	for _, c := range t.changes {
		c.track.oweDrop(c.key, t.token)
	}
}
