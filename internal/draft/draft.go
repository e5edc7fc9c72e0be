// Package draft writes a commented settings file for an existing database.
package draft

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"levee/backend"
	"levee/backend/feed"
	"levee/backend/postgres"
	"levee/internal/config"
)

// draft is what the database has shown, and the text that is made of it.
type draft struct {
	proposals []postgres.Proposal
	noFeed    config.Problems   // why the database can have no change feed
	unfed     []config.Problems // by proposal: why its table cannot be in the feed
	text      strings.Builder
}

// Settings returns a file for cfg's servers, with a read-only keyspace for each table that can be mapped.
func Settings(ctx context.Context, cfg *config.Config) (string, error) {
	cfg.Postgres.StatementTimeout = time.Minute // one query describes every table
	db, err := postgres.Open(cfg.Postgres, slog.New(slog.DiscardHandler))
	if err != nil {
		return "", err
	}
	defer db.Close()
	proposals, err := db.Propose(ctx)
	if err != nil {
		return "", err
	}
	shapes := make([]*backend.Shape, len(proposals))
	for i, p := range proposals {
		shapes[i] = p.Shape
	}
	problems, err := feed.Check(ctx, cfg, shapes)
	if err != nil {
		return "", err
	}
	d := &draft{proposals: proposals, unfed: make([]config.Problems, len(proposals))}
	for _, p := range problems {
		var i int
		switch _, err := fmt.Sscanf(p.Path, "keyspaces[%d]", &i); {
		case p.Warning:
		case err == nil:
			d.unfed[i] = append(d.unfed[i], p)
		default:
			d.noFeed = append(d.noFeed, p)
		}
	}
	return d.yaml(cfg), nil
}

func (d *draft) yaml(cfg *config.Config) string {
	d.line("# Levee's settings. After a change, run: levee check --config FILE")
	d.line("listen: " + cfg.Listen + "   # point Redis clients here")
	d.line("admin: " + cfg.Admin + "    # status page, /metrics, /healthz and /readyz")
	d.line("namespace: " + cfg.Namespace + "         # names the cache's keys, the slot and the publication; one per database")
	d.line("\nredis:")
	if d.url(string(cfg.Redis.URL), "REDIS_URL") {
		d.line("  password: ${REDIS_PASSWORD}")
	}
	d.line("\npostgres:")
	if d.url(string(cfg.Postgres.URL), "DATABASE_URL") {
		d.line("  # The password is left out: set PGPASSWORD, use ~/.pgpass, or write url: ${DATABASE_URL}")
	}

	if d.noFeed != nil {
		d.line("\n# Every keyspace has changes: none, so a change made by SQL shows only after its ttl (30m).")
		d.line("# To see changes within milliseconds, fix this and remove those lines:")
		d.explain("", d.noFeed)
	}
	d.line(`
# Each keyspace is read-only: GET shows a row as JSON, and HGETALL as a hash. To one, you can add
#   write: through       SET and HSET commit to the table
#   delete: true         DEL removes the row
#   columns: [a, b]      show and write only these columns
#   ttl: 30m             how long a copy is cached
keyspaces:`)
	for i, p := range d.proposals {
		if p.Obstacles == nil {
			d.keyspace(p.Keyspace, d.unfed[i])
		}
	}
	d.line(`  # Every other key goes to Redis. To keep such keys in Postgres, write store: levee_kv instead.
  - pattern: "{key}"
    passthrough: true`)

	if slices.ContainsFunc(d.proposals, func(p postgres.Proposal) bool { return p.Obstacles != nil }) {
		d.line("\n# Not mapped:")
	}
	for _, p := range d.proposals {
		for _, obstacle := range p.Obstacles {
			if !strings.Contains(obstacle.Message, p.Keyspace.Table) {
				obstacle.Message = p.Keyspace.Table + ": " + obstacle.Message
			}
			d.explain("", config.Problems{obstacle})
		}
	}
	return d.text.String()
}

func (d *draft) keyspace(k config.Keyspace, unfed config.Problems) {
	d.line("  - pattern: " + yamlText(k.Pattern))
	d.line("    table: " + yamlText(k.Table))
	if k.Columns != nil {
		names := make([]string, len(k.Columns))
		for i, name := range k.Columns {
			names[i] = strconv.Quote(literal(name))
		}
		d.line("    columns: [" + strings.Join(names, ", ") + "]   # those that the role may read")
	}
	if d.noFeed != nil || unfed != nil {
		d.line("    changes: none")
		d.explain("    ", unfed)
	}
	d.line("")
}

// url writes a server's URL, and reports whether it had to leave a password out.
func (d *draft) url(address, variable string) (needsPassword bool) {
	public := withoutPassword(address)
	if public != address && address == os.Getenv(variable) {
		d.line("  url: ${" + variable + "}")
		return false
	}
	d.line("  url: " + yamlText(public))
	return public != address
}

func (d *draft) explain(indent string, problems config.Problems) {
	for _, p := range problems {
		fix, _, _ := strings.Cut(p.Fix, "\nor set changes: none")
		d.line(indent + "# - " + oneLine(p.Message))
		d.line(indent + "#   fix: " + oneLine(fix))
	}
}

func (d *draft) line(text string) { d.text.WriteString(text + "\n") }
