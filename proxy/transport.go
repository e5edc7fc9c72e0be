package proxy

import (
	"time"

	"levee/proxy/resp"
)

// linger is how long a finished connection goes on discarding input. Closing a socket that has unread
// input resets it, which may destroy replies that the client has not read yet.
const linger = 200 * time.Millisecond

// transport moves one session's bytes. Its methods never block, and are safe for concurrent use.
//
// In return it calls the session, holding no lock of its own: arrive and then wake for input, wake when
// its queue has emptied, hangUp at the end of input, and abort when the connection is over.
type transport interface {
	// send writes p, or queues a copy.
	send(p []byte)
	// unsent returns the number of queued bytes.
	unsent() int
	// listen turns reading on or off. It does not call the session.
	listen(on bool)
	// finish ends the connection once the queue is written.
	finish()
	// close ends the connection now.
	close()
}

// attach gives the session its transport, before any input arrives.
func (s *session) attach(wire transport) {
	if s.wire = wire; s.tls != nil {
		s.tls.transport, s.wire = wire, s.tls
	}
}

// arrive takes bytes from the connection.
func (s *session) arrive(p []byte) {
	if s.tls != nil {
		s.tls.receive(p)
	} else {
		s.receive(p)
	}
}

// allowance is how much a client may make Levee hold.
type allowance struct {
	resp.Limits
	read      int // bytes taken from the connection at a time
	readAhead int // input accepted while a request is under way
	// stuckInput is the input accepted while output is stuck. It is generous, because many clients
	// write a whole pipeline before they read, and would wait for ever if Levee stopped reading.
	stuckInput int
	flushAt    int // output gathered before it is sent
}

var (
	stranger = &allowance{
		Limits: resp.BeforeAuth, read: 4 << 10, readAhead: 1, stuckInput: 1, flushAt: 1 << 10,
	}
	member = &allowance{
		Limits: resp.Default, read: 256 << 10, readAhead: 1 << 20, stuckInput: 64 << 20, flushAt: 64 << 10,
	}
)

// maxSubscriberBacklog is the unsent output that costs a subscriber its connection, as in Redis.
const maxSubscriberBacklog = 32 << 20
