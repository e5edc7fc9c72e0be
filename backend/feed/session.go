package feed

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/internal/config"
	"levee/internal/rawio"
)

const (
	// batchWindow is the least time between rounds under load. Commits that arrive
	// within it share one wake-up, one snapshot and one batch of drops.
	batchWindow = 8 * time.Millisecond
	// While a transaction is not yet visible, the pause between snapshots doubles within these bounds.
	shortestPause = time.Millisecond
	longestPause  = 50 * time.Millisecond
	// sinkRetry is the pause after a call to the Sink failed.
	sinkRetry = 200 * time.Millisecond
)

// session follows one unbroken stream. One goroutine owns all of it but streaming.
type session struct {
	cfg      *config.Config
	sink     backend.Sink
	log      *slog.Logger
	election *election
	mandate  *atomic.Pointer[mandate]

	streaming atomic.Bool // set once there is something to hand over

	db      *database
	stream  *stream
	version int
	origin  string
	durable bool
	refused map[string]time.Time // when each amendment of the publication last failed

	decoder decoder
	shapes  []*backend.Shape  // as last reconciled
	tracks  map[string]*track // by Shape.ID
	pause   time.Duration     // before the next snapshot, if one is needed

	sinkFailed time.Time // zero once all that was owed is paid
	lastTick   time.Time
	deposed    time.Time // zero while leading
	horizon    horizon
}

func newSession(f *Feed) *session {
	return &session{
		cfg: f.cfg, sink: f.sink, log: f.log, election: f.election, mandate: &f.mandate,
		refused: map[string]time.Time{},
		decoder: decoder{beatPrefix: "levee.beat." + rand.Text(), columns: map[uint32][]string{}},
		pause:   shortestPause,
	}
}

// run returns nil once the session is no longer needed.
func (s *session) run(ctx context.Context) (err error) {
	if s.db, err = openDatabase(ctx, s.cfg); err != nil {
		return err
	}
	defer s.db.close(ctx)
	server, err := s.db.readServer(ctx)
	if err != nil {
		return err
	}
	if problems := server.problems(); len(problems) > 0 {
		return problems
	}
	s.version = server.Version
	if s.stream, err = openStream(ctx, s.cfg, server.Run); err != nil {
		return err
	}
	defer s.stream.close(ctx)
	if err := s.start(ctx); err != nil {
		return err
	}
	s.streaming.Store(true)
	for ctx.Err() == nil {
		if m := s.mandate.Load(); s.tickDue(m) {
			if done, err := s.tick(ctx, m); done || err != nil {
				return err
			}
		}
		if err := s.round(ctx); err != nil {
			if errors.Is(err, errUnstreamable) {
				// With no checkpoint to resume from, the next session takes a new slot and so gets past it.
				_, failed := s.election.save(ctx, &checkpoint{})
				return errors.Join(err, failed)
			}
			return err
		}
	}
	return nil
}

func (s *session) start(ctx context.Context) error {
	m := s.mandate.Load()
	c, err := s.survey(ctx, m)
	if err != nil {
		return err
	}
	s.origin = c.origin(s.stream)
	slot, err := s.acquireSlot(ctx, c)
	if err != nil {
		return err
	}
	if err := s.stream.start(ctx, slot, s.db.publication); err != nil {
		return err
	}
	inherited, err := s.inherit(ctx, slot)
	if err != nil {
		return err
	}
	s.log.Info("change feed started", "slot", slot, "durable", s.durable, "resumed", len(inherited) > 0)
	// The catalog may have changed since it was read. The first tick finds out, ahead of any heartbeat.
	return s.reconcile(ctx, c, inherited)
}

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
func (s *session) waiting() bool {
	for _, t := range s.tracks {
		if len(t.writers) > 0 {
			return true
		}
	}
	return len(s.decoder.committed) > 0
}

// admit turns the transactions that queries can see into debts. The stream runs ahead of queries,
// and a key dropped too early could be filled again with the old row.
//
// A heartbeat need not wait for the others: this snapshot is later than its time, so they were not visible then.
func (s *session) admit(ctx context.Context) error {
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

func (t *transaction) owe() {
	for _, track := range t.resets {
		track.oweReset()
	}
	for _, c := range t.changes {
		c.track.oweDrop(c.key, t.token)
	}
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
