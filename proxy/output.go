package proxy

import (
	"sync"
)

const (
	// ownOutput is the most output that a session holds while it waits.
	ownOutput = 4 << 10
	// keptOutput is the largest buffer that is used again.
	keptOutput = 4 << 20
)

// outputs holds the buffers that have outgrown ownOutput. A session has one only while it writes replies,
// so a few serve any number of clients.
var outputs sync.Pool

func (s *session) flush() {
	if len(s.out.Buf) > 0 {
		s.wire.send(s.out.Buf)
		s.out.Buf = s.out.Buf[:0]
	}
}

// borrowOutput comes before replies that may be long.
func (s *session) borrowOutput() {
	if cap(s.out.Buf) > ownOutput {
		return
	}
	if roomy, ok := outputs.Get().(*[]byte); ok {
		s.loan = roomy
		*roomy, s.out.Buf = s.out.Buf, append((*roomy)[:0], s.out.Buf...)
	}
}

// returnOutput comes before a wait. It sends the output, unless that is short.
func (s *session) returnOutput() {
	if cap(s.out.Buf) <= ownOutput {
		return
	}
	if len(s.out.Buf) > ownOutput/2 {
		s.flush()
	}
	roomy := s.loan
	if s.loan = nil; roomy == nil {
		roomy = new([]byte)
	}
	*roomy, s.out.Buf = s.out.Buf, append((*roomy)[:0], s.out.Buf...)
	if cap(*roomy) <= keptOutput {
		outputs.Put(roomy)
	}
}

// pass hands one of Redis's replies on, a large one without gathering it first.
func (s *session) pass(raw []byte) {
	if len(s.out.Buf)+len(raw) >= member.flushAt {
		s.flush()
	}
	if len(raw) >= member.flushAt {
		s.wire.send(raw)
		return
	}
	if len(raw) > cap(s.out.Buf)-len(s.out.Buf) {
		s.borrowOutput()
	}
	s.out.Raw(raw)
}
