package policy

import (
	"levee/backend"
	"levee/backend/entries"
)

// Cell is one key as a command sees it: its state, and for a write the means to change it.
type Cell struct {
	Space *Keyspace
	Key   []byte // in its one spelling; the caller's, and unchanged until the request is done
	backend.Row
	// Now is Postgres's clock, in Unix milliseconds. A read sets it for a Row that expires;
	// a write sets it for a Step that needs the clock or the row.
	Now int64
	// Err is why a read has no Row. A Step sets it to fail its Txn.
	Err error

	// A read is in one stage at a time, whose goroutine owns the Cell.
	client    *Client
	copy      *nearCopy // the near cache's answer: the key's copy, or the page that rules the key out
	spare     *nearCopy // to be given back
	base      *base     // what copy, if it is a patch, is to be laid over
	proven    bool      // a barrier has returned since copy was found
	passed    bool      // the filter has said "maybe"
	desperate bool      // Postgres is down, so the feed's lag no longer counts against a copy

	touched bool // the running Step has called Put or Delete
}

// Put gives the key a value and an expiry (0 for none). Where the keyspace's Shape has Fields, value is
// a JSON object of the columns to set. The Cell keeps value. A value that does not fit fails the Txn.
func (c *Cell) Put(value []byte, expires int64) {
	c.Row, c.touched = backend.Row{Exists: true, Value: value, Expires: expires}, true
}

// Delete removes the key.
func (c *Cell) Delete() { c.Row, c.touched = backend.Row{}, true }

// Release ends the use of a Cell that has been read, and of its Value. It is optional, and saves garbage.
func (c *Cell) Release() {
	if c.spare != nil && cap(c.spare.value) <= largestSpare {
		spareCopies.Put(c.spare)
	}
	*c = Cell{}
}

// take answers the Cell from a copy of its key.
func (c *Cell) take(from *nearCopy, now entries.Instant) {
	c.Row = backend.Row{Exists: from.exists, Value: from.value, Expires: from.expires}
	if c.Expires == 0 {
		return
	}
	if c.Now = c.Expires - int64(from.dies-now); c.Now >= c.Expires {
		c.Row = backend.Row{} // only a pending copy outlasts its key
	}
}
