package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"levee/backend"
	"levee/backend/feed"
	"levee/backend/postgres"
	"levee/internal/config"
)

func initCommand() *cobra.Command {
	var postgresURL, redisURL string
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Print settings for a database's tables",
		Long: `Print commented settings with a read-only keyspace for each table that can be mapped, and the
reason for each that cannot. It changes nothing, and prints no password.`,
		Example: `  levee init --postgres "$DATABASE_URL" --redis redis://localhost > levee.yaml`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := config.Minimal(postgresURL, redisURL)
			if err != nil {
				return err
			}
			d, err := draftSettings(cmd.Context(), cfg)
			if err != nil {
				return err
			}
			_, err = io.WriteString(cmd.OutOrStdout(), d.yaml(cfg))
			return err
		},
	}
	cmd.Flags().StringVar(&postgresURL, "postgres", "", "the `URL` of the database")
	cmd.Flags().StringVar(&redisURL, "redis", "", "the `URL` of Redis")
	cobra.CheckErr(cmd.MarkFlagRequired("postgres"))
	cobra.CheckErr(cmd.MarkFlagRequired("redis"))
	return cmd
}

// draft is what init has found out, and the text that it makes of it.
type draft struct {
	proposals []postgres.Proposal
	noFeed    config.Problems   // why the database can have no change feed
	unfed     []config.Problems // by proposal: why its table cannot be in the feed
	text      strings.Builder
}

func draftSettings(ctx context.Context, cfg *config.Config) (*draft, error) {
	cfg.Postgres.StatementTimeout = time.Minute // one query describes every table
	db, err := postgres.Open(cfg.Postgres, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	defer db.Close()
	proposals, err := db.Propose(ctx)
	if err != nil {
		return nil, err
	}
	shapes := make([]*backend.Shape, len(proposals))
	for i, p := range proposals {
		shapes[i] = p.Shape
	}
	problems, err := feed.Check(ctx, cfg, shapes)
	if err != nil {
		return nil, err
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
	return d, nil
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

// oneLine keeps a name from ending the comment that it stands in.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

var (
	plainName       = regexp.MustCompile(`^[a-z_]\w*\.\w+$`)
	passwordKeyword = regexp.MustCompile(`(?s)\s*\b(ssl)?password\s*=\s*('(\\.|[^'\\])*'|(\\.|[^\s\\])*)`)
)

// yamlText spells a text so that the settings' reader gives it back unchanged.
func yamlText(text string) string {
	switch text = literal(text); {
	case plainName.MatchString(text):
		return text
	case strings.Contains(text, `"`) && oneLine(text) == text:
		return "'" + strings.ReplaceAll(text, "'", "''") + "'"
	}
	return strconv.Quote(text)
}

// literal keeps a text from being read as an environment variable.
func literal(text string) string { return strings.ReplaceAll(text, "${", "$${") }

// withoutPassword takes the passwords out of a URL or a string of keywords and values.
// It returns one that has none as it is.
func withoutPassword(address string) string {
	scheme, rest, isURL := strings.Cut(address, "://")
	if !isURL || strings.Contains(scheme, "=") {
		return passwordKeyword.ReplaceAllString(address, "")
	}
	// By hand, since a Postgres URL may list several hosts, which net/url refuses.
	authority, _, _ := strings.Cut(rest, "/")
	if at := strings.LastIndex(authority, "@"); at >= 0 {
		user, _, _ := strings.Cut(authority[:at], ":")
		if rest = rest[at+1:]; user != "" {
			rest = user + "@" + rest
		}
	}
	rest, query, _ := strings.Cut(rest, "?")
	query = strings.Join(slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		name, err := url.QueryUnescape(name)
		return err != nil || strings.Contains(name, "password")
	}), "&")
	if query != "" {
		rest += "?" + query
	}
	return scheme + "://" + rest
}
