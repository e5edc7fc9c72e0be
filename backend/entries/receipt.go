package entries

import "levee/backend"

// Settled reports which writes have a receipt. One that cannot be read counts as missing.
func (s *Store) Settled(writes []backend.Write) []bool {
	var names []string
	var places []int
	for i, w := range writes {
		if name := s.receipt(w.Token, w.Keys); name != "" {
			names, places = append(names, name), append(places, i)
		}
	}
	settled := make([]bool, len(writes))
	s.get("", names, false, func(i int, raw []byte, _ *Tenure) { settled[places[i]] = raw != nil })
	return settled
}
