package entries

import (
	"bytes"
	"cmp"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"levee/backend"
	"levee/backend/link"
)

// Change is one change in a Queue, or among its dead letters.
type Change struct {
	ID    ID // of its record
	Key   string
	Token backend.Token
	Value
	Reason string // why Postgres refused it
}

// SmallRecord is the most bytes of names and changes in a record that is not large.
const SmallRecord = 64 << 10

// Read returns the changes of up to that many records that follow the one with the ID after (from the oldest,
// if it is empty) and do not follow through. Only the last of those records may be large.
func (q *Queue) Read(after, through ID, records int) ([]*Change, error) {
	for {
		large, err := q.edge("XRANGE", q.large, after.following(), string(through))
		if err != nil {
			return nil, err
		}
		changes, err := q.read(q.name, after, cmp.Or(large, through), records)
		if len(changes) > 0 || err != nil || large == "" {
			return changes, err
		}
		after = large // that record has left the queue
	}
}

// Oldest returns the ID of the queue's first record, which is empty if there is none.
func (q *Queue) Oldest() (ID, error) { return q.edge("XRANGE", q.name, "-", "+") }

// Newest returns the ID of the queue's last record, which is empty if there is none.
func (q *Queue) Newest() (ID, error) { return q.edge("XREVRANGE", q.name, "+", "-") }

func (q *Queue) edge(command, stream, from, to string) (ID, error) {
	reply, err := q.store.command(stream, command, stream, from, to, "COUNT", "1")
	reply.Len()
	reply.Len()
	return ID(reply.Bytes()), err
}

func (q *Queue) read(stream string, after, through ID, records int) (changes []*Change, err error) {
	reply, err := q.store.command(stream, "XRANGE", stream, after.following(), string(through), "COUNT", strconv.Itoa(records))
	for range reply.Len() {
		reply.Len()
		id := ID(reply.Bytes())
		record := make([]Change, reply.Len()/2)
		for i := range record {
			key, isChange := bytes.CutPrefix(reply.Bytes(), []byte(q.store.prefix))
			if value := reply.Bytes(); isChange {
				entry := decode(value)
				record[i] = Change{ID: id, Key: string(key), Token: entry.Token, Value: entry.Value}
				changes = append(changes, &record[i])
			} else if len(changes) > 0 {
				changes[len(changes)-1].Reason = string(value)
			}
		}
	}
	return changes, err
}

// Begin notes that the records up to last are about to be committed.
func (q *Queue) Begin(last ID) error {
	err := q.store.SetNote(q.begun, string(last))
	if link.Code(err) == "OOM" {
		return nil // a full Redis needs the flush more than the note
	}
	return err
}

// Begun returns the last record that a flusher may have committed without living to dequeue it.
// Repeating fewer records than that would set rows back for a while.
func (q *Queue) Begun() (ID, error) {
	last, err := q.store.Note(q.begun)
	return ID(last), err
}

// Vouch leaves the receipt of a flush's transaction, so that the feed passes over it. That is safe ahead of
// the commit: its keys are pending until Dequeue, which replaces their entries. Without it, the feed only has more to do.
func (q *Queue) Vouch(w backend.Write, lasts time.Duration) {
	name := q.store.receiptName(w.Token, w.Keys)
	_, _ = q.store.command(name, "SET", name, "", "PX", strconv.FormatInt(lasts.Milliseconds(), 10))
}

// Flush is the outcome of sending the head of a Queue to Postgres.
type Flush struct {
	Attempt                 // the distinct keys
	Last    []backend.Token // per key, of its last flushed change
	Values  []Value         // per key, what Postgres stored, if that is known
	Through ID              // the last flushed record
	Changes int             // how many those records hold
	Refused map[int]string  // reasons, by the change's place among them
}

// Dequeue takes a Flush's changes from the queue, and ends the pending state of the entries that no later
// write has replaced. It does nothing, and returns false, if the Duty has changed hands.
func (q *Queue) Dequeue(duty Duty, f *Flush) (done bool, err error) {
	err = q.store.run(&call{
		prefix: q.store.prefix, keys: f.Keys, group: len(f.Keys),
		encode: func(buf []byte, p *part) []byte {
			buf = redcon.AppendBulkString(dequeueScript.begin(buf, p, 10+2*len(f.Keys)+2*len(f.Refused)), duty.Name)
			buf = appendWord(appendWord(buf, duty.Holder), f.Token)
			for _, arg := range []string{q.name, string(f.Through), q.dead, q.standing, q.count, q.large, strconv.Itoa(f.Changes)} {
				buf = redcon.AppendBulkString(buf, arg)
			}
			for i := range f.Keys {
				buf = appendValue(appendWord(buf, f.Last[i]), f.Stamp^p.tenure.incarnation, kindValue, f.Token, &f.Values[i])
			}
			for place, reason := range f.Refused {
				buf = redcon.AppendBulkString(redcon.AppendBulkInt(buf, int64(place)), reason)
			}
			return buf
		},
		decode: func(_ *part, reply link.Reader) { done = reply.Int() == 1 },
	}).First()
	return done, err
}
