package proxy

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"levee/backend"
	"levee/backend/upstream"
)

// flushKeys runs FLUSHDB and FLUSHALL. It deletes key by key, since Redis's own would take Levee's keys too.
func (s *session) flushKeys(args [][]byte) {
	switch {
	case len(args) > 2 || len(args) == 2 && !is(args[1], "SYNC") && !is(args[1], "ASYNC"):
		s.out.Error(errSyntax)
		return
	case !s.settings.allowFlush:
		s.out.Error("ERR " + string(bytes.ToUpper(args[0])) + " is refused, since it would delete every row of the stores " +
			"and every passthrough key; set `allow_flush: true` to allow it")
		return
	}
	all := is(args[0], "FLUSHALL")
	databases, err := s.server.usedDatabases()
	if err != nil {
		writeError(&s.out, err)
		return
	}
	for _, db := range databases {
		if all || db == s.DB {
			if err := s.flushDatabase(db); err != nil {
				s.out.Failure(backend.Errorf(backend.Uncertain, "only some of the keys may have been deleted: %w", err))
				return
			}
		}
	}
	s.out.OK()
}

// usedDatabases returns the databases that may hold keys, as clients number them.
func (s *Server) usedDatabases() ([]int, error) {
	reply, err := s.upstream.AskAny(upstream.Route{Protocol: 2}, "INFO", "keyspace")
	if err != nil {
		return nil, err
	}
	databases := []int{0}
	for name := range reply.Info() {
		if db, err := strconv.Atoi(strings.TrimPrefix(name, "db")); err == nil {
			databases = append(databases, s.upstream.Database(db))
		}
	}
	for _, k := range s.cache.Keyspaces() {
		databases = append(databases, k.Config().DB)
	}
	slices.Sort(databases)
	return slices.Compact(databases), nil
}

func (s *session) flushDatabase(db int) error {
	l := s.newLister(db, "*")
	for _, store := range l.stores {
		if err := s.server.cache.Flush(s.ctx, store); err != nil {
			return err
		}
	}
	l.stores = nil
	return l.each(func(keys [][]byte) error {
		calls := make([]*upstream.Call, len(keys))
		for i, key := range keys {
			calls[i] = &upstream.Call{Commands: encode(nil, [][]byte{[]byte("UNLINK"), key}), Slot: s.server.topology.Slot(key)}
		}
		s.server.upstream.Do(upstream.Route{DB: db, Protocol: 2}, calls...)
		for _, call := range calls {
			if err := errorOf(call); err != nil {
				return err
			}
		}
		return nil
	})
}
