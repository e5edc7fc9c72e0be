package policy

import (
	"context"
	"fmt"
	"time"

	"levee/backend/entries"
	"levee/internal/metrics"
)

// Invalidate discards a key's copies on every proxy. A value in the write-behind queue is no copy, and stays.
func (c *Cache) Invalidate(_ context.Context, ref Ref) error {
	err := c.drop(ref.Space.binding.Load().ledger, []string{ref.Key}, 0)
	c.seeOwnWrites()
	return err
}

// InvalidateAll discards a keyspace's copies and its filter on every proxy.
func (c *Cache) InvalidateAll(_ context.Context, k *Keyspace) error {
	b := k.binding.Load()
	if b == nil {
		return k.unbound()
	}
	return b.ledger.reset()
}

// Status describes the Cache without asking a server.
func (c *Cache) Status() metrics.Status {
	s := metrics.Status{
		RedisUp: c.redis.Up(), PostgresUp: !c.breaker.open.Load(), BreakerOpen: c.breaker.open.Load(),
		RunningQueries: c.cfg.Postgres.MaxQueries - c.admission.vacant(),
	}
	s.NearEntries, s.NearBytes = c.near.size()
	for _, k := range c.Keyspaces() {
		s.Keyspaces = append(s.Keyspaces, k.status())
	}
	return s
}

func (k *Keyspace) status() metrics.KeyspaceStatus {
	queue, now := k.backlog.Load(), entries.Now()
	s := metrics.KeyspaceStatus{
		Pattern: k.cfg.Pattern, QueueDepth: k.loads.batches.depth() + k.writes.depth(),
		Behind: k.queues() || queue.dead > 0, Backlog: queue.queued, DeadLetters: queue.dead,
	}
	if !queue.oldest.IsZero() {
		s.BacklogAge = time.Since(queue.oldest)
	}
	b := k.binding.Load()
	if b == nil {
		return s
	}
	s.Bound, s.HasFeed, s.HasFilter, s.FeedLag = true, b.fed, k.filtered(b), now.Sub(b.ledger.born)
	if v := b.ledger.last.Load(); v != nil {
		s.FeedLag, s.FilterFill = now.Sub(v.beat), *k.fill.Load()
		s.FilterReady = s.HasFilter && v.filter != nil && v.tenure.Live() && k.cache.trusts(b, v, now)
	}
	return s
}

// Fact is one line of an explanation.
type Fact struct{ Name, Value string }

// Explain tells how a key is served and what is cached for it, without loading it.
func (c *Cache) Explain(_ context.Context, k *Keyspace, key []byte) ([]Fact, error) {
	b := k.binding.Load()
	if b == nil {
		return nil, k.unbound()
	}
	facts := []Fact{{"keyspace", k.cfg.Pattern}, {"kind", string(b.shape.Kind)}, {"write", string(k.cfg.Write)}, {"sql", b.shape.SQL}}
	key, invalid := b.codec.Canonical(key)
	if invalid != nil {
		return append(facts, Fact{"impossible", invalid.Error()}), nil //nolint:nilerr // That is the explanation.
	}
	var e entries.Entry
	var now int64
	err := c.redis.Fetch([]string{string(key)}, func(_ int, raw []byte, t *entries.Tenure) { e, now = t.Decode(raw), t.Clock() }).First()
	if err != nil {
		return nil, unchanged(err)
	}
	v, err := b.ledger.current()
	if err != nil {
		return nil, unchanged(err)
	}
	left := func(at int64) string {
		if at >= entries.Forever {
			return "never"
		} else if at <= now {
			return "none"
		}
		return (time.Duration(at-now) * time.Millisecond).String()
	}
	facts = append(facts, Fact{"key", string(key)}, Fact{"filter", k.verdict(b, v, key)}, Fact{"cached", k.whereabouts(b, v, key, &e, now)})
	if !e.Pending && e.Hard > now && e.Stamp == b.stamp(v) {
		facts = append(facts, Fact{"age", (time.Duration(max(now-e.Born, 0)) * time.Millisecond).String()},
			Fact{"refresh in", left(max(e.Soft, now+1))}, Fact{"expires in", left(e.Hard)})
	}
	facts = append(facts, Fact{"lease", left(e.LeasedUntil)}, Fact{"mark", left(e.MarkedUntil)})
	if b.fed {
		facts = append(facts, Fact{"feed lag", entries.Now().Sub(v.beat).String()})
	}
	return facts, nil
}

func (k *Keyspace) verdict(b *binding, v *view, key []byte) string {
	switch {
	case !k.filtered(b):
		return "off"
	case v.filter == nil:
		return "not built yet"
	case !k.cache.trusts(b, v, entries.Now()):
		return "ignored while the feed lags"
	}
	spot := v.filter.Locate(key)
	if k.cache.fetchPages(v.filter, []int{spot.Page})[spot.Page].of(v.filter).RulesOut(spot) {
		return "absent"
	}
	return "maybe"
}

func (k *Keyspace) whereabouts(b *binding, v *view, key []byte, e *entries.Entry, now int64) string {
	switch {
	case e.Pending:
		return "redis, waiting in the write-behind queue"
	case e.Hard <= now || e.Stamp != b.stamp(v):
		return "no"
	case !k.cache.trusts(b, v, entries.Now()):
		return "redis, but not served while the feed lags"
	}
	where, what := "redis", "no such row"
	if k.cache.near.get(string(key)) != nil {
		where = "near cache and redis"
	}
	if e.Exists {
		what = fmt.Sprintf("%d bytes", len(e.Value.Value))
	}
	return where + ": " + what
}
