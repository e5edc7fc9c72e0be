package feed

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"levee/backend"
)

const oldestVersion = 14_0000

// runSQL names one database of one running server.
const runSQL = `extract(epoch FROM pg_postmaster_start_time()) || ' ' || current_database()`

const serverSQL = `SELECT ` + runSQL + `, current_setting('server_version_num')::int, current_setting('TimeZone'),
	d.oid, quote_ident(d.datname), quote_ident(current_user), has_database_privilege(d.oid, 'CREATE'),
	(SELECT has_function_privilege(oid, 'EXECUTE') FROM pg_proc
		WHERE proname = 'pg_logical_emit_message' AND proargtypes[2] = 'text'::regtype AND oid < 16384),
	pg_is_in_recovery(), current_setting('wal_level') = 'logical',
	coalesce(current_setting('max_slot_wal_keep_size', true), '-1') <> '-1',
	current_setting('synchronous_standby_names') <> '',
	current_setting('max_replication_slots')::int, current_setting('max_wal_senders')::int,
	(SELECT count(*) FROM pg_stat_activity WHERE datid = d.oid AND application_name = left($1, 63))
FROM pg_database d WHERE d.datname = current_database()`

// server is the settings and state of Postgres that the feed depends on.
type server struct {
	Run            string
	Version        int
	TimeZone       string
	DatabaseID     uint32
	Database, Role string // quoted for SQL
	MayCreate      bool   // a publication
	MayEmit        bool   // a heartbeat
	Standby        bool
	Logical        bool
	BoundsSlots    bool // limits the WAL that a slot may hold
	Synchronous    bool // commits may wait for a standby
	MaxSlots       int
	MaxSenders     int
	Streams        int // Levee's on this publication, of any deployment
}

// streamName is the application_name of a replication connection.
func streamName(publication string) string { return "levee stream " + backend.Digest(publication)[:8] }

func (db *database) queueServer(batch *pgx.Batch, into *server) {
	batch.Queue(serverSQL, streamName(db.publication)).Query(func(rows pgx.Rows) (err error) {
		*into, err = pgx.CollectOneRow(rows, pgx.RowToStructByPos[server])
		return err
	})
}

func (db *database) readServer(ctx context.Context) (server, error) {
	var s server
	if err := db.send(ctx, func(batch *pgx.Batch) { db.queueServer(batch, &s) }); err != nil {
		return s, fmt.Errorf("read Postgres's settings: %w", err)
	}
	return s, nil
}

// missesAddedTables reports whether a running stream may never notice a table that joins its
// publication while a transaction is writing to it. The minor releases of May 2025 fixed that.
func (s *server) missesAddedTables() bool {
	fixedIn := map[int]int{14: 18, 15: 13, 16: 9, 17: 5}
	return s.Version%1_0000 < fixedIn[s.Version/1_0000]
}

// rejectsGeneratedIdentity reports whether UPDATE fails on a published table whose replica identity has a generated column.
func (s *server) rejectsGeneratedIdentity() bool { return s.Version >= 18_0000 }

// slotName is the name of the durable slot, and the prefix of the temporary ones. All databases share slot names.
func (s *server) slotName(namespace string) string {
	return fmt.Sprintf("%s_%d", namespace, s.DatabaseID)
}
