package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	handshakeTimeout = 10 * time.Second
	recordSize       = 16 << 10
	// sealAtOnce bounds the output that is held twice, as text and as records.
	sealAtOnce = 256 << 10
	// maxUnasked bounds what TLS itself may add to the output of a client that does not read, as by renewing its keys.
	maxUnasked = 4 << 10
)

// secured is TLS between a session and another transport. Only its handshake has a goroutine. Afterwards, records
// are opened by whoever receives them and sealed by whoever sends, so the event loop serves it like any connection.
type secured struct {
	transport
	session *session
	arrived chan []byte // input for the handshake
	// One of these is set when the handshake ends.
	ready, failed atomic.Bool

	mu      sync.Mutex // guards the rest, once ready
	conn    *tls.Conn
	records records
	unasked int
}

func newSecured(s *session, conn net.Conn, config *tls.Config) *secured {
	t := &secured{session: s, arrived: make(chan []byte, 1), records: records{Conn: conn}}
	t.conn = tls.Server(&t.records, config)
	return t
}

// handshake reads the transport a piece at a time, and keeps it from reading on meanwhile.
func (t *secured) handshake() {
	ctx, cancel := context.WithTimeout(t.session.ctx, handshakeTimeout)
	defer cancel()
	paused := false
	t.records.await = func() ([]byte, error) {
		if t.transmit(); paused {
			t.listen(true)
		}
		select {
		case p := <-t.arrived:
			paused = true
			return p, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	err := t.conn.Handshake() //nolint:noctx // await ends with ctx.
	t.transmit()
	if err != nil {
		t.session.server.log.Debug("a client's TLS handshake failed", "client", t.session.remote, "error", err)
		t.failed.Store(true)
		t.listen(true)
		t.session.hangUp()
		return
	}
	t.records.await = nil
	t.ready.Store(true)
	t.open(t.records.in)
	t.session.mu.Lock()
	t.listen(!t.session.paused)
	t.session.mu.Unlock()
	t.session.wake()
}

func (t *secured) receive(p []byte) {
	switch {
	case t.ready.Load():
		t.open(p)
	case !t.failed.Load():
		t.listen(false)
		select {
		case t.arrived <- slices.Clone(p):
		default: // The handshake has just failed.
		}
	}
}

// open gives the text of whole records to the session.
func (t *secured) open(p []byte) {
	text := takeMemory(recordSize)[:recordSize]
	defer giveMemory(text)
	var err error
	t.mu.Lock()
	for t.records.in = p; err == nil; {
		var n int
		if n, err = t.conn.Read(text); n > 0 {
			t.session.receive(text[:n])
		}
	}
	if t.unasked += t.records.out.len(); t.unsent() == 0 {
		t.unasked = 0
	}
	flooded := t.unasked > maxUnasked
	t.records.in = nil
	t.transmit()
	t.mu.Unlock()
	switch {
	case errors.Is(err, io.EOF):
		t.session.hangUp()
	case flooded || !errors.Is(err, errNoRecord):
		t.session.abort()
	}
}

func (t *secured) send(p []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for piece := range slices.Chunk(p, sealAtOnce) {
		_, _ = t.conn.Write(piece) // It fails only once the connection is ending.
		t.transmit()
	}
}

func (t *secured) finish() {
	if t.ready.Load() {
		t.mu.Lock()
		_ = t.conn.CloseWrite()
		t.transmit()
		t.mu.Unlock()
	}
	t.transport.finish()
}

func (t *secured) transmit() {
	if out := &t.records.out; out.len() > 0 {
		t.transport.send(out.bytes())
		out.discard(out.len())
	}
}

// errNoRecord is the one error after which crypto/tls can be asked to read again.
var errNoRecord = os.ErrDeadlineExceeded

// records is the connection as crypto/tls sees it.
type records struct {
	net.Conn // for its addresses
	in       []byte
	out      buffer
	await    func() ([]byte, error) // gives more input during the handshake; nil afterwards
}

func (r *records) Read(p []byte) (n int, err error) {
	if len(r.in) == 0 {
		if r.await == nil {
			return 0, errNoRecord
		}
		r.in, err = r.await()
	}
	n = copy(p, r.in)
	r.in = r.in[n:]
	return n, err
}

func (r *records) Write(p []byte) (int, error) {
	r.out.append(p, false)
	return len(p), nil
}

func (*records) SetWriteDeadline(time.Time) error { return nil }
