package policy

import (
	"fmt"

	"levee/backend/entries"
	"levee/internal/config"
)

// OwnerLabel names the note that binds a namespace to one database.
const OwnerLabel = "database"

// claimNamespace binds the namespace to this database, and fails if it is bound to another.
// With a server down it cannot tell; a stamp holds the database's identity, so no row is ever mixed up.
func (c *Cache) claimNamespace() error {
	database := c.database.Load()
	if database == nil {
		return nil
	}
	_ = c.redis.InitNote(c.redis.Name(OwnerLabel), *database) // a full Redis refuses this, but still answers below
	return CheckNamespace(c.redis, c.cfg.Namespace, *database)
}

// CheckNamespace fails if Redis says that the namespace is bound to another database.
func CheckNamespace(redis *entries.Store, namespace, database string) error {
	if owner, _ := redis.Note(redis.Name(OwnerLabel)); owner == nil || string(owner) == database {
		return nil
	}
	return config.Problems{{
		Path:    "namespace",
		Message: fmt.Sprintf("in this Redis, the namespace %q is bound to another database", namespace),
		Fix:     "give this deployment a namespace of its own, or run `levee uninstall` if the other one is gone",
	}}
}
