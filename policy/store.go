package policy

import (
	"context"
	"slices"

	"levee/backend"
)

func (k *Keyspace) useStore(ctx context.Context, t *tenant, work func(backend.Store) error) error {
	return k.use(ctx, t, func(source backend.Source) error {
		store, ok := source.(backend.Store)
		if !ok {
			return backend.Errorf(backend.Refused, "the keyspace %q is not a store", k.cfg.Pattern)
		}
		return work(store)
	})
}

// readStore is useStore for a client, whose earlier writes must show.
func (k *Keyspace) readStore(ctx context.Context, work func(backend.Store) error) error {
	if k.behind() {
		if err := k.sync(ctx); err != nil {
			return err
		}
	}
	return k.useStore(ctx, k.loads.batches.tenant, work)
}

// List pages through a store's keys, as backend.Store does. It leaves out those that another pattern wins.
func (c *Cache) List(ctx context.Context, k *Keyspace, after []byte, limit int) (keys [][]byte, next []byte, err error) {
	err = k.readStore(ctx, func(s backend.Store) error {
		keys, next, err = s.List(ctx, after, limit)
		return err
	})
	return slices.DeleteFunc(keys, func(key []byte) bool { return c.Route(key) != k }), next, err
}

// Size counts a store's keys.
func (c *Cache) Size(ctx context.Context, k *Keyspace) (size int64, err error) {
	shared := slices.ContainsFunc(c.Keyspaces(), func(other *Keyspace) bool { return other != k && other.cfg.Store == k.cfg.Store })
	for after := []byte(nil); shared; {
		var keys [][]byte
		keys, after, err = c.List(ctx, k, after, 8*maxBatch)
		if size += int64(len(keys)); after == nil {
			return size, err
		}
	}
	err = k.readStore(ctx, func(s backend.Store) error {
		size, err = s.Size(ctx)
		return err
	})
	return size, err
}

// Flush deletes a store's keys, a batch at a time and like any other write.
func (c *Cache) Flush(ctx context.Context, k *Keyspace) error {
	deleted := false
	for after, more := []byte(nil), true; more; more = after != nil {
		keys, next, err := c.List(ctx, k, after, k.notices.limit())
		if err == nil && len(keys) > 0 {
			err = c.writeOne(k.deletion(keys))
		}
		if err != nil && deleted {
			return backend.Errorf(backend.Uncertain, "only some keys were deleted: %w", err)
		} else if err != nil {
			return err
		}
		after, deleted = next, deleted || len(keys) > 0
	}
	return nil
}

func (k *Keyspace) deletion(keys [][]byte) *Txn {
	step := Step{Keys: make([]Ref, len(keys)), Run: func(cells []*Cell) {
		for _, cell := range cells {
			cell.Delete()
		}
	}}
	for i, key := range keys {
		step.Keys[i] = Ref{k, string(key)}
	}
	return &Txn{Steps: []Step{step}}
}

// writeOne is Write for a caller that blocks.
func (c *Cache) writeOne(txn *Txn) error {
	finished := make(done)
	c.Write(&Client{Waiter: finished, exempt: true}, []*Txn{txn})
	<-finished
	return txn.Err
}
