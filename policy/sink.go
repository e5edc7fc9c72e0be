package policy

import (
	"context"

	"levee/backend"
	"levee/backend/entries"
)

// sink applies the change feed. It also gets the shapes of other proxies, which this one need not serve.
type sink struct{ cache *Cache }

// Sink returns the Cache as the change feed sees it.
func (c *Cache) Sink() backend.Sink { return sink{c} }

func (s sink) Clock(context.Context) (int64, error) {
	t, err := s.cache.redis.Owner(s.cache.redis.Name(ledgerLabel))
	if err != nil {
		return 0, err
	}
	return t.Clock(), nil
}

func (s sink) Drop(_ context.Context, shape *backend.Shape, keys []string, own backend.Token) error {
	return s.cache.drop(s.cache.ledger(shape), keys, own)
}

func (s sink) Settled(_ context.Context, writes []backend.Write) []bool {
	return s.cache.redis.Settled(writes)
}

// drop announces that rows have changed or appeared.
func (c *Cache) drop(l *ledger, keys []string, own backend.Token) error {
	if _, _, err := c.addToFilters(l, keys); err != nil {
		return err
	}
	dropped, err := c.redis.Drop(keys, own)
	if err != nil || own.Plain() && l.kind == backend.KindStore {
		return err // such a write to a store names its keys, and has seen to their witnesses
	}
	return c.redis.Dismiss(dropped)
}

func (s sink) Reset(_ context.Context, shape *backend.Shape) error {
	return s.cache.ledger(shape).reset()
}

func (s sink) Beat(_ context.Context, shape *backend.Shape, at int64) error {
	return s.cache.ledger(shape).update(func(s *state, t *entries.Tenure) error {
		// A time from the clock of an earlier primary may lie in this one's future.
		s.Beat, s.Followed = max(s.Beat, min(at, t.Clock())), true
		return nil
	})
}
