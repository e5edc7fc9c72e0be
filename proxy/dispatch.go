package proxy

// dispatch takes commands from the input, until it has started a run of them or handled one that stands
// alone. It reports false if the input holds no whole command.
func (s *session) dispatch() bool {
	if len(s.unread) == 0 {
		return false
	}
	s.followSettings()
	limits, run, r := s.allowance.Load().Limits, &s.run, &s.request
	mostArgs := maxRunArgs
	if s.server.crowded() {
		mostArgs = crowdedRunArgs
	}
	for len(s.unread) > 0 && len(run.ops) < s.window && len(run.args) < mostArgs {
		args, used, err := s.parser.Next(s.unread, run.args, limits)
		if err != nil && len(run.ops) == 0 {
			s.out.Failure(err)
			s.ending = true
			return true
		}
		if err != nil || used == 0 {
			break
		}
		*r = request{args: args[len(run.args):len(args):len(args)]}
		if s.unread[0] == '*' {
			r.raw = s.unread[:used]
		}
		if len(r.args) > 0 {
			s.classify(r, false)
		}
		if !s.queuing() && s.join(r) {
			run.args, s.unread = args, s.unread[used:]
			continue
		}
		if len(run.ops) > 0 {
			break // The command waits in the input for the run ahead of it.
		}
		run.args, s.unread = args[:0], s.unread[used:]
		s.handle(r)
		return true
	}
	if len(run.ops) == 0 {
		return false
	}
	s.startRun()
	return true
}

// handle deals with a command that is part of no run.
func (s *session) handle(r *request) {
	if r.class == classUnknown || r.blocks() && !s.queues(r) {
		s.offload(func() {
			if r.class == classUnknown {
				s.classify(r, true)
			}
			s.execute(r)
		})
		return
	}
	s.execute(r)
}

// execute runs one command and writes its reply. It blocks if the request says so.
func (s *session) execute(r *request) {
	if s.queues(r) {
		s.enqueue(r)
		return
	}
	switch r.class {
	case classRefused:
		s.refuse(r)
	case classBuiltin:
		r.builtin.run(s, r.args)
	case classForward:
		s.forwardAlone(r)
	case classBlocking:
		s.block(r)
	case classEveryNode:
		s.broadcast(r)
	case classSplit:
		s.split(r)
	case classEmpty, classUnknown, classRead, classWrite: // The last two always join a run.
	}
}

// followSettings applies a Reload to the session's user.
func (s *session) followSettings() {
	if now := s.server.settings.Load(); now != s.settings {
		s.settings = now
		s.become(now.users.Successor(s.user))
	}
}

// reconsider closes a session that Reload has left without a user, if it could go on
// receiving data without sending a command. Any other is asked to authenticate at its next one.
func (s *session) reconsider() {
	s.mu.Lock()
	revoked := (s.subscribed() || s.driving) && s.user != nil && s.server.settings.Load().users.Successor(s.user) == nil
	s.mu.Unlock()
	if revoked {
		s.hangUp()
	}
}
