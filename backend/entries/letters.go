package entries

import (
	"github.com/tidwall/redcon"

	"levee/backend/link"
)

var forgetScript = loadScript("forget", true)

// Letter is a change that Postgres has refused.
type Letter struct {
	*Change
	// Overtaken is set once Postgres has taken a later change of the same key.
	Overtaken bool
}

// DeadLetters returns up to limit letters that follow the one with that ID, or the oldest if it is empty.
func (q *Queue) DeadLetters(after ID, limit int) ([]Letter, error) {
	changes, err := q.read(q.dead, after, "+", limit)
	if len(changes) == 0 {
		return nil, err
	}
	keys := make([]string, len(changes))
	for i := range changes {
		keys[i] = changes[i].Key
	}
	reply, err := q.onStanding("HMGET", keys)
	firsts := readStrings(&reply)
	letters := make([]Letter, len(firsts))
	for i, first := range firsts {
		letters[i] = Letter{changes[i], first == "" || ID(first).After(changes[i].ID)}
	}
	return letters, err
}

// Overtake notes that Postgres has taken changes of some keys, which did not pass through the queue.
func (q *Queue) Overtake(keys []string) (err error) {
	if len(keys) > 0 {
		_, err = q.onStanding("HDEL", keys)
	}
	return err
}

func (q *Queue) onStanding(command string, keys []string) (link.Reader, error) {
	args := []string{command, q.standing}
	for _, key := range keys {
		args = append(args, q.store.prefix+key)
	}
	return q.store.command(q.standing, args...)
}

// LastLetter returns the ID of the newest dead letter, which is empty if there is none.
func (q *Queue) LastLetter() (ID, error) { return q.edge("XREVRANGE", q.dead, "+", "-") }

// Forget removes dead letters.
func (q *Queue) Forget(ids []ID) error {
	if len(ids) == 0 {
		return nil
	}
	return q.store.run(&call{keys: []string{q.dead, q.standing}, encode: func(buf []byte, p *part) []byte {
		buf = forgetScript.begin(buf, p, len(ids))
		for _, id := range ids {
			buf = redcon.AppendBulkString(buf, string(id))
		}
		return buf
	}}).First()
}

// DeadLen counts the dead letters.
func (q *Queue) DeadLen() (int64, error) { return q.length(q.dead) }
