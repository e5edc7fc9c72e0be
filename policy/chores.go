package policy

import (
	"context"
	"sync"
	"time"

	"levee/backend"
	"levee/backend/entries"
)

const (
	// dutyLength is how soon a dead proxy's duty passes to another.
	dutyLength = 2 * time.Second
	// catalogEvery is how often a keyspace with no feed looks for DDL, if it has been in use.
	catalogEvery = 10 * time.Second
	reapEvery    = time.Second
	reapBatch    = 500
)

func (k *Keyspace) startChores(ctx context.Context) {
	k.measureBacklog()
	chores := []func(context.Context){k.keepBound, k.keepStateHot, k.keepFilter, k.keepFlushed}
	if k.cfg.Store != "" {
		chores = append(chores, k.keepReaped)
	}
	if k.cfg.SecondDelete > 0 {
		chores = append(chores, k.keepDropping)
	}
	if k.cache.cfg.Cache.VerifySample > 0 {
		chores = append(chores, k.keepSampling)
	}
	for _, chore := range chores {
		k.cache.spawn(func() { chore(ctx) })
	}
}

func (c *Cache) dutyName(label string) string { return c.redis.Name("duty:" + label) }

// onDuty runs work if no other proxy has the duty. Its context ends if the duty is lost.
func (c *Cache) onDuty(ctx context.Context, label string, work func(context.Context, entries.Duty)) {
	duty := entries.Duty{Name: c.dutyName(label), Holder: newToken()}
	if !c.redis.Take(duty, dutyLength) {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	var keeping sync.WaitGroup
	keeping.Go(func() {
		defer cancel()
		for sleep(ctx, dutyLength/4) && c.redis.Keep(duty, dutyLength) {
		}
	})
	work(ctx, duty)
	cancel()
	keeping.Wait()
	c.redis.Keep(duty, 0)
}

// keepBound follows the keyspace's state, and reads the catalog again whenever DDL may have happened.
// The feed starts a generation for DDL; so does a Redis that has lost the namespace's binding.
func (k *Keyspace) keepBound(ctx context.Context) {
	c := k.cache
	var generation uint64 // under which the catalog was last read
	var complaint string
	read := time.Now()
	for wait := time.Duration(0); sleep(ctx, wait); wait = probeEvery / 2 {
		b, seen := k.binding.Load(), generation
		if b == nil && k.recall() {
			c.reroute()
		} else if b != nil {
			if v, err := b.ledger.current(); err == nil {
				seen = v.Generation
			}
		}
		used := k.used.Load() && time.Since(read) > catalogEvery
		if b != nil && b.source != nil && seen == generation && (b.fed || !used) {
			continue
		}
		err := c.admitted(ctx, &c.chores, func() error { return k.rebind(ctx) })
		if refused := c.claimNamespace(); refused != nil {
			c.fail(refused)
		}
		switch {
		case err == nil:
			generation, read, complaint = seen, time.Now(), ""
			k.used.Store(false)
		case isOwnFault(err) && ctx.Err() == nil:
			if err.Error() != complaint {
				c.log.Error("the keyspace does not fit the database", "keyspace", k.cfg.Pattern, "error", err)
			}
			complaint = err.Error()
			sleep(ctx, time.Second)
		}
	}
}

// keepStateHot reads the keyspace's state although it has not changed. A Redis that evicts would
// otherwise find it the idlest key, and with it would go every copy in the keyspace.
func (k *Keyspace) keepStateHot(ctx context.Context) {
	for sleep(ctx, time.Second) {
		if b := k.binding.Load(); b != nil {
			_, _ = b.ledger.read() // a failure shows in the requests that need the state
		}
	}
}

func (c *Cache) fail(err error) {
	select {
	case c.fatal <- err:
	default:
	}
}

// keepReaped deletes a store's expired rows, if this proxy is the one that does.
func (k *Keyspace) keepReaped(ctx context.Context) {
	for sleep(ctx, reapEvery) {
		k.cache.onDuty(ctx, "reap:"+k.cfg.Store, func(ctx context.Context, _ entries.Duty) {
			for wait := time.Duration(0); sleep(ctx, wait); {
				reaped := 0
				err := k.useStore(ctx, &k.cache.chores, func(s backend.Store) (err error) {
					reaped, err = s.Reap(ctx, reapBatch)
					return err
				})
				if err != nil {
					return // the rows count as absent all the same, and another proxy may do better
				}
				if wait = reapEvery; reaped == reapBatch {
					wait = patience
				}
			}
		})
	}
}

func (k *Keyspace) schedule() string { return k.cache.redis.Name("later:" + k.cfg.Pattern) }

// keepDropping carries out the second deletes that are due, whichever proxy has scheduled them.
func (k *Keyspace) keepDropping(ctx context.Context) {
	for sleep(ctx, min(max(k.cfg.SecondDelete/5, patience), probeEvery)) {
		if b := k.binding.Load(); b != nil {
			// What fails stays in the schedule.
			_ = k.cache.redis.DropDue(k.schedule(), func(keys []string) error { return k.cache.drop(b.ledger, keys, 0) })
		}
	}
}
