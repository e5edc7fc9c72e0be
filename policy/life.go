package policy

import (
	"math/rand/v2"

	"levee/backend"
	"levee/backend/entries"
	"levee/internal/config"
)

// softShare is the part of a copy's life after which a read starts its refresh.
const softShare = 0.8

// cacheable returns a row as Redis should keep it, or no value.
func (k *Keyspace) cacheable(row backend.Row, now, at int64) entries.Value {
	if row.Unfollowed || !row.Exists && !k.negatives.Allow() {
		return entries.Value{}
	}
	return lifeOf(k.cfg, row, now, at, rand.Float64())
}

// lifeOf gives a row its deadlines. Postgres's clock showed now when the row was read, and Redis's showed at
// some time before that, so every deadline errs on the early side. chance is in [0, 1).
func lifeOf(cfg *config.Keyspace, row backend.Row, now, at int64, chance float64) entries.Value {
	ttl := cfg.TTL
	if !row.Exists && (ttl == config.Never || cfg.NegativeTTL < ttl) {
		ttl = cfg.NegativeTTL
	}
	v := entries.Value{Row: row, Born: at, Soft: entries.Forever, Hard: entries.Forever}
	if ttl != config.Never {
		life := float64(ttl.Milliseconds()) * (1 - cfg.Jitter*chance)
		v.Hard = at + int64(life)
		if cfg.Rebuild == config.RebuildBackground {
			v.Soft = at + int64(life*softShare)
		}
	}
	if row.Expires != 0 {
		// Only Postgres declares a key expired, so the copy ends earlier by more than the clocks can drift apart.
		left := min(row.Expires-now, 1<<62)
		v.Dies = at + left
		v.Hard = min(v.Hard, v.Dies-left/1000-10)
	}
	if v.Hard <= at {
		return entries.Value{}
	}
	return v
}
