package policy

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"levee/backend"
	"levee/backend/entries"
)

const (
	// rebaseAfter is how long pending rows may each be built on the one before. Under steady writes a row
	// would otherwise never leave the queue, and so never show what SQL, a default or a trigger has set.
	rebaseAfter = time.Second
	// rebaseWait bounds how long a write waits for that.
	rebaseWait = 100 * time.Millisecond
)

var (
	errBacklog = backend.Errorf(backend.Busy, "the write-behind queue is full (max_backlog)")
	errRebase  = errors.New("a row has been pending for long")
)

// enqueue is a batcher's run for write: behind. The batch is evaluated against the keys' entries,
// and queued only if none of those has changed since.
func (k *Keyspace) enqueue(jobs []*job, _ func()) {
	c, txns := k.cache, txnsOf(jobs)
	for tries, rebound, rebased := 1, false, false; ; tries++ {
		k.screen(jobs)
		q := &queuer{batch: c.newBatch(txns, newToken()), jobs: jobs, mayRebase: !rebased && k.keepsUp()}
		q.mayRebind = !rebound && !c.breaker.open.Load()
		outcome, err := q.enqueue()
		switch late := time.Since(jobs[0].client.started) > c.cfg.Postgres.QueueTimeout; {
		case backend.Is(err, backend.Outdated) && !rebound:
			rebound = true
			_ = c.admitted(c.ctx, k.writes.tenant, func() error { return k.rebind(c.ctx) }) // else the old Shape decides
			continue
		case errors.Is(err, errRebase):
			rebased = true
			ctx, cancel := context.WithTimeout(c.ctx, rebaseWait)
			_ = k.sync(ctx) // else a later write tries again
			cancel()
			continue
		case err != nil, outcome == entries.Queued:
		case outcome == entries.Full && (late || c.breaker.open.Load()):
			err = errBacklog
		case outcome == entries.Full:
			k.hurryFlush()
			time.Sleep(patience / 4)
			continue
		case late && tries > maxTries:
			err = errContended
		default:
			time.Sleep(rand.N(time.Duration(min(tries, maxTries)) * 200 * time.Microsecond))
			continue
		}
		signal(k.queued)
		k.conclude(jobs, err)
		return
	}
}

// conclude ends the jobs of a batch, or passes them on if some of their transactions have been put off.
func (k *Keyspace) conclude(jobs []*job, err error) {
	var finished, diverted []*job
	for _, j := range jobs {
		rest := j.putOff()
		if err == nil && len(rest) > 0 {
			diverted = append(diverted, j)
			continue
		}
		for _, txn := range rest {
			txn.Err = nil
		}
		failAll(j.txns, err)
		finished = append(finished, j)
	}
	k.detours.add(diverted...)
	k.cache.finishAll(finished)
}

// screen forgets what an earlier try made of the jobs, and refuses them if the dead letters are at their bound.
// Levee's own writes pass, so that the letters can be retried.
func (k *Keyspace) screen(jobs []*job) {
	refusal := k.roomForLetters()
	for _, j := range jobs {
		for _, txn := range j.txns {
			if txn.Err = refusal; j.client.exempt {
				txn.Err = nil
			}
		}
	}
}
