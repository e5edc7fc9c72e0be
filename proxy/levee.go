package proxy

import (
	"fmt"
	"slices"
	"strconv"

	"levee/internal/metrics"
	"levee/policy"
	"levee/proxy/access"
)

// leveeCommands are the subcommands of LEVEE.
func leveeCommands() map[string]*builtin {
	return map[string]*builtin{
		"help": {arity: 2, run: (*session).help, help: "Print this help."},
		"stats": {
			arity: 2, traits: slow, run: (*session).stats,
			help: "Return this proxy's health, and its counters for each keyspace.",
		},
		"explain": {
			arity: 3, traits: slow, run: (*session).explain,
			usage: "<key>", help: "Say where a key goes, how it is loaded and where it is cached.",
		},
		"invalidate": {
			arity: -3, traits: slow | writes | notInMulti, run: (*session).invalidate,
			usage: "(<key> | KEYSPACE <pattern>)", help: "Drop the cached copies of a key or a keyspace, on every proxy. No row changes.",
		},
		"sync": {
			arity: 2, traits: slow | writes | allKeys | notInMulti, run: (*session).sync,
			help: "Return once every earlier write-behind write is in Postgres, or among the dead letters.",
		},
		"deadletters": {
			arity: -2, traits: slow | writes | allKeys | notInMulti, run: (*session).deadLetters,
			usage: "[LIST [<count>] | RETRY | DISCARD]", help: "Show, queue again or drop the write-behind writes that Postgres refused.",
		},
	}
}

// covers reports whether a user may see a keyspace whole.
func covers(user *access.User, k *policy.Keyspace) bool { return user.AllowsAll(k.Prefix()) }

func (s *session) stats([][]byte) {
	text := formatSection("Levee", s.server.leveeLines())
	statuses := s.server.cache.Status().Keyspaces
	for _, k := range s.server.cache.Keyspaces() {
		pattern := k.Config().Pattern
		at := slices.IndexFunc(statuses, func(status metrics.KeyspaceStatus) bool { return status.Pattern == pattern })
		if at < 0 || !covers(s.user, k) {
			continue
		}
		lines := statusLines(&statuses[at])
		for name, count := range k.Metrics().Counts() {
			lines = append(lines, fmt.Sprint(name, ":", count))
		}
		text += "\r\n" + formatSection("Keyspace "+strconv.Quote(pattern), lines)
	}
	s.out.Verbatim(text)
}

func statusLines(status *metrics.KeyspaceStatus) []string {
	lines := []string{"bound:" + flag(status.Bound), fmt.Sprint("queue_depth:", status.QueueDepth)}
	if status.HasFeed {
		lines = append(lines, fmt.Sprint("feed_lag_ms:", status.FeedLag.Milliseconds()))
	}
	if status.HasFilter {
		lines = append(lines, "bloom_ready:"+flag(status.FilterReady), fmt.Sprintf("bloom_fill:%.3f", status.FilterFill))
	}
	if status.Behind {
		lines = append(lines, fmt.Sprint("backlog:", status.Backlog),
			fmt.Sprint("backlog_age_ms:", status.BacklogAge.Milliseconds()), fmt.Sprint("dead_letters:", status.DeadLetters))
	}
	return lines
}

func (s *session) explain(args [][]byte) {
	backed, refusal := s.route(args[2:])
	if refusal != "" {
		s.out.Error(refusal)
		return
	}
	facts := []policy.Fact{{Name: "keyspace", Value: "passthrough: the key is in Redis only"}}
	if backed > 0 {
		var err error
		if facts, err = s.server.cache.Explain(s.ctx, s.spaces[0], args[2]); err != nil {
			s.out.Failure(err)
			return
		}
	}
	s.out.Map(len(facts))
	for _, fact := range facts {
		s.out.BulkString(fact.Name)
		s.out.BulkString(fact.Value)
	}
}

func (s *session) invalidate(args [][]byte) {
	switch {
	case len(args) == 3:
		s.acknowledge(s.invalidateKey(args[2]))
	case len(args) == 4 && is(args[2], "KEYSPACE"):
		s.acknowledge(s.invalidateKeyspace(string(args[3])))
	default:
		s.out.Error(errSyntax)
	}
}

// acknowledge replies OK, unless there is a refusal.
func (s *session) acknowledge(refusal string) {
	if refusal != "" {
		s.out.Error(refusal)
	} else {
		s.out.OK()
	}
}

func (s *session) invalidateKey(key []byte) (refusal string) {
	if space := s.keyspaceNamed(string(key)); space != nil {
		return "ERR that is a keyspace's pattern; to drop all of it, send LEVEE INVALIDATE KEYSPACE " + string(key)
	}
	s.keys = append(s.keys[:0], key)
	backed, refusal := s.route(s.keys)
	if refusal != "" {
		return refusal
	}
	if backed == 0 {
		return "ERR the key passes through to Redis, so it has no cached copy; DEL removes it"
	}
	refs, err := s.refs()
	if err == nil {
		err = s.server.cache.Invalidate(s.ctx, refs[0])
	}
	return refusalFor(err)
}

func (s *session) invalidateKeyspace(pattern string) (refusal string) {
	space := s.keyspaceNamed(pattern)
	switch {
	case space == nil:
		return "ERR no Postgres-backed keyspace has the pattern '" + clip([]byte(pattern), quotedLength) + "'; LEVEE STATS lists them"
	case !covers(s.user, space):
		return errNoKey
	}
	return refusalFor(s.server.cache.InvalidateAll(s.ctx, space))
}

func (s *session) keyspaceNamed(pattern string) *policy.Keyspace {
	for _, k := range s.server.cache.Keyspaces() {
		if k.Config().Pattern == pattern {
			return k
		}
	}
	return nil
}
