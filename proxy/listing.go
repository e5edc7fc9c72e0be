package proxy

import (
	"bytes"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"strconv"

	"levee/proxy/resp"
)

const (
	defaultScanCount = 10
	maxScanCount     = 10000
	// pagesPerScan bounds one SCAN's search for visible keys among Levee's own.
	pagesPerScan = 32
	// randomTries is how often RANDOMKEY asks Redis before it looks for a visible key in order.
	randomTries = 16
)

func (s *session) scan(args [][]byte) {
	cursor, err := strconv.ParseUint(string(args[1]), 10, 64)
	if err != nil {
		s.out.Error("ERR invalid cursor")
		return
	}
	l := s.newLister(s.DB, "*")
	count, refusal := l.readOptions(args[2:])
	if refusal != "" {
		s.out.Error(refusal)
		return
	}
	if l.at, err = s.server.cursors.load(cursor); err != nil {
		writeError(&s.out, err)
		return
	}
	var keys [][]byte
	for page, size := 0, count; page < pagesPerScan && len(keys) < count && !l.done; page++ {
		from := l.at
		found, err := l.page(size)
		if err != nil {
			writeError(&s.out, err)
			return
		}
		if keys = append(keys, found...); l.at.Store == from.Store {
			size = max(min(4*size, fullPage), count)
		} else {
			size = count
		}
	}
	next := uint64(0)
	if !l.done {
		next = s.server.cursors.advance(cursor, l.at)
	}
	s.out.Array(2)
	s.out.BulkString(strconv.FormatUint(next, 10))
	s.out.Buf = encode(s.out.Buf, keys)
}

func (l *lister) readOptions(args [][]byte) (count int, refusal string) {
	count = defaultScanCount
	for option := range slices.Chunk(args, 2) {
		switch {
		case len(option) < 2:
			return 0, errSyntax
		case is(option[0], "MATCH"):
			l.match = string(option[1])
		case is(option[0], "TYPE"):
			l.kind = string(option[1])
		case is(option[0], "COUNT"):
			n, ok := resp.ParseInt(option[1])
			if !ok {
				return 0, errInteger
			}
			if n < 1 {
				return 0, errSyntax
			}
			count = int(min(n, maxScanCount))
		default:
			return 0, errSyntax
		}
	}
	return count, ""
}

// distinct returns every key that is left in the listing, once.
func (l *lister) distinct() ([][]byte, error) {
	var all [][]byte
	err := l.each(func(keys [][]byte) error {
		all = append(all, keys...)
		return nil
	})
	slices.SortFunc(all, bytes.Compare)
	return slices.CompactFunc(all, bytes.Equal), err
}

func (s *session) listKeys(args [][]byte) {
	keys, err := s.newLister(s.DB, string(args[1])).distinct()
	if err != nil {
		writeError(&s.out, err)
		return
	}
	s.out.Buf = encode(s.out.Buf, keys)
}

func (s *session) databaseSize([][]byte) {
	if size, err := s.countKeys(s.DB); err != nil {
		writeError(&s.out, err)
	} else {
		s.out.Int(size)
	}
}

// countKeys walks Redis, whose own count includes Levee's keys. Postgres counts a store that the user sees whole.
func (s *session) countKeys(db int) (size int64, err error) {
	l := s.newLister(db, "*")
	stores := l.stores
	l.stores = nil
	for _, store := range stores {
		if !covers(s.user, store) {
			l.stores = append(l.stores, store)
			continue
		}
		n, err := s.server.cache.Size(s.ctx, store)
		if err != nil {
			return 0, err
		}
		size += n
	}
	seed, seen := maphash.MakeSeed(), map[uint64]struct{}{}
	err = l.each(func(keys [][]byte) error {
		for _, key := range keys {
			seen[maphash.Bytes(seed, key)] = struct{}{}
		}
		return nil
	})
	return size + int64(len(seen)), err
}

func (s *session) randomKey([][]byte) {
	l, nodes := s.newLister(s.DB, "*"), s.server.topology.Primaries()
	_, passes := s.settings.reach.glob(l.match)
	for try := 0; passes && try < randomTries && len(nodes) > 0; try++ {
		reply, err := s.server.upstream.Ask(nodes[rand.IntN(len(nodes))], s.Route, "RANDOMKEY")
		if err != nil {
			break // The listing reports it.
		}
		if key := reply.Bytes(); key != nil && l.visible(key) {
			s.out.Bulk(key)
			return
		}
	}
	for !l.done {
		keys, err := l.page(fullPage)
		if err != nil {
			writeError(&s.out, err)
			return
		}
		if len(keys) > 0 {
			s.out.Bulk(keys[rand.IntN(len(keys))])
			return
		}
	}
	s.out.Null()
}
