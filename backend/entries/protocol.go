package entries

import (
	"bytes"
	"strconv"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/redcon"

	"levee/backend"
	"levee/backend/link"
)

// Attempt is one try at loading or writing some keys of one keyspace.
type Attempt struct {
	Keys  []string
	Stamp uint64 // the keyspace's mapping and generation, as they were before the attempt began
	Token backend.Token
}

// begin starts a script whose first arguments are the stamp and the token.
func (a *Attempt) begin(buf []byte, s *script, p *part, args int) []byte {
	return appendWord(appendWord(s.begin(buf, p, 2+args), a.Stamp^p.tenure.incarnation), a.Token)
}

func (a *Attempt) appendValues(buf []byte, p *part, values []Value) []byte {
	for i := p.from; i < p.to; i++ {
		buf = appendValue(buf, a.Stamp^p.tenure.incarnation, kindValue, a.Token, &values[i])
	}
	return buf
}

// Fetch reads entries with tracking, and doubles as a Barrier. each gets an entry's bytes, nil if there is
// none, in wire order with the invalidations. It may be called from several goroutines at once.
func (s *Store) Fetch(keys []string, each func(i int, raw []byte, t *Tenure)) Errors {
	return s.get(s.prefix, keys, true, each)
}

// Read reads entries without tracking.
func (s *Store) Read(keys []string) ([]Entry, error) {
	found := make([]Entry, len(keys))
	return found, s.get(s.prefix, keys, false, func(i int, raw []byte, t *Tenure) { found[i] = t.Decode(bytes.Clone(raw)) }).First()
}

func (s *Store) get(prefix string, keys []string, tracked bool, each func(i int, raw []byte, t *Tenure)) Errors {
	return s.run(&call{
		prefix: prefix, keys: keys, tracked: tracked,
		encode: func(buf []byte, p *part) []byte {
			return p.appendNames(redcon.AppendBulkString(redcon.AppendArray(buf, 1+p.size()), "MGET"))
		},
		decode: func(p *part, reply link.Reader) {
			for i := range reply.Len() {
				each(p.from+i, reply.Bytes(), p.tenure)
			}
		},
	})
}

// Verdict is the answer to a claim.
type Verdict byte

// The verdicts. A claim that failed has none of them.
const (
	Granted Verdict = 'g' // the lease is the claimant's
	Writing Verdict = 'w' // a write is running
	Taken   Verdict = 't' // another has the lease, or the value is there
)

// Grant is the outcome of a claim or a mark for one key.
type Grant struct {
	Verdict Verdict
	At      int64 // Redis's clock when it was given
}

// Claim takes the lease of each key that has no value, or one past its soft deadline.
// A value with more than maxLife to live counts as none.
func (s *Store) Claim(a *Attempt, lease time.Duration, maxLife int64) []Grant {
	grants := make([]Grant, len(a.Keys))
	s.run(&call{
		prefix: s.prefix, keys: a.Keys,
		encode: func(buf []byte, p *part) []byte {
			return redcon.AppendBulkInt(redcon.AppendBulkInt(a.begin(buf, claimScript, p, 2), lease.Milliseconds()), maxLife)
		},
		decode: func(p *part, reply link.Reader) {
			reply.Len()
			at := reply.Int()
			for i, verdict := range reply.Bytes() {
				grants[p.from+i] = Grant{Verdict(verdict), at}
			}
		},
	})
	return grants
}

// Renew extends the leases that the Attempt still holds. One that it fails to extend runs out.
func (s *Store) Renew(a *Attempt, lease time.Duration) {
	s.run(&call{prefix: s.prefix, keys: a.Keys, encode: func(buf []byte, p *part) []byte {
		return redcon.AppendBulkInt(a.begin(buf, renewScript, p, 1), lease.Milliseconds())
	}})
}

// Install stores each value whose lease the Attempt still holds, and releases the leases of those
// that are no value. A lease that it fails to reach runs out.
func (s *Store) Install(a *Attempt, values []Value) {
	s.run(&call{prefix: s.prefix, keys: a.Keys, encode: func(buf []byte, p *part) []byte {
		return a.appendValues(a.begin(buf, installScript, p, p.size()), p, values)
	}})
}

// Mark replaces each key's value and lease with the Attempt's mark.
func (s *Store) Mark(a *Attempt, lasts time.Duration) ([]Grant, error) {
	grants := make([]Grant, len(a.Keys))
	return grants, s.run(&call{
		prefix: s.prefix, keys: a.Keys,
		encode: func(buf []byte, p *part) []byte {
			return redcon.AppendBulkInt(a.begin(buf, markScript, p, 1), lasts.Milliseconds())
		},
		decode: func(p *part, reply link.Reader) {
			at := reply.Int()
			for i := p.from; i < p.to; i++ {
				grants[i] = Grant{Granted, at}
			}
		},
	}).First()
}

// IsPending reports whether Mark failed because one of its keys has a write in the write-behind queue.
func IsPending(err error) bool { return link.Code(err) == "PENDING" }

// Settle removes the Attempt's marks. It stores each value whose lease the Attempt still holds,
// and otherwise drops whatever value or lease is there. It is safe to repeat.
func (s *Store) Settle(a *Attempt, values []Value) error {
	receipt := s.receipt(a.Token, a.Keys)
	return s.run(&call{prefix: s.prefix, keys: a.Keys, encode: func(buf []byte, p *part) []byte {
		return a.appendValues(redcon.AppendBulkString(a.begin(buf, settleScript, p, 1+p.size()), receipt), p, values)
	}}).First()
}

// Drop discards each key's value and lease, never a mark, unless the write with the Token own
// installs or has settled them. It returns the keys that it did not spare.
func (s *Store) Drop(keys []string, own backend.Token) (dropped []string, err error) {
	receipt := s.receipt(own, keys)
	var mu sync.Mutex
	err = s.run(&call{
		prefix: s.prefix, keys: keys,
		encode: func(buf []byte, p *part) []byte {
			return redcon.AppendBulkString(appendWord(dropScript.begin(buf, p, 2), own), receipt)
		},
		decode: func(p *part, reply link.Reader) {
			mu.Lock()
			defer mu.Unlock()
			for range reply.Len() {
				dropped = append(dropped, keys[p.from+int(reply.Int())])
			}
		},
	}).First()
	return dropped, err
}

// receipt names the proof that a write has settled exactly these keys, or is empty where one command
// cannot leave it. With it, the write's own events spare the values of the writes that followed.
func (s *Store) receipt(token backend.Token, keys []string) string {
	if token == 0 || s.redis.Clustered() || len(keys) > groupSize {
		return ""
	}
	return s.receiptName(token, keys)
}

func (s *Store) receiptName(token backend.Token, keys []string) string {
	sum := uint64(token)
	for _, key := range keys {
		sum += xxhash.Sum64String(key)
	}
	return s.control + "settled:" + strconv.FormatUint(sum, 36)
}
