package entries

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/tidwall/redcon"

	"levee/backend"
	"levee/backend/link"
)

// recordGroup keeps one command on large records short.
const recordGroup = 64

// Record is a Redis string of a stamp and a body: a keyspace's state, or a page of its filter.
// Written under another incarnation of the primary, it reads back with another Stamp.
type Record struct {
	Stamp uint64
	Body  []byte // nil where there is no record
}

func (t *Tenure) record(raw []byte) Record {
	if len(raw) < 8 {
		return Record{}
	}
	return Record{binary.BigEndian.Uint64(raw) ^ t.incarnation, append([]byte{}, raw[8:]...)}
}

func appendRecord(buf []byte, t *Tenure, r Record) []byte {
	if r.Body == nil {
		return closeBulk(openBulk(buf, 0))
	}
	buf = binary.BigEndian.AppendUint64(openBulk(buf, 8+len(r.Body)), r.Stamp^t.incarnation)
	return closeBulk(append(buf, r.Body...))
}

// FetchRecords is Fetch for records, by their whole names.
func (s *Store) FetchRecords(names []string, each func(i int, r Record, t *Tenure)) Errors {
	return s.get("", names, true, func(i int, raw []byte, t *Tenure) { each(i, t.record(raw), t) })
}

// ReadRecords reads records without tracking.
func (s *Store) ReadRecords(names []string) ([]Record, error) {
	records := make([]Record, len(names))
	return records, s.get("", names, false, func(i int, raw []byte, t *Tenure) { records[i] = t.record(raw) }).First()
}

// PutRecords writes the same record under each name.
func (s *Store) PutRecords(names []string, r Record) error {
	return s.run(&call{keys: names, group: 1, encode: func(buf []byte, p *part) []byte {
		return appendRecord(p.appendNames(redcon.AppendBulkString(redcon.AppendArray(buf, 3), "SET")), p.tenure, r)
	}}).First()
}

// SwapRecords replaces each record that still equals its old one, and reports which did.
func (s *Store) SwapRecords(names []string, old, next []Record) ([]bool, error) {
	swapped := make([]bool, len(names))
	return swapped, s.run(&call{
		keys: names, group: recordGroup,
		encode: func(buf []byte, p *part) []byte {
			buf = swapScript.begin(buf, p, 2*p.size())
			for i := p.from; i < p.to; i++ {
				buf = appendRecord(appendRecord(buf, p.tenure, old[i]), p.tenure, next[i])
			}
			return buf
		},
		decode: func(p *part, reply link.Reader) {
			for i := range reply.Len() {
				swapped[p.from+i] = reply.Int() == 1
			}
		},
	}).First()
}

// SetBits sets bits[i] in the body of the record names[i], numbered as by SETBIT, and reports where all were
// set before. Where there is no record this leaves one with no valid stamp. A Redis that is too full
// to take them loses the record instead.
func (s *Store) SetBits(names []string, bits [][]uint64) ([]bool, error) {
	known := make([]bool, len(names))
	return known, s.run(&call{
		keys: names, group: 1,
		encode: func(buf []byte, p *part) []byte {
			if p.full {
				return link.AppendCommand(buf, "DEL", names[p.from])
			}
			buf = p.appendNames(redcon.AppendBulkString(redcon.AppendArray(buf, 2+4*len(bits[p.from])), "BITFIELD"))
			for _, bit := range bits[p.from] {
				buf = redcon.AppendBulkUint(append(buf, "$3\r\nSET\r\n$2\r\nu1\r\n"...), 64+bit)
				buf = append(buf, "$1\r\n1\r\n"...)
			}
			return buf
		},
		decode: func(p *part, reply link.Reader) {
			if known[p.from] = !p.full; known[p.from] {
				for range reply.Len() {
					known[p.from] = reply.Int() == 1 && known[p.from]
				}
			}
		},
	}).First()
}

// Delete removes Redis keys by their whole names.
func (s *Store) Delete(names []string) error { return s.unlink("", names) }

func (s *Store) unlink(prefix string, keys []string) error {
	return s.run(&call{prefix: prefix, keys: keys, encode: func(buf []byte, p *part) []byte {
		return p.appendNames(redcon.AppendBulkString(redcon.AppendArray(buf, 1+p.size()), "UNLINK"))
	}}).First()
}

// Duty is a job that one proxy at a time should do. Its Holder is new each time that it is taken.
type Duty struct {
	Name   string
	Holder backend.Token
}

// Take takes a Duty for d if nobody has it. That works on a full Redis too, which only a flush may relieve.
func (s *Store) Take(duty Duty, d time.Duration) bool { return s.holdDuty(takeScript, duty, d) }

// Keep reports whether a Duty has been its Holder's without a break, and lets it end d from now.
func (s *Store) Keep(duty Duty, d time.Duration) bool { return s.holdDuty(keepScript, duty, d) }

func (s *Store) holdDuty(by *script, duty Duty, d time.Duration) (held bool) {
	s.run(&call{
		keys: []string{duty.Name},
		encode: func(buf []byte, p *part) []byte {
			return redcon.AppendBulkInt(appendWord(by.begin(buf, p, 2), duty.Holder), d.Milliseconds())
		},
		decode: func(_ *part, reply link.Reader) { held = reply.Int() == 1 },
	})
	return held
}

// Note returns a plain string, or nil.
func (s *Store) Note(name string) ([]byte, error) {
	reply, err := s.command(name, "GET", name)
	return slices.Clone(reply.Bytes()), err
}

// SetNote stores a plain string.
func (s *Store) SetNote(name, text string) error {
	_, err := s.command(name, "SET", name, text)
	return err
}

// InitNote stores a plain string unless there is one.
func (s *Store) InitNote(name, text string) error {
	_, err := s.command(name, "SET", name, text, "NX")
	return err
}
