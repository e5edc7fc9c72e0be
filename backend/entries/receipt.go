package entries

import "levee/backend"

// Settled reports which writes have a receipt. One that cannot be read counts as missing.
func (s *Store) Settled(writes []backend.Write) []bool {
	names, settled := make([]string, len(writes)), make([]bool, len(writes))
	if s.redis.Clustered() {
		return settled
	}
	for i, w := range writes {
		names[i] = s.receiptName(w.Token, w.Keys)
	}
	s.get("", names, false, func(i int, raw []byte, _ *Tenure) { settled[i] = raw != nil })
	return settled
}
