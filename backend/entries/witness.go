package entries

import (
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/redcon"

	"levee/backend"
	"levee/backend/link"
)

var witnessScript = loadScript("witness", true)

// Witness stands in for the version that an absent row lacks. It is a random record beside the key's entry,
// shared by all who watch the key, and dismissed by whatever may take a row of that key away. 0 is none.
type Witness uint64

func (t *Tenure) witness(raw []byte) Witness {
	if raw == nil {
		return 0
	}
	return Witness((xxhash.Sum64(raw) ^ t.incarnation) | 1) // a replica may bring back one that was dismissed
}

func (s *Store) witnessPrefix() string { return s.control + "watch:" }

// Summon returns each key's Witness, made from token if it has none, and lets it last for d from now.
func (s *Store) Summon(keys []string, token backend.Token, d time.Duration) ([]Witness, error) {
	found := make([]Witness, len(keys))
	return found, s.run(&call{
		prefix: s.witnessPrefix(), keys: keys,
		encode: func(buf []byte, p *part) []byte {
			return redcon.AppendBulkInt(appendWord(witnessScript.begin(buf, p, 2), token), d.Milliseconds())
		},
		decode: func(p *part, reply link.Reader) {
			for i := range reply.Len() {
				found[p.from+i] = p.tenure.witness(reply.Bytes())
			}
		},
	}).First()
}

// Witnesses returns each key's Witness.
func (s *Store) Witnesses(keys []string) ([]Witness, error) {
	found := make([]Witness, len(keys))
	return found, s.get(s.witnessPrefix(), keys, false, func(i int, raw []byte, t *Tenure) { found[i] = t.witness(raw) }).First()
}

// Dismiss removes each key's Witness.
func (s *Store) Dismiss(keys []string) error { return s.unlink(s.witnessPrefix(), keys) }
