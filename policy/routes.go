package policy

import "levee/internal/keys"

// routes sends keys to keyspaces. It is immutable.
type routes struct {
	router *keys.Router
	all    []*Keyspace // in the order of the router, with those that pass through
	backed []*Keyspace
}

func newRoutes(all []*Keyspace) *routes {
	r := &routes{all: all}
	codecs := make([]*keys.Codec, len(all))
	for i, k := range all {
		codecs[i] = k.loose
		if b := k.binding.Load(); b != nil {
			codecs[i] = b.codec
		}
		if !k.cfg.Passthrough {
			r.backed = append(r.backed, k)
		}
	}
	r.router = keys.NewRouter(codecs)
	return r
}

// Route returns the keyspace of a key, or nil if the key passes through.
func (c *Cache) Route(key []byte) *Keyspace {
	r := c.routes.Load()
	if i := r.router.Match(key); i >= 0 && !r.all[i].cfg.Passthrough {
		return r.all[i]
	}
	return nil
}

// Keyspaces returns the Postgres-backed keyspaces. The caller must not modify the slice.
func (c *Cache) Keyspaces() []*Keyspace { return c.routes.Load().backed }
