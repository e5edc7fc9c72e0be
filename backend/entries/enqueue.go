package entries

import (
	"bytes"
	"encoding/binary"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"levee/backend"
	"levee/backend/link"
)

// MaxQueueKeys is the most keys that Enqueue takes: one script must handle them all.
const MaxQueueKeys = 4096

// Peek returns each key's Entry, leasing to the Attempt those that have none. For as long as an
// entry keeps its Token, no write has been queued for its key.
func (q *Queue) Peek(a *Attempt, lease time.Duration) ([]Entry, error) {
	found, err := q.store.Read(a.Keys)
	if err != nil {
		return nil, err
	}
	var keys []string
	var places []int
	for i := range found {
		if found[i].Token == 0 {
			keys, places = append(keys, a.Keys[i]), append(places, i)
		}
	}
	return found, q.store.run(&call{
		prefix: q.store.prefix, keys: keys,
		encode: func(buf []byte, p *part) []byte {
			return redcon.AppendBulkInt(a.begin(buf, peekScript, p, 1), lease.Milliseconds())
		},
		decode: func(p *part, reply link.Reader) {
			reply = bytes.Clone(reply)
			for i := range reply.Len() {
				found[places[p.from+i]] = p.tenure.Decode(reply.Bytes())
			}
		},
	}).First()
}

// Writes is what one Enqueue adds.
type Writes struct {
	Keys  []string
	Token backend.Token
	// Read has each entry's Token at Peek, or is nil if the writes do not depend on the entries.
	Read []backend.Token
	// Values has what readers get until the flush, or no value for a key that is unchanged.
	Values []Value
	// Changes is what Postgres gets, in order, or nil if that is the Values.
	Changes []Addition
	Target  string // where the keyspace's rows are, as Queues returns it
	Limit   int    // of the queue's length; the changes must not exceed it by themselves
	Hold    string // the name of a Duty during which nothing is queued
}

// Addition is one change for Postgres.
type Addition struct {
	Key    int // an index into Keys
	Change Value
}

// Outcome is the result of an Enqueue.
type Outcome byte

// The outcomes. Only Queued has changed anything.
const (
	Queued Outcome = 'q'
	Full   Outcome = 'f'
	Raced  Outcome = 'r' // an entry has changed since Peek or is being written through, or the queue is held
)

// Enqueue adds all the writes to the queue and to their entries, or none.
func (q *Queue) Enqueue(w *Writes) (outcome Outcome, err error) {
	err = q.store.run(&call{
		prefix: q.store.prefix, keys: w.Keys, group: MaxQueueKeys,
		encode: func(buf []byte, p *part) []byte {
			buf = enqueueScript.begin(buf, p, 9+len(w.Values)+2*len(w.Changes))
			for _, arg := range []string{
				q.store.Name(queuesLabel), q.name, q.count, q.large, w.Hold, w.Target, strconv.Itoa(w.Limit), strconv.Itoa(SmallRecord),
			} {
				buf = redcon.AppendBulkString(buf, arg)
			}
			buf = openBulk(buf, 8*len(w.Read))
			for _, token := range w.Read {
				buf = binary.BigEndian.AppendUint64(buf, uint64(token))
			}
			buf = closeBulk(buf)
			for i := range w.Values {
				buf = appendValue(buf, 0, kindPending, w.Token, &w.Values[i])
			}
			return q.appendChanges(buf, w)
		},
		decode: func(_ *part, reply link.Reader) { outcome = Outcome(reply.Bytes()[0]) },
	}).First()
	return outcome, err
}

// appendChanges gives only a key's last change its entry's token, since only that one's flush ends the pending state.
func (q *Queue) appendChanges(buf []byte, w *Writes) []byte {
	last := make([]int, len(w.Keys))
	for i := range w.Changes {
		last[w.Changes[i].Key] = i
	}
	for i := range w.Changes {
		c, token := &w.Changes[i], backend.Token(0)
		if last[c.Key] == i {
			token = w.Token
		}
		buf = appendValue(redcon.AppendBulkString(buf, q.store.prefix+w.Keys[c.Key]), 0, kindPending, token, &c.Change)
	}
	return buf
}
