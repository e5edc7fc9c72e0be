package policy

import (
	"context"
	"slices"
	"time"

	"levee/backend"
	"levee/backend/entries"
	"levee/internal/config"
)

// flushPoll is the least time between two looks at a queue that is awaited.
const flushPoll = 2 * time.Millisecond

// backlog is the state of a write-behind queue.
type backlog struct {
	queued, dead int64
	oldest       time.Time
	server       *entries.Tenure // that unfit speaks of; nil if none has been asked
	unfit        error           // that server could lose the queue
}

// QueueTarget says where a keyspace's queued writes go. They mean nothing to a keyspace with another target.
func QueueTarget(k *config.Keyspace) string {
	switch {
	case k.Store != "":
		return "store " + k.Store
	case k.Value != "":
		return "column " + k.Value + " of table " + k.Table
	case k.Table != "":
		return "table " + k.Table
	}
	return ""
}

// measureBacklog leaves the last measurement in place if Redis does not answer.
func (k *Keyspace) measureBacklog() { _, _ = k.readBacklog() }

func (k *Keyspace) readBacklog() (now *backlog, err error) {
	now = &backlog{}
	if now.server, err = k.queue.Server(); err != nil {
		return nil, err
	}
	if now.queued, err = k.queue.Len(); err != nil {
		return nil, err
	}
	if now.dead, err = k.queue.DeadLen(); err != nil {
		return nil, err
	}
	if now.queued > 0 {
		if head, _ := k.queue.Oldest(); head != "" {
			now.oldest = time.Now().Add(-time.Duration(now.server.Clock()-head.Time()) * time.Millisecond)
		}
	}
	if k.behind() {
		settings, err := k.cache.redis.Settings()
		if err != nil {
			return nil, err
		}
		if why, fix := entries.Unfit(settings); why != "" {
			now.unfit = backend.Errorf(backend.Refused, "write: behind is suspended, since %s: %s", why, fix)
		}
	}
	k.backlog.Store(now)
	return now, nil
}

// fitToQueue fails if Redis could lose a queued write. A new primary is asked before it gets the first.
func (k *Keyspace) fitToQueue() (err error) {
	known := k.backlog.Load()
	if known.server == nil || !known.server.Live() {
		if known, err = k.readBacklog(); err != nil {
			return err
		}
	}
	return known.unfit
}

// queues reports whether Postgres may be behind Redis.
func (k *Keyspace) queues() bool { return k.behind() || k.draining() }

// draining reports whether the keyspace has queued writes although write: behind is off.
func (k *Keyspace) draining() bool { return !k.behind() && k.backlog.Load().queued > 0 }

// keepsUp reports whether a write that is queued now can be expected in Postgres soon.
func (k *Keyspace) keepsUp() bool {
	oldest := k.backlog.Load().oldest
	return !k.cache.breaker.open.Load() && (oldest.IsZero() || time.Since(oldest) < rebaseAfter)
}

func (c *Cache) warnOfOrphanedQueues() {
	patterns, _ := c.redis.Queues()
	for pattern := range patterns {
		mapped := slices.ContainsFunc(c.Keyspaces(), func(k *Keyspace) bool { return k.cfg.Pattern == pattern })
		if queued, _ := c.redis.Queue(pattern).Len(); queued > 0 && !mapped {
			c.log.Warn("writes are queued for a keyspace that this proxy lacks; they wait for one that has it",
				"keyspace", pattern, "count", queued)
		}
	}
}

// Sync returns when every write that was queued before the call has left the queue:
// for Postgres, or for the dead letters.
func (c *Cache) Sync(ctx context.Context) error {
	for _, k := range c.Keyspaces() {
		if err := k.sync(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (k *Keyspace) sync(ctx context.Context) error {
	tail, err := k.queue.Newest()
	if tail != "" {
		// A queue that does not move for this long has outlasted a hand-over and a slow commit.
		err = k.awaitFlush(ctx, tail, 2*dutyLength+k.cache.markLength())
	}
	return unchanged(err)
}

// hurryFlush has this proxy flush at once, unless another has the duty.
func (k *Keyspace) hurryFlush() {
	signal(k.queued)
	signal(k.awaited)
}

// awaitFlush waits until the changes up to last have left the queue, unless that stands still for stall.
func (k *Keyspace) awaitFlush(ctx context.Context, last entries.ID, stall time.Duration) error {
	var at entries.ID
	for began, moved := time.Now(), time.Now(); ; {
		k.hurryFlush()
		head, err := k.queue.Oldest()
		if head == "" || head.After(last) {
			return err
		}
		if head != at {
			at, moved = head, time.Now()
		}
		if err := k.cache.breaker.check(); err != nil {
			return err
		}
		if time.Since(moved) > stall || !sleep(ctx, max(flushPoll, time.Since(began)/16)) {
			return backend.Errorf(backend.Busy, "the write-behind queue of %q is not moving, or too slowly", k.cfg.Pattern)
		}
	}
}
