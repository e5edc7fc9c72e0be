package proxy

import (
	"context"
	"math"
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"levee/backend/upstream"
	"levee/policy"
	"levee/proxy/access"
	"levee/proxy/resp"
)

// turnLength is how many steps a session takes on a borrowed goroutine before it moves to its own.
const turnLength = 256

// session turns one client's bytes into replies, with one request under way at a time.
//
// It has no goroutine. Whoever has news for it becomes its driver, unless it has one, and steps it until
// it runs out of work or has started a request. The goroutine that completes the request drives on.
type session struct {
	server        *Server
	wire          transport
	tls           *secured // wire, if that is TLS
	id            int64
	local, remote net.Addr
	born          time.Duration // by the server's uptime
	allowance     atomic.Pointer[allowance]

	ctx     context.Context // ends with the connection
	cancel  context.CancelFunc
	leaving chan struct{} // closed with hungUp

	// pending counts the driver's hold and the request under way. Whoever takes it to 0 is the driver.
	pending atomic.Int32

	mu       sync.Mutex
	woken    sync.Cond // tells a request that waits for the client to look again
	in       buffer
	lent     bool // the driver, or a run that it left unfinished, refers to the bytes of in
	appetite int  // reading pauses when in holds this much
	paused   bool
	driving  bool
	stalled  bool // the request under way waits for the client to read
	news     bool // something has happened since the driver last looked
	hungUp   bool // no more input will come
	closed   bool
	active   time.Duration // when there was last news, by the server's uptime
	// profile is changed by the driver, which alone may read it without mu. Its subscriptions are the subscriber's.
	profile

	// The rest belongs to the driver, or to the request under way.
	*workspace        // nil while the session is idle
	unread     []byte // the end of the input, as of the driver's last look, that no command has taken
	offered    int    // the whole length of that input
	parser     resp.Parser
	next       func(*session) // continues the request under way
	ending     bool           // no more commands are taken
	window     int            // the most commands in one run
	counted    int            // among the Server's runArgs
	settings   *settings
	client     policy.Client
	tx         *transaction // nil unless keys are watched or MULTI is open
	watcher    *upstream.Watcher
	blocker    *upstream.Blocker
	subscriber *subscriber
}

// profile is the part of a session that other goroutines look at.
type profile struct {
	upstream.Route
	user                      *access.User // nil before AUTH
	name, library, libVersion string
	subscriptions             [subscriptionKinds]int
}

