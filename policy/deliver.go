package policy

import (
	"context"
	"errors"
	"slices"
	"time"

	"levee/backend"
	"levee/backend/entries"
)

var errLossy = backend.Errorf(backend.Refused, "the changes name a column that this proxy has not heard of")

// flush writes a window to Postgres, and takes it from the queue.
func (f *flusher) flush(ctx context.Context, w *window) error {
	result := &entries.Flush{Through: w.through(), Changes: len(w.changes), Values: make([]entries.Value, len(w.combined))}
	result.Token, f.midway = f.space.qualify(newToken()), false
	for i := range w.combined {
		result.Keys, result.Last = append(result.Keys, w.combined[i].Key), append(result.Last, w.combined[i].Token)
	}
	written, err := f.flushCombined(ctx, w, result)
	if err == nil && written < len(w.combined) {
		f.awaitOthers(ctx, result.Through)
		clear(result.Values) // what is written now may change those rows too
		result.Refused, err = f.sift(ctx, w, written)
	}
	if err != nil {
		return err
	}
	done, err := f.space.queue.Dequeue(f.duty, result)
	if err == nil && !done {
		err = errDutyLost
	}
	return err
}

// inTurns calls write until it has dealt with n places. Each time it offers those that fit half the
// statement timeout, going by the last turn, and write says how many of them it took on.
func (f *flusher) inTurns(ctx context.Context, n int, write func(from, most int) (rows int, err error)) (written int, err error) {
	for written < n {
		started := time.Now()
		rows, err := write(written, min(f.rows, n-written))
		switch busy := backend.Is(err, backend.Busy) && !errors.Is(err, errDutyLost); {
		case busy && rows > 1:
			f.rows = max(rows/8, 1)
		case busy && f.midway && sleep(ctx, probeEvery):
			f.complain(ctx, err) // and stays, since a successor would repeat what has been committed
		case err != nil:
			return written, err
		default:
			inTime := time.Duration(rows) * (f.space.cache.cfg.Postgres.StatementTimeout / 2) / max(time.Since(started), 1)
			written, f.rows = written+rows, max(min(int(inTime), 8*f.rows, entries.MaxQueueKeys), 1)
		}
	}
	return written, nil
}

// flushCombined writes one change per key, and notes in result what Postgres stored. It counts the
// keys that it has written, and stops early where Postgres refuses one.
func (f *flusher) flushCombined(ctx context.Context, w *window, result *entries.Flush) (written int, err error) {
	k := f.space
	at, err := k.queue.Clock()
	if err != nil || !w.lossless {
		return 0, err
	}
	written, err = f.inTurns(ctx, len(w.combined), func(from, rows int) (int, error) {
		k.queue.Vouch(backend.Write{Token: result.Token, Keys: result.Keys[from : from+rows]}, k.cache.markLength())
		b, err := f.commit(ctx, w.combined[from:from+rows], result.Token, manner{})
		if err != nil {
			return rows, err
		}
		t := b.targets[0]
		if from == 0 {
			result.Stamp = t.attempt.Stamp // the earliest, so that a generation that begins meanwhile discards all
		}
		// A later transaction's triggers may change these rows under the same token.
		if from+rows == len(w.combined) || !t.binding.shape.Triggers {
			for i, value := range b.stored(t, func(int) int64 { return at }) {
				result.Values[w.places[t.keys[i]]] = value
			}
		}
		return rows, nil
	})
	if isOwnFault(err) {
		err = nil
	}
	return written, err
}

// awaitOthers lets the other tables' queues catch up, since a refused row may refer to one that waits there.
func (f *flusher) awaitOthers(ctx context.Context, through entries.ID) {
	for _, other := range f.space.cache.Keyspaces() {
		if other.cfg.Pattern != f.space.cfg.Pattern && other.cfg.Table != "" && other.queues() {
			_ = other.awaitFlush(ctx, through.End(), dutyLength+time.Second) // it may be waiting for this one
		}
	}
}

// sift writes the changes of all but the first keys, in order, and returns why Postgres refuses some, by their
// places in the window. It combines as long a run of changes as Postgres will take, halving the run after a
// refusal and doubling it after a success. So a few refusals among many changes cost a few transactions each.
func (f *flusher) sift(ctx context.Context, w *window, first int) (refused map[int]string, err error) {
	k := f.space
	var places []int
	for i, change := range w.changes {
		if w.places[change.Key] >= first {
			places = append(places, i)
		}
	}
	var m manner
	write := func(places []int) error {
		run := newWindow()
		for _, place := range places {
			run.add(k.Shape(), w.changes[place])
		}
		if !run.lossless {
			return errLossy
		}
		_, err := f.commit(ctx, run.combined, f.space.qualify(newToken()), m)
		m.rebound = m.rebound || backend.Is(err, backend.Outdated)
		return err
	}
	refused, length := map[int]string{}, len(places)
	_, err = f.inTurns(ctx, len(places), func(from, most int) (int, error) {
		for length = min(length, most); ; length /= 2 {
			switch err := write(places[from : from+length]); {
			case !isOwnFault(err):
				taken := length
				length *= 2
				return taken, err
			case length == 1:
				refused[places[from]] = err.Error()
				return 1, nil
			}
		}
	})
	if err == nil && len(refused) > 0 {
		k.cache.log.Error("Postgres refused write-behind writes; see LEVEE DEADLETTERS", "keyspace", k.cfg.Pattern, "count", len(refused))
	}
	return refused, err
}

// commit writes changes of distinct keys in one transaction: all of them, or none.
func (f *flusher) commit(ctx context.Context, changes []*entries.Change, token backend.Token, m manner) (*batch, error) {
	c, txns := f.space.cache, make([]*Txn, len(changes))
	for i, change := range changes {
		txns[i] = f.space.replay(change)
	}
	refusal := func() error {
		if i := slices.IndexFunc(txns, func(t *Txn) bool { return t.Err != nil }); i >= 0 {
			return txns[i].Err
		}
		return nil
	}
	b := c.newBatch(txns, token)
	t := b.targets[0]
	v, until, err := c.addToFilters(t.binding.ledger, t.keys)
	if err != nil {
		return nil, err
	}
	t.attempt.Stamp = t.binding.stamp(v)
	err = c.admitted(ctx, f.space.writes.tenant, func() error {
		return b.transact(context.WithoutCancel(ctx), m, func() error {
			if !c.redis.Keep(f.duty, dutyLength) {
				return errDutyLost
			}
			return refusal()
		})
	})
	if err == nil {
		err = refusal() // where nothing was left to commit
	}
	f.midway = f.midway || err == nil
	if err == nil && entries.Now() > until {
		_, _, err = c.addToFilters(t.binding.ledger, t.keys)
	}
	return b, err
}
