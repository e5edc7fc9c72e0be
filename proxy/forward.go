package proxy

import (
	"errors"
	"time"

	"levee/backend"
	"levee/backend/link"
	"levee/backend/upstream"
	"levee/proxy/resp"
)

// sharedRun is the most commands in one run on a shared connection. Their replies must be taken as they come,
// whether or not the client reads them. A longer run needs a lane, where they can be left waiting.
const sharedRun = 16

// joinForward keeps a run's commands as one slice of the input for as long as each can be sent as it came.
func (s *session) joinForward(r *request) bool {
	run := &s.run
	if len(run.ops) == sharedRun && run.lane == nil {
		if run.lane = s.server.upstream.Borrow(s.Route); run.lane == nil {
			return false
		}
	}
	switch {
	case len(run.ops) == 0 && r.raw != nil:
		run.commands = r.raw
	case len(run.ops) == 0 || run.encoded:
		run.commands, run.encoded = encode(run.commands, r.args), true
	case r.raw != nil:
		run.commands = run.commands[:len(run.commands)+len(r.raw)]
	default:
		return false
	}
	run.ops = append(run.ops, op{class: classForward, end: len(run.commands), slot: r.slot, readOnly: r.readOnly})
	return true
}

func (s *session) startForward() {
	conn := s.server.upstream.Direct(s.Route)
	if s.run.lane != nil {
		conn = s.run.lane.Conn
	}
	if conn == nil {
		s.offload(s.forwardByCalls)
		return
	}
	s.expect((*session).endRun)
	conn.Send(s.run.commands, len(s.run.ops), (*relay)(s))
}

// forwardByCalls forwards a run that must wait for a connection, or be shared out among a Cluster's nodes.
func (s *session) forwardByCalls() {
	calls, start := make([]*upstream.Call, len(s.run.ops)), 0
	for i, o := range s.run.ops {
		calls[i], start = &upstream.Call{Commands: s.run.commands[start:o.end], Slot: o.slot}, o.end
	}
	s.server.upstream.Do(s.Route, calls...)
	for i, call := range calls {
		s.run.size += len(call.Reply)
		s.answerCall(call, s.run.ops[i].readOnly)
	}
	s.endRun()
}

// relay is a session as the receiver of its run's replies.
type relay session

func (r *relay) Reply(raw []byte) {
	s := (*session)(r)
	s.pass(raw)
	s.run.size += len(raw)
	if s.run.answered++; s.run.answered == len(s.run.ops) {
		s.Resume()
	} else if s.run.lane != nil && s.stuck(s.offered) {
		s.awaitReader()
	}
}

// awaitReader blocks until the client has caught up with its reading, has sent enough to raise its bound, or is gone.
func (s *session) awaitReader() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setAppetite(member.stuckInput)
	s.stalled, s.active = true, time.Duration(s.server.uptime.Load())
	for s.stuck(s.in.len()) && !s.closed {
		s.woken.Wait()
	}
	s.stalled = false
}

func (r *relay) Fail(err error) {
	s := (*session)(r)
	for _, o := range s.run.ops[s.run.answered:] {
		s.answerCall(&upstream.Call{Err: err}, o.readOnly)
	}
	s.Resume()
}

func (s *session) answerCall(call *upstream.Call, readOnly bool) {
	switch {
	case call.Err == nil:
		s.pass(call.Reply)
	case readOnly:
		s.out.Failure(upstream.Harmless(call.Err))
	default:
		s.out.Failure(call.Err)
	}
}

func (s *session) forwardAlone(r *request) {
	call := &upstream.Call{Commands: encode(nil, r.args), Slot: r.slot}
	s.server.upstream.Do(s.Route, call)
	s.answerCall(call, r.readOnly)
}

// block runs a blocking command. As in Redis, a client that hangs up while it waits gets no reply.
func (s *session) block(r *request) {
	s.flush()
	if s.blocker == nil {
		s.blocker = s.server.upstream.NewBlocker()
	}
	s.mu.Lock()
	s.setAppetite(member.stuckInput) // A hang-up shows only once the input ahead of it is read.
	s.mu.Unlock()
	call := &upstream.Call{Commands: encode(nil, r.args), Slot: r.slot}
	if s.blocker.Do(s.Route, call, s.leaving) {
		s.answerCall(call, r.readOnly)
	} else {
		s.ending = true
	}
}

// writeError writes Redis's errors as they are, and Levee's under the code of their class.
func writeError(w *resp.Writer, err error) {
	if _, classed := errors.AsType[*backend.Error](err); !classed && link.Code(err) != "" {
		w.Error(err.Error())
	} else {
		w.Failure(err)
	}
}

// errorOf returns a Call's failure, or the error that Redis replied with.
func errorOf(call *upstream.Call) error {
	if call.Err != nil {
		return call.Err
	}
	return link.ErrorIn(call.Reply)
}
