package feed

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"levee/backend/postgres"
	"levee/internal/config"
)

// postgresTimeout is how long Postgres may take to answer before it counts as dead.
const postgresTimeout = 3 * time.Second

// The SQLSTATEs that the feed tells apart.
const (
	codeNotAuthorized      = "28000"
	codeNoPrivilege        = "42501"
	codeTooManyConnections = "53300"
	codeLockTimeout        = "55P03"
)

// database is the feed's one ordinary connection. It may go through a pooler in transaction mode.
type database struct {
	config *pgx.ConnConfig
	conn   *pgx.Conn
	direct bool // no pooler is in between, so the session may keep prepared statements
	// publication and namespace are the deployment's names.
	publication, namespace string
}

func openDatabase(ctx context.Context, cfg *config.Config) (*database, error) {
	parsed, err := postgres.ParseURL(urlPath, cfg.Postgres.URL)
	if err != nil {
		return nil, err
	}
	parsed.DefaultQueryExecMode = pgx.QueryExecModeExec
	parsed.RuntimeParams["application_name"] = "levee feed"
	db := &database{config: parsed, publication: cfg.Postgres.Publication, namespace: cfg.Namespace}
	if err := db.connect(ctx); err != nil {
		return nil, err
	}
	return db, nil
}

func (db *database) connect(ctx context.Context) error {
	conn, err := pgx.ConnectConfig(ctx, db.config)
	if err != nil {
		return fmt.Errorf("connect to Postgres: %w", err)
	}
	// A pooler makes up the backend id that it reports.
	ctx, cancel := context.WithTimeout(ctx, postgresTimeout)
	defer cancel()
	if err := conn.QueryRow(ctx, "SELECT pg_backend_pid()::text = $1", fmt.Sprint(conn.PgConn().PID())).Scan(&db.direct); err != nil {
		hangUp(ctx, conn.PgConn())
		return fmt.Errorf("connect to Postgres: %w", err)
	}
	db.conn = conn
	return nil
}

func (db *database) close(ctx context.Context) { hangUp(ctx, db.conn.PgConn()) }

// hangUp closes a connection and waits for its goroutines, but not long for a server that is silent.
func hangUp(ctx context.Context, conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 200*time.Millisecond)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed whatever happens
	select {
	case <-conn.CleanupDone():
	case <-ctx.Done():
		_ = conn.Conn().Close()
	}
}

// send runs the statements that build queues, as one transaction. If the connection turns
// out to be closed, it runs them once more on a new one, so they must be safe to repeat.
func (db *database) send(ctx context.Context, build func(*pgx.Batch)) error {
	ctx, cancel := context.WithTimeout(ctx, postgresTimeout)
	defer cancel()
	attempt := func() error {
		var batch pgx.Batch
		build(&batch)
		for _, query := range batch.QueuedQueries {
			if db.direct && query.Fn != nil { // those with a result are few, and run again and again
				if _, err := db.conn.Prepare(ctx, query.SQL, query.SQL); err != nil {
					return err
				}
			}
		}
		return db.conn.SendBatch(ctx, &batch).Close()
	}
	err := attempt()
	if err != nil && db.conn.IsClosed() && ctx.Err() == nil {
		if err = db.connect(ctx); err == nil {
			err = attempt()
		}
	}
	return err
}

// setLocal changes a setting for the rest of the batch.
func setLocal(batch *pgx.Batch, name, value string) {
	batch.Queue("SELECT set_config($1, $2, true)", name, value)
}

// collect is a query's callback that stores its rows in the fields of T, by position.
func collect[T any](into *[]T) func(pgx.Rows) error {
	return func(rows pgx.Rows) (err error) {
		*into, err = pgx.CollectRows(rows, pgx.RowToStructByPos[T])
		return err
	}
}

// scalar is a query's callback that stores its only value.
func scalar[T any](into *T) func(pgx.Row) error {
	return func(row pgx.Row) error { return row.Scan(into) }
}

// sqlState returns the code with which Postgres refused a statement, or "" for any other error.
func sqlState(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

func quoteName(name string) string { return pgx.Identifier{name}.Sanitize() }

// quoteText makes a literal for the replication grammar, in which a backslash is an ordinary character.
func quoteText(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// sleep waits for d, and returns an error if ctx ends first.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
