package postgres

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"levee/backend"
	"levee/internal/config"
)

// Proposal is a read-only keyspace for one table, or the reason why there can be none.
type Proposal struct {
	Keyspace config.Keyspace // has only its Table if there are Obstacles
	// Shape has the Watches that a feed would need, whether or not the server can run one.
	Shape     *backend.Shape
	Obstacles config.Problems
}

// notInPrefix matches what is kept out of a pattern's first segment, so that no two patterns overlap.
var notInPrefix = regexp.MustCompile(`[^\pL\pN_.-]`)

// Propose lists the database's tables and views, other than partitions and those of extensions.
func (db *DB) Propose(ctx context.Context) ([]Proposal, error) {
	server, err := db.server(ctx)
	if err != nil {
		return nil, err
	}
	server.WALLevel = "logical"
	relations, err := db.relations(ctx, "c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition AND "+userSchema+
		" AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')")
	if err != nil {
		return nil, err
	}
	proposals := make([]Proposal, len(relations))
	taken := map[string]bool{"levee": true} // reserved in Redis
	for i := range relations {
		r, p := &relations[i], &proposals[i]
		prefix := r.Name
		if !r.OnPath {
			prefix = r.Schema + "." + r.Name
		}
		for prefix = notInPrefix.ReplaceAllString(prefix, "_"); taken[prefix]; {
			prefix += "_"
		}
		taken[prefix] = true

		p.Keyspace = config.Keyspace{Table: r.SQL, Write: config.WriteOff, Changes: config.ChangesWAL}
		b := binder{db: db, keyspace: &p.Keyspace, server: server}
		s := b.propose(r, prefix)
		if len(b.problems) == 0 {
			if err := b.checkPolicies(ctx, "table", r); err != nil {
				return nil, err
			}
		}
		if len(b.problems) == 0 {
			p.Shape = s.Shape()
		} else {
			p.Keyspace, p.Obstacles = config.Keyspace{Table: r.SQL}, b.problems
		}
	}
	return proposals, nil
}

// propose completes the binder's keyspace, or notes why it cannot.
func (b *binder) propose(r *relation, prefix string) source {
	if !b.checkStorage("table", r) {
		return nil
	}
	if _, ok := r.asStore(); ok {
		b.problem("table", r.SQL+" is a store", "map it with store:")
		return nil
	}
	if !r.MayEnter {
		b.lacks("table", "USAGE", "SCHEMA "+quote(r.Schema))
	}
	if len(r.Keys) == 0 {
		b.problem("table", r.SQL+" has no primary or unique key", "add a primary key, or read it through a query: keyspace")
		return nil
	}
	// If no key is usable, the problem noted is that of the first.
	b.names = r.Keys[max(slices.IndexFunc(r.Keys, r.usable), 0)].Columns
	if strings.ContainsAny(strings.Join(b.names, ""), "{}") {
		b.problem("pattern", "a key column of "+r.SQL+" has a brace in its name", "read it through a query: keyspace")
		return nil
	}
	b.keyspace.Pattern = prefix + ":{" + strings.Join(b.names, "}:{") + "}"

	var readable []string
	for _, c := range r.Columns {
		if c.MaySelect {
			readable = append(readable, c.Name)
		}
	}
	if len(readable) < len(r.Columns) {
		b.keyspace.Columns = readable
	}
	return b.tableOn(r)
}

// usable reports whether placeholders can stand for a unique key's columns.
func (r *relation) usable(key uniqueKey) bool {
	return !slices.ContainsFunc(key.Columns, func(name string) bool {
		c := r.column(name)
		_, err := c.keyKind()
		return err != nil || strings.ContainsAny(name, "{}") || !c.MaySelect
	})
}
