package policy

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"levee/backend"
	"levee/backend/entries"
	"levee/internal/config"
)

// Configure makes cfg's keyspaces the Cache's, or fails and changes nothing. Those whose settings stay
// the same keep their state. While Postgres is down, the rest are bound later.
func (c *Cache) Configure(ctx context.Context, cfg *config.Config) error {
	old := c.routes.Load()
	all := make([]*Keyspace, len(cfg.Keyspaces))
	for i := range cfg.Keyspaces {
		settings := &cfg.Keyspaces[i]
		if same := slices.IndexFunc(old.all, func(k *Keyspace) bool { return reflect.DeepEqual(k.cfg, settings) }); same >= 0 {
			all[i] = old.all[same]
			continue
		}
		k, err := c.newKeyspace(settings)
		if err == nil && !settings.Passthrough {
			err = k.firstBind(ctx)
		}
		if err != nil {
			return fmt.Errorf("keyspace %q: %w", settings.Pattern, err)
		}
		all[i] = k
	}
	if err := c.claimNamespace(); err != nil {
		return err
	}

	c.configuring.Lock()
	defer c.configuring.Unlock()
	next := newRoutes(all)
	c.routes.Store(next)
	c.clientRate.Store(&cfg.Clients.Rate)
	for _, k := range old.backed {
		if !slices.Contains(all, k) && k.retire != nil {
			k.retire()
		}
		if !slices.ContainsFunc(next.backed, func(n *Keyspace) bool { return n.cfg.Pattern == k.cfg.Pattern }) {
			c.metrics.Remove(k.cfg.Pattern)
		}
	}
	signal(c.shapes)
	return nil
}

// reroute follows a change in the types of some keyspace's keys.
func (c *Cache) reroute() {
	c.configuring.Lock()
	defer c.configuring.Unlock()
	c.routes.Store(newRoutes(c.routes.Load().all))
	signal(c.shapes)
}

// Start begins the chores of the keyspaces that Configure has added: building filters, flushing queues,
// reaping expired rows. A command that only visits the cache does not call it.
func (c *Cache) Start() {
	c.configuring.Lock()
	defer c.configuring.Unlock()
	for _, k := range c.Keyspaces() {
		if k.retire == nil {
			var ctx context.Context
			ctx, k.retire = context.WithCancel(c.ctx)
			k.startChores(ctx)
		}
	}
	c.warnOfOrphanedQueues()
}

// Shapes returns the shapes that need the change feed.
func (c *Cache) Shapes() []*backend.Shape {
	var shapes []*backend.Shape
	for _, k := range c.Keyspaces() {
		if b := k.binding.Load(); b != nil && b.fed {
			shapes = append(shapes, b.shape)
		}
	}
	return shapes
}

// ShapesChanged signals that Shapes may have a new result.
func (c *Cache) ShapesChanged() <-chan struct{} { return c.shapes }

// Settle waits until ctx ends or every keyspace is in its steady state: its feed has been heard from since
// this call, and any queue from before write: behind was switched off is drained. It does not wait for a server that is down.
func (c *Cache) Settle(ctx context.Context) {
	since := entries.Now()
	unsettled := func(k *Keyspace) bool {
		b := k.binding.Load()
		if b == nil || c.breaker.open.Load() {
			return false
		}
		v, err := b.ledger.current()
		if err != nil {
			return false
		}
		return b.fed && (!v.Followed || v.beat < since) || k.draining()
	}
	for slices.ContainsFunc(c.Keyspaces(), unsettled) && sleep(ctx, 10*time.Millisecond) {
	}
}