func newSession(server *Server, id int64, conn net.Conn, now *settings) *session {
	uptime := time.Duration(server.uptime.Load())
	s := &session{
		server: server, id: id, local: conn.LocalAddr(), remote: conn.RemoteAddr(), born: uptime, active: uptime,
		leaving: make(chan struct{}), appetite: math.MaxInt, window: firstWindow, settings: now,
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.Protocol, s.client.Waiter, s.woken.L = 2, s, &s.mu
	s.become(now.users.Anonymous())
	return s
}

// become signs the session in, or out if user is nil.
func (s *session) become(user *access.User) {
	s.change(func(p *profile) { p.user = user })
	if user == nil {
		s.allowance.Store(stranger)
	} else {
		s.allowance.Store(member)
	}
}

func (s *session) change(edit func(*profile)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit(&s.profile)
}

func (s *session) currentProfile() profile {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.profile
}

// receive queues a copy of input for the next wake.
func (s *session) receive(p []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hungUp {
		return
	}
	s.in.append(p, s.lent)
	if s.in.len() >= s.appetite && !s.paused {
		s.paused = true
		s.wire.listen(false)
	}
}

// hangUp ends the input. The commands already received are still answered.
func (s *session) hangUp() {
	s.mu.Lock()
	if !s.hungUp {
		s.hungUp = true
		close(s.leaving)
	}
	s.mu.Unlock()
	s.wake()
}

// abort ends the connection at once. A request under way runs to its end.
func (s *session) abort() {
	s.wire.close()
	s.cancel()
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.hangUp()
}

// wake drives the session, or tells its driver to look again.
func (s *session) wake() {
	s.mu.Lock()
	s.active = time.Duration(s.server.uptime.Load())
	if s.driving {
		s.news = true
		s.woken.Signal()
		s.mu.Unlock()
		return
	}
	s.driving = true
	if s.workspace == nil {
		s.workspace = takeWorkspace(s.Protocol)
	}
	s.look()
	s.mu.Unlock()
	s.drive()
}

// look shows the driver the input as it is now. The caller holds mu.
func (s *session) look() {
	s.unread = s.in.bytes()[s.offered-len(s.unread):]
	s.offered, s.lent, s.news = s.in.len(), true, false
	s.ending = s.ending || s.closed
	s.setAppetite(s.allowance.Load().readAhead)
}

// setAppetite needs mu held.
func (s *session) setAppetite(bytes int) {
	s.appetite = bytes
	if s.paused && s.in.len() < bytes {
		s.paused = false
		s.wire.listen(true)
	}
}

func (s *session) drive() {
	defer s.survive()
	for range turnLength {
		s.pending.Store(1)
		if next := s.next; next != nil {
			s.next = nil
			next(s)
		} else if !s.step() {
			return
		}
		if s.pending.Add(-1) != 0 {
			return
		}
	}
	s.server.tasks.Go(s.drive)
}

// expect announces a request, which must call Resume once. Until then the driver may touch nothing more.
func (s *session) expect(next func(*session)) {
	s.returnOutput()
	s.next = next
	s.pending.Add(1)
}

// Resume ends the request under way.
func (s *session) Resume() {
	if s.pending.Add(-1) == 0 {
		s.drive()
	}
}

// offload runs blocking work as the request under way.
func (s *session) offload(work func()) {
	s.expect(nil)
	s.server.tasks.Go(func() {
		defer s.survive()
		work()
		s.Resume()
	})
}

// survive confines a panic to its session. Nobody drives it again, so its memory is never reused.
func (s *session) survive() {
	if cause := recover(); cause != nil {
		s.server.log.Error("a session panicked, and was closed", "cause", cause, "stack", string(debug.Stack()))
		s.abort()
		s.retire()
	}
}

// step does one piece of work, and reports false if the session now has no driver.
func (s *session) step() bool {
	if len(s.out.Buf) >= s.allowance.Load().flushAt {
		s.flush()
	}
	stuck := s.stuck(s.offered)
	if !stuck && !s.ending && (s.answerRun() || s.dispatch()) {
		return true
	}
	s.flush()
	s.returnOutput()
	return s.rest(stuck)
}

// stuck reports whether the client is behind with its reading. The kernel's buffer is all that it gets,
// but waiting input raises the bound, so that a long pipeline of commands with short replies keeps moving.
// A subscriber's output fills whether or not it asks for any, so it gets room in which to unsubscribe.
func (s *session) stuck(input int) bool {
	bound := input / 2
	if s.subscriber != nil {
		bound = max(bound, maxSubscriberBacklog/2)
	}
	return s.wire.unsent() > bound
}

// rest gives up the driver's role, and what memory it can, unless there is news.
func (s *session) rest(stuck bool) (more bool) {
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		s.retire()
		return false
	}
	idle := len(s.run.ops) == 0
	if idle {
		s.in.discard(s.offered - len(s.unread))
		s.unread, s.offered, s.lent = nil, 0, false
	}
	if s.news {
		s.look()
		s.mu.Unlock()
		return true
	}
	if idle {
		s.release(s.server.crowded())
		s.workspace = nil
	}
	over := s.ending || s.hungUp && !stuck
	if over && !s.hungUp {
		s.hungUp = true
		close(s.leaving)
	}
	if stuck && !over {
		s.setAppetite(s.allowance.Load().stuckInput)
	} else {
		s.setAppetite(math.MaxInt) // The parser bounds an incomplete request.
	}
	s.driving, s.active = false, time.Duration(s.server.uptime.Load())
	s.mu.Unlock()
	if over {
		s.wire.finish()
	}
	return false
}

// retire releases what a closed session holds elsewhere. Its driver never leaves.
func (s *session) retire() {
	s.count(0)
	if s.watcher != nil {
		s.watcher.Close()
	}
	if s.blocker != nil {
		s.blocker.Close()
	}
	if s.subscriber != nil {
		s.subscriber.Close()
	}
	s.server.forget(s)
}

// idleFor returns 0 for a client that waits for a reply or for messages.
func (s *session) idleFor() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.driving && !s.stalled || s.subscribed() {
		return 0
	}
	return time.Duration(s.server.uptime.Load()) - s.active
}
