package feed

import (
	"context"
	"slices"
	"time"

	"levee/backend"
	"levee/internal/rawio"
)

const (
	// batchWindow is the least time between rounds under load. Commits that arrive
	// within it share one wake-up, one snapshot and one batch of drops.
	batchWindow = 4 * time.Millisecond
	// routineWindow is how long a routine transaction is left alone. By then its writer has settled it.
	routineWindow = 25 * time.Millisecond
	// While a transaction is not yet visible, the pause between snapshots doubles within these bounds.
	shortestPause = time.Millisecond
	longestPause  = 50 * time.Millisecond
	// sinkRetry is the pause after a call to the Sink failed.
	sinkRetry = 200 * time.Millisecond
)

// round reads what has arrived and passes on what is visible.
func (s *session) round(ctx context.Context) error {
	wait := longestPause
	if s.waiting() {
		wait, s.pause = s.pause, min(2*s.pause, longestPause)
	}
	before := len(s.decoder.committed)
	size, err := s.stream.read(&s.decoder, wait)
	if err != nil {
		return err
	}
	began := time.Now()
	if len(s.decoder.committed) > before {
		s.pause = shortestPause
	}
	if err := s.admit(ctx); err != nil {
		return err
	}
	s.pay(ctx)
	if size > 0 && size < readBuffer/4 {
		rawio.Rest(s.stream.conn.Conn(), batchWindow-time.Since(began))
	}
	return nil
}

// waiting reports whether anything is held up by a transaction that has not been seen to end.
// A routine one holds up only a heartbeat, until its window has passed.
func (s *session) waiting() bool {
	for _, t := range s.tracks {
		if len(t.writers) > 0 {
			return true
		}
	}
	return slices.ContainsFunc(s.decoder.committed, func(t transaction) bool {
		return !t.routine || s.decoder.beat != 0 || time.Since(t.arrived) > routineWindow
	})
}

// skipSettled forgets the routine transactions that have left nothing to do. They need no snapshot either.
func (s *session) skipSettled(ctx context.Context) {
	var writes []backend.Write
	for _, t := range s.decoder.committed {
		if t.routine {
			writes = append(writes, t.write())
		}
	}
	if len(writes) == 0 || !s.sinkFailed.IsZero() {
		return
	}
	settled := s.sink.Settled(ctx, writes)
	s.decoder.committed = slices.DeleteFunc(s.decoder.committed, func(t transaction) (skip bool) {
		if t.routine {
			skip, settled = settled[0], settled[1:]
		}
		return skip
	})
}

// admit turns the transactions that queries can see into debts. The stream runs ahead of queries,
// and a key dropped too early could be filled again with the old row.
//
// A heartbeat need not wait for the others: this snapshot is later than its time, so they were not visible then.
func (s *session) admit(ctx context.Context) error {
	if s.waiting() {
		s.skipSettled(ctx)
	}
	if s.waiting() {
		now, err := s.db.snapshot(ctx)
		if err != nil {
			return err
		}
		s.decoder.committed = slices.DeleteFunc(s.decoder.committed, func(t transaction) bool {
			visible := now.ended(t.id)
			if visible {
				t.owe()
			}
			return visible
		})
		for _, t := range s.tracks {
			t.observe(now)
		}
	}
	if s.decoder.beat != 0 {
		for _, t := range s.tracks {
			t.owedBeat = s.decoder.beat
		}
		s.decoder.beat = 0
	}
	return nil
}

// pay gives the Sink what it is owed. While it fails, debts add up and the stream is still read.
func (s *session) pay(ctx context.Context) {
	if time.Since(s.sinkFailed) < sinkRetry {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, sinkBudget)
	defer cancel()
	var failed time.Time
	for _, t := range s.tracks {
		if err := t.pay(ctx, s.sink); err != nil {
			if s.sinkFailed.IsZero() && failed.IsZero() {
				s.log.Warn("change feed cannot update the cache, and will retry", "keyspace", t.shape.Pattern, "error", err)
			}
			if failed = time.Now(); ctx.Err() != nil {
				break
			}
		}
	}
	s.sinkFailed = failed
}
