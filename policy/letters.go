package policy

import (
	"time"

	"levee/backend"
	"levee/backend/entries"
)

// letterPage is how many dead letters are read at a time.
const letterPage = 128

// DeadLetter is a write-behind write that Postgres has refused.
type DeadLetter struct {
	Key    string
	Value  []byte // nil for a delete
	Reason string
	At     time.Time
}

// roomForLetters fails while the dead letters are at their bound. None is ever dropped, so writes must stop.
func (k *Keyspace) roomForLetters() error {
	if k.backlog.Load().dead < int64(k.cfg.MaxBacklog) {
		return nil
	}
	dead, _ := k.queue.DeadLen() // they may just have been cleared; if Redis fails, so will the write
	if dead < int64(k.cfg.MaxBacklog) {
		return nil
	}
	return backend.Errorf(backend.Refused,
		"%d dead letters of %q have reached max_backlog: clear them with LEVEE DEADLETTERS RETRY or DISCARD", dead, k.cfg.Pattern)
}

// DeadLetters returns a keyspace's oldest dead letters.
func (k *Keyspace) DeadLetters(limit int) ([]DeadLetter, error) {
	found, err := k.queue.DeadLetters("", limit)
	letters := make([]DeadLetter, len(found))
	for i, l := range found {
		if l.Overtaken {
			l.Reason += " (overtaken by a later write, so RETRY leaves it)"
		}
		letters[i] = DeadLetter{l.Key, l.Value.Value, l.Reason, time.UnixMilli(l.ID.Time())}
	}
	return letters, unchanged(err)
}

// ClearDeadLetters removes the dead letters that there are now, oldest first, and counts them. With retry,
// each is first queued again, and one stays if it would undo a later write or no longer fits the table.
func (k *Keyspace) ClearDeadLetters(retry bool) (cleared int64, err error) {
	due, last, err := k.lettersDue(retry)
	if err != nil || len(due) == 0 {
		return 0, unchanged(err)
	}
	err = k.eachLetterPage(last, func(page []entries.Letter) (failed error) {
		var ids []entries.ID
		for _, l := range page {
			if !due[l.ID] {
				continue
			}
			if retry {
				failed = k.cache.writeOne(k.replay(l.Change))
			}
			if failed == nil {
				ids = append(ids, l.ID)
			} else if !isOwnFault(failed) {
				break
			}
			failed = nil
		}
		cleared += int64(len(ids))
		if err := k.queue.Forget(ids); err != nil {
			return err
		}
		return failed
	})
	return cleared, err
}

// lettersDue picks the letters to clear. That comes first, since each retry overtakes its key's other letters.
func (k *Keyspace) lettersDue(retry bool) (due map[entries.ID]bool, last entries.ID, err error) {
	if dead, err := k.queue.DeadLen(); dead == 0 {
		return nil, "", err
	}
	if retry {
		if err := k.readyToRetry(); err != nil {
			return nil, "", err
		}
	}
	if last, err = k.queue.LastLetter(); err != nil {
		return nil, "", err
	}
	due = map[entries.ID]bool{}
	return due, last, k.eachLetterPage(last, func(page []entries.Letter) error {
		for _, l := range page {
			due[l.ID] = !retry || !l.Overtaken
		}
		return nil
	})
}

func (k *Keyspace) readyToRetry() error {
	switch {
	case !k.behind():
		return backend.Errorf(backend.Refused, "the dead letters of %q can be retried only under write: behind", k.cfg.Pattern)
	case k.binding.Load() == nil:
		return k.unbound()
	}
	if err := k.fitToQueue(); err != nil {
		return err
	}
	return k.sync(k.cache.ctx) // a write that is still queued may overtake a letter
}

// eachLetterPage visits the dead letters, at least as far as last.
func (k *Keyspace) eachLetterPage(last entries.ID, visit func([]entries.Letter) error) error {
	for at := entries.ID(""); last.After(at); {
		page, err := k.queue.DeadLetters(at, letterPage)
		if len(page) == 0 {
			return err
		}
		if err := visit(page); err != nil {
			return err
		}
		at = page[len(page)-1].ID
	}
	return nil
}
