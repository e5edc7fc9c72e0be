package proxy

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// The read buffer of a stream grows once a read has filled it.
	firstStreamBuffer = 2 << 10
	fullStreamBuffer  = 16 << 10
)

// stream is the transport for any net.Conn, with one goroutine that reads and one that writes.
type stream struct {
	session *session
	conn    net.Conn
	queued  atomic.Int64 // in backlog, or being written

	mu                        sync.Mutex
	readable, writable        sync.Cond
	backlog                   buffer
	paused, finishing, closed bool
}

func startStream(s *session, conn net.Conn) {
	t := &stream{session: s, conn: conn}
	t.readable.L, t.writable.L = &t.mu, &t.mu
	s.attach(t)
	s.server.tasks.Go(t.serve)
}

func (t *stream) serve() {
	defer t.session.abort()
	var reading sync.WaitGroup
	reading.Go(t.read)
	if t.write() {
		if half, ok := t.conn.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
		_ = t.conn.SetReadDeadline(time.Now().Add(linger))
	} else {
		t.close()
	}
	reading.Wait()
}

func (t *stream) read() {
	buf := make([]byte, firstStreamBuffer)
	for {
		t.mu.Lock()
		for t.paused && !t.closed {
			t.readable.Wait()
		}
		t.mu.Unlock()
		n, err := t.conn.Read(buf)
		if n > 0 {
			t.session.arrive(buf[:n])
			t.session.wake()
		}
		switch {
		case errors.Is(err, io.EOF):
			t.session.hangUp()
			return
		case err != nil:
			t.session.abort()
			return
		case n == firstStreamBuffer && len(buf) == n && t.session.allowance.Load() == member:
			buf = make([]byte, fullStreamBuffer)
		}
	}
}

// write reports whether it has finished in good order.
func (t *stream) write() bool {
	for {
		t.mu.Lock()
		for t.backlog.len() == 0 && !t.finishing && !t.closed {
			t.writable.Wait()
		}
		taken, closed := t.backlog, t.closed
		t.backlog = buffer{}
		t.mu.Unlock()
		if closed || taken.len() == 0 {
			return !closed
		}
		n, err := t.conn.Write(taken.bytes())
		if err != nil {
			return false
		}
		taken.discard(n)
		if t.queued.Add(int64(-n)) == 0 {
			t.session.wake()
		}
	}
}

func (t *stream) send(p []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.finishing && !t.closed {
		t.backlog.append(p, false)
		t.queued.Add(int64(len(p)))
		t.writable.Signal()
	}
}

func (t *stream) unsent() int { return int(t.queued.Load()) }

func (t *stream) listen(on bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.paused = !on
	t.readable.Signal()
}

func (t *stream) finish() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.finishing = true
	t.writable.Signal()
}

func (t *stream) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	t.readable.Signal()
	t.writable.Signal()
	_ = t.conn.Close()
}
