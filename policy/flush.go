package policy

import (
	"context"
	"errors"
	"time"

	"levee/backend"
	"levee/backend/entries"
	"levee/internal/config"
)

const (
	// Between flushes the writes to a key pile up, to be combined. The flusher rests twice as long
	// as it has worked, within these bounds, unless it is behind or somebody waits for it.
	flushEvery  = 10 * time.Millisecond
	longestRest = 250 * time.Millisecond
)

var errDutyLost = backend.Errorf(backend.Busy, "another proxy has taken over the write-behind queue")

// flusher moves one keyspace's queue to Postgres, for as long as it has the duty.
//
// It commits only while it holds the rows' locks and, after taking those, has seen that the duty is still its
// own. A successor's commit of the same rows therefore comes later. Changes leave the queue only after their
// commit, and each sets a row to a state, so a flush is safe to repeat.
type flusher struct {
	space   *Keyspace
	duty    entries.Duty
	rows    int  // the most in one transaction
	midway  bool // some of the current window has been committed
	resumed bool // the predecessor's last flush has been looked for

	complaint string // the last error; it outlasts the duty
}

// keepFlushed flushes the queue when no other proxy does. It runs in every mode, so that a queue is
// drained after write: behind has been switched off.
func (k *Keyspace) keepFlushed(ctx context.Context) {
	c, every := k.cache, time.Second
	if k.behind() {
		every = probeEvery
	}
	c.spawn(func() {
		for sleep(ctx, every) {
			k.measureBacklog()
		}
	})
	f := &flusher{}
	for ctx.Err() == nil {
		var err error
		if k.binding.Load() != nil && k.queues() && !c.breaker.open.Load() {
			c.onDuty(ctx, "flush:"+k.cfg.Pattern, func(ctx context.Context, duty entries.Duty) {
				*f = flusher{space: k, duty: duty, rows: 16, complaint: f.complaint}
				err = f.flushAll(ctx)
			})
		}
		if err == nil {
			f.complaint = ""
		} else {
			f.complain(ctx, err)
			sleep(ctx, 2*probeEvery) // long enough for every other proxy to try
		}
		select {
		case <-k.queued:
			k.rest(ctx, flushEvery)
		case <-time.After(every):
		case <-ctx.Done():
		}
	}
}

// complain logs why the queue stands still, unless that is old news or an outage.
func (f *flusher) complain(ctx context.Context, err error) {
	if err.Error() != f.complaint && !backend.Is(err, backend.Down) && !errors.Is(err, errDutyLost) && ctx.Err() == nil {
		f.space.cache.log.Warn("cannot flush the write-behind queue", "keyspace", f.space.cfg.Pattern, "error", err)
	}
	f.complaint = err.Error()
}

// flushAll returns when the queue has been empty for a while, or cannot be flushed.
func (f *flusher) flushAll(ctx context.Context) error {
	k := f.space
	if !k.behind() {
		twin, err := k.writable(ctx)
		if err != nil {
			return err
		}
		f.space = twin
		defer k.measureBacklog()
	}
	for idle := 0; idle < 3 && ctx.Err() == nil; idle++ {
		started := time.Now()
		w, err := f.next()
		if err == nil && len(w.changes) > 0 {
			idle, err = 0, f.flush(ctx, w)
		}
		if err != nil {
			return err
		}
		if !w.full() && len(w.changes) < k.cfg.MaxBacklog/2 {
			k.rest(ctx, min(max(2*time.Since(started), flushEvery), longestRest))
		}
	}
	return nil
}

// rest lets writes pile up, unless somebody waits for them.
func (k *Keyspace) rest(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-k.awaited:
	case <-ctx.Done():
	}
}

// next returns the changes of the next flush.
func (f *flusher) next() (*window, error) {
	k := f.space
	if !f.resumed {
		f.resumed = true
		begun, err := k.queue.Begun()
		if err != nil {
			return nil, err
		}
		if begun != "" {
			if w, err := f.readWindow(begun); err != nil || len(w.changes) > 0 {
				return w, err
			}
		}
	}
	w, err := f.readWindow("")
	if err == nil && len(w.changes) > 0 {
		err = k.queue.Begin(w.through())
	}
	return w, err
}

// writable returns a twin of a keyspace whose settings no longer let it write.
func (k *Keyspace) writable(ctx context.Context) (*Keyspace, error) {
	cfg := *k.cfg
	cfg.Write, cfg.Delete = config.WriteThrough, cfg.Delete || cfg.Store != ""
	twin, err := k.cache.newKeyspace(&cfg)
	if err != nil {
		return nil, err
	}
	return twin, k.cache.admitted(ctx, &k.cache.chores, func() error { return twin.bind(ctx) })
}
