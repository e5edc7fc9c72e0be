package policy

import (
	"encoding/json"
	"sync"
	"sync/atomic"

	"levee/backend"
	"levee/backend/entries"
)

// state is what all proxies share about a keyspace. It is one record in Redis, changed by compare-and-set.
//
// Any proxy may start a generation. Nothing is cached under it yet, so its heartbeat starts out true.
type state struct {
	Generation uint64 // random, so that losing the record is safe
	Beat       int64  // every change committed before this time, on Redis's clock, has been applied
	Followed   bool   // the feed has vouched for this generation

	Filter    filterPlan // in use
	Building  filterPlan // announced, so that writers set bits in it too
	NotBefore int64      // when the table may be scanned again
}

// view is a state as this proxy has read it. It is immutable.
type view struct {
	state
	record           entries.Record
	tenure           *entries.Tenure
	beat             entries.Instant
	filter, building *filter // nil if there is none
}

// ledger follows one state. All ledgers lie in one slot, so that heartbeats come from one clock.
type ledger struct {
	cache *Cache
	id    string
	kind  backend.Kind
	name  string
	born  entries.Instant

	view atomic.Pointer[view] // nil from an invalidation to the next read; both happen in wire order
	last atomic.Pointer[view] // the newest that was ever read

	reading sync.Mutex
}

// ledgers holds the ledger of every shape that this proxy has served or fed.
type ledgers struct {
	mu     sync.Mutex
	byName map[string]*ledger
}

const ledgerLabel = "{state}:"

func (c *Cache) ledger(shape *backend.Shape) *ledger {
	name := c.redis.Name(ledgerLabel + shape.ID)
	c.ledgers.mu.Lock()
	defer c.ledgers.mu.Unlock()
	if c.ledgers.byName[name] == nil {
		if c.ledgers.byName == nil {
			c.ledgers.byName = map[string]*ledger{}
		}
		c.ledgers.byName[name] = &ledger{cache: c, id: shape.ID, kind: shape.Kind, name: name, born: entries.Now()}
	}
	return c.ledgers.byName[name]
}

func (ls *ledgers) invalidate(name []byte) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.byName[string(name)]; l != nil {
		l.view.Store(nil)
	}
}

// cached returns the view if no change of it has been reported. That is as fresh as the last barrier.
func (l *ledger) cached() *view {
	if v := l.view.Load(); v != nil && v.tenure.Live() {
		return v
	}
	return nil
}

// current is cached, reading the state, or starting a generation, if need be.
func (l *ledger) current() (*view, error) {
	if v := l.cached(); v != nil {
		return v, nil
	}
	l.reading.Lock()
	defer l.reading.Unlock()
	if v := l.cached(); v != nil {
		return v, nil
	}
	for range maxTries {
		v, err := l.read()
		if err != nil || v.Generation != 0 {
			return v, err
		}
		if _, err := l.swap(v, newGeneration(v.tenure)); err != nil {
			return nil, err
		}
	}
	return nil, errContended
}

func newGeneration(t *entries.Tenure) state {
	return state{Generation: uint64(newToken()), Beat: t.Clock()}
}

// read gives a view without a Generation where the record is missing or from another incarnation.
func (l *ledger) read() (v *view, err error) {
	err = l.cache.redis.FetchRecords([]string{l.name}, func(_ int, r entries.Record, t *entries.Tenure) {
		v = &view{record: r, tenure: t}
		if r.Stamp != 0 || json.Unmarshal(r.Body, &v.state) != nil {
			v.state = state{}
			return
		}
		v.beat, v.filter, v.building = t.Local(v.Beat), l.filter(v.Filter), l.filter(v.Building)
		l.view.Store(v)
		l.last.Store(v)
	}).First()
	return v, err
}

func (l *ledger) swap(old *view, next state) (bool, error) {
	body, err := json.Marshal(next)
	if err != nil {
		return false, err
	}
	swapped, err := l.cache.redis.SwapRecords([]string{l.name}, []entries.Record{old.record}, []entries.Record{{Body: body}})
	l.view.CompareAndSwap(old, nil)
	return swapped[0], err
}

// update applies change to the state, again if another proxy got in between. An error from change stops it.
func (l *ledger) update(change func(s *state, t *entries.Tenure) error) error {
	for range maxTries {
		v, err := l.current()
		if err != nil {
			return err
		}
		next := v.state
		if err := change(&next, v.tenure); err != nil {
			return err
		}
		if swapped, err := l.swap(v, next); swapped || err != nil {
			return err
		}
	}
	return errContended
}

// reset discards every copy in the keyspace, and its filter.
func (l *ledger) reset() error {
	return l.update(func(s *state, t *entries.Tenure) error {
		*s = newGeneration(t)
		return nil
	})
}

// maxTries bounds the runs of work that keeps losing a race.
const maxTries = 16

var errContended = backend.Errorf(backend.Busy, "other writers kept getting in between")

// trusts reports whether copies may be served under a view: its feed is keeping up, or there is nothing better.
func (c *Cache) trusts(b *binding, v *view, now entries.Instant) bool {
	return !b.fed || !b.unfit.Load() && now.Sub(v.beat) <= c.cfg.MaxFeedLag || c.breaker.open.Load()
}
