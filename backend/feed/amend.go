package feed

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// publishLockWait outlasts the default deadlock_timeout, after which an autovacuum gives way.
	publishLockWait = "1200ms"
	// publishRetry spaces attempts after a failure, since the feed stands still during each.
	publishRetry = 3 * time.Second
)

// alter runs DDL on the publication, waiting neither long for a lock nor at all for a standby.
func (db *database) alter(ctx context.Context, statements ...string) error {
	return db.send(ctx, func(batch *pgx.Batch) {
		setLocal(batch, "lock_timeout", publishLockWait)
		setLocal(batch, "synchronous_commit", "local")
		for _, sql := range statements {
			batch.Queue(sql)
		}
	})
}

func (db *database) createPublication(ctx context.Context) error {
	name := quoteName(db.publication)
	err := db.alter(ctx, "CREATE PUBLICATION "+name, "COMMENT ON PUBLICATION "+name+" IS "+quoteText(db.mark()))
	if err != nil {
		return fmt.Errorf("create publication %s: %w", name, err)
	}
	return nil
}

// amendments returns the statements that make the publication fit the shapes. It lists leaves and not
// their partitioned parents, so that a new partition is checked before it is published. Tables that no
// shape needs go only if prune is set.
func (c *catalog) amendments(prune bool) []string {
	p := &c.publication
	if !p.Owned || p.AllTables {
		return nil
	}
	var statements []string
	needed, harmed := map[uint32]bool{}, map[uint32]bool{}
	for _, shape := range c.shapes {
		fit := len(c.unfit(shape)) == 0
		for _, leaf := range c.leaves(shape) {
			harmed[leaf.ID] = c.harmedByPublishing(leaf)
			for _, id := range leaf.Lineage {
				needed[id] = true
			}
		}
		for _, leaf := range c.unpublished(shape) {
			if fit && leaf.Owned {
				statements = append(statements, "ALTER PUBLICATION "+p.name+" ADD TABLE ONLY "+leaf.Name)
			}
		}
	}
	for id, members := range p.members {
		for _, m := range members {
			if p.Managed && m.Listed && (harmed[id] || prune && !needed[id]) {
				statements = append(statements, "ALTER PUBLICATION "+p.name+" DROP TABLE ONLY "+m.Name)
			}
		}
	}
	slices.Sort(statements)
	return slices.Compact(statements)
}

// survey brings the publication in line with the mandate, and returns the catalog as it then is.
func (s *session) survey(ctx context.Context, m *mandate) (*catalog, error) {
	c, err := s.db.readCatalog(ctx, s.version, m.shapes)
	if err != nil || !m.leading {
		return c, err
	}
	if !c.publication.exists() {
		if err := s.db.createPublication(ctx); err != nil {
			return nil, err
		}
		if c, err = s.db.readCatalog(ctx, s.version, m.shapes); err != nil {
			return nil, err
		}
	}
	// A second stream may serve a deployment on another Redis, whose tables are unknown here.
	if !s.amend(ctx, c.amendments(m.complete && c.server.Streams == 1)) {
		return c, nil
	}
	return s.db.readCatalog(ctx, s.version, m.shapes)
}

// amend runs each statement by itself, so that one table cannot hold back the others.
// It reports whether any took effect.
func (s *session) amend(ctx context.Context, statements []string) (changed bool) {
	if len(statements) == 0 {
		clear(s.refused)
	}
	// Those never refused come first, then those refused longest ago.
	slices.SortStableFunc(statements, func(a, b string) int { return s.refused[a].Compare(s.refused[b]) })
	for _, sql := range statements {
		if time.Since(s.refused[sql]) < publishRetry {
			break
		}
		err := s.db.alter(ctx, sql)
		if err == nil {
			s.log.Info("change feed altered its publication", "sql", sql)
			changed = true
			continue
		}
		if s.refused[sql].IsZero() {
			s.log.Warn("change feed cannot alter its publication yet", "sql", sql, "error", err)
		}
		s.refused[sql] = time.Now()
		if code := sqlState(err); code == "" || code == codeLockTimeout {
			break
		}
	}
	return changed
}
