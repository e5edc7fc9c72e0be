package feed

import (
	"context"
	_ "embed"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"levee/backend"
)

//go:embed tables.sql
var tablesSQL string

//go:embed definitions.sql
var definitionsSQL string

// The values of pg_class.relkind that can be followed.
const (
	kindTable       = "r"
	kindPartitioned = "p"
)

// table is a watched table, or one of its partitions or inheritors.
type table struct {
	Watch       int // its root's place in the query
	ID          uint32
	Name        string // qualified and quoted for SQL
	Kind        string
	Logged      bool
	Owned       bool
	Lineage     []uint32 // its own ID, and those of the partitioned tables above it
	Columns     []string
	Generated   []string
	HasIdentity bool
	Identity    []string // the columns whose old values the stream carries
	KeyIdentity bool     // the identity is the primary key, which every new partition gets too
	Stamp       string   // changes with any DDL that can change a row's value
}

type tableName struct{ schema, table string }

// catalog is one reading of all that decides whether and how shapes can be followed.
type catalog struct {
	shapes      []*backend.Shape // for which it was read
	server      server
	publication publication
	definitions string // read only if a shape runsUsersSQL
	slots       []slot
	trees       map[tableName][]table // the root first
}

func (c *catalog) tree(watch backend.Watch) []table {
	return c.trees[tableName{watch.Schema, watch.Table}]
}

// leaves returns the tables that hold a shape's rows.
func (c *catalog) leaves(shape *backend.Shape) []table {
	var leaves []table
	for _, watch := range shape.Watches {
		for _, t := range c.tree(watch) {
			if t.Kind != kindPartitioned {
				leaves = append(leaves, t)
			}
		}
	}
	return leaves
}

// origin names the history that a stream's positions belong to. No stream outlives a change in it.
func (c *catalog) origin(s *stream) string {
	var members string
	if c.server.missesAddedTables() {
		members = fmt.Sprint(c.publication.members)
	}
	return backend.Digest(c.server.Run, s.epoch, members, c.publication.Attachments)
}

// coverage changes whenever the stream may have gained or lost one of the shape's tables.
func (c *catalog) coverage(shape *backend.Shape) string {
	parts := []string{c.publication.Stamp}
	for _, leaf := range c.leaves(shape) {
		parts = append(parts, fmt.Sprint(leaf.ID, leaf.Lineage, c.publication.covering(leaf)))
	}
	return backend.Digest(parts...)
}

// fingerprint changes whenever the shape's values may have changed with no event in the stream.
func (c *catalog) fingerprint(shape *backend.Shape) string {
	parts := []string{c.coverage(shape), c.server.TimeZone}
	for _, watch := range shape.Watches {
		for _, t := range c.tree(watch) {
			parts = append(parts, t.Stamp)
		}
	}
	if runsUsersSQL(shape) {
		parts = append(parts, c.definitions)
	}
	return backend.Digest(parts...)
}

// runsUsersSQL reports whether a query or a policy decides a shape's values.
func runsUsersSQL(shape *backend.Shape) bool { return shape.Kind == backend.KindQuery || shape.Partial }

// readCatalog needs a server of a supported version.
func (db *database) readCatalog(ctx context.Context, version int, shapes []*backend.Shape) (*catalog, error) {
	c := &catalog{shapes: shapes, trees: map[tableName][]table{}}
	var schemas, names []string
	for _, shape := range shapes {
		for _, watch := range shape.Watches {
			name := tableName{watch.Schema, watch.Table}
			if _, listed := c.trees[name]; !listed {
				c.trees[name] = nil
				schemas, names = append(schemas, watch.Schema), append(names, watch.Table)
			}
		}
	}
	var tables []table
	err := db.send(ctx, func(batch *pgx.Batch) {
		setLocal(batch, "jit", "off")                               // the planner overestimates recursion by far
		setLocal(batch, "plan_cache_mode", "force_generic_plan")    // planning takes far longer than running
		batch.Queue("SELECT set_config('search_path', NULL, true)") // a pooler's session may hold another client's
		db.queueServer(batch, &c.server)
		db.queuePublication(batch, version, &c.publication)
		batch.Queue(slotsSQL).Query(collect(&c.slots))
		batch.Queue(tablesSQL, schemas, names).Query(collect(&tables))
		if slices.ContainsFunc(shapes, runsUsersSQL) {
			batch.Queue(definitionsSQL).QueryRow(scalar(&c.definitions))
		}
	})
	if err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	for _, t := range tables {
		name := tableName{schemas[t.Watch], names[t.Watch]}
		c.trees[name] = append(c.trees[name], t)
	}
	return c, nil
}
