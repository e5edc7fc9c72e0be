package feed

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"levee/backend/postgres"
	"levee/internal/config"
)

const (
	readBuffer = 256 << 10
	// pingAfter and silenceLimit time the search for a dead link. A walsender that is busy
	// with other tables' changes answers within half its wal_sender_timeout.
	pingAfter    = time.Second
	silenceLimit = 4 * time.Second
)

// streamSettings fix the spelling of key columns, and make Postgres drop a frozen proxy with its temporary slot.
const streamSettings = `SET DateStyle = ISO; SET bytea_output = hex;
SET statement_timeout = 0; SET lock_timeout = 0; SET wal_sender_timeout = '7s'; SET idle_session_timeout = '10s';
SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'transaction_timeout';
SELECT ` + runSQL + `, extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time())`

var (
	errOtherDatabase = errors.New("postgres.replication_url and postgres.url lead to different databases")
	errUnstreamable  = errors.New("a change cannot be sent")
	errSilent        = errors.New("the replication connection has gone silent")
)

// stream is the replication connection.
type stream struct {
	conn   *pgconn.PgConn
	buffer *bufio.Reader
	// epoch differs after a crash, which can undo commits that were already visible, with no
	// event. It is when the statistics were reset, since the postmaster may outlive the crash.
	epoch string
	// received is the position before which every commit has been passed on by read.
	received   pglogrepl.LSN
	heard      time.Time
	unanswered int // requests for a reply since then
}

// openStream connects for replication to the database whose server.Run is run.
func openStream(ctx context.Context, cfg *config.Config, run string) (*stream, error) {
	parsed, err := postgres.ParseURL(replicationPath, cmp.Or(cfg.Postgres.ReplicationURL, cfg.Postgres.URL))
	if err != nil {
		return nil, err
	}
	s := &stream{}
	parsed.RuntimeParams["replication"] = "database"
	parsed.RuntimeParams["application_name"] = streamName(cfg.Postgres.Publication)
	parsed.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		s.buffer = bufio.NewReaderSize(r, readBuffer)
		return pgproto3.NewFrontend(s.buffer, w)
	}
	if s.conn, err = pgconn.ConnectConfig(ctx, &parsed.Config); err != nil {
		return nil, fmt.Errorf("connect for replication: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, postgresTimeout)
	defer cancel()
	results, err := s.conn.Exec(ctx, streamSettings).ReadAll()
	if err != nil {
		s.close(ctx)
		return nil, fmt.Errorf("set up the replication connection: %w", err)
	}
	row := results[len(results)-1].Rows[0]
	if string(row[0]) != run {
		s.close(ctx)
		return nil, errOtherDatabase
	}
	s.epoch = string(row[1])
	return s, nil
}

func (s *stream) close(ctx context.Context) { hangUp(ctx, s.conn) }

func (s *stream) start(ctx context.Context, slot, publication string) error {
	ctx, cancel := context.WithTimeout(ctx, postgresTimeout)
	defer cancel()
	err := pglogrepl.StartReplication(ctx, s.conn, quoteName(slot), 0, pglogrepl.StartReplicationOptions{
		Mode:       pglogrepl.LogicalReplication,
		PluginArgs: []string{"proto_version '1'", "messages 'true'", "publication_names " + quoteText(quoteName(publication))},
	})
	if err != nil {
		return fmt.Errorf("start replication: %w", err)
	}
	s.heard = time.Now()
	return nil
}

// read waits up to wait for a message, then decodes all that have arrived, up to about one buffer's worth.
func (s *stream) read(d *decoder, wait time.Duration) (size int, err error) {
	if err := s.conn.Conn().SetReadDeadline(time.Now().Add(wait)); err != nil {
		return 0, fmt.Errorf("read the stream: %w", err)
	}
	frontend := s.conn.Frontend()
	for more := true; more; more = size < readBuffer && frontend.ReadBufferLen()+s.buffer.Buffered() > 0 {
		message, err := frontend.Receive()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		switch message := message.(type) {
		case *pgproto3.CopyData:
			size += len(message.Data)
			err = s.handle(d, message.Data)
		case *pgproto3.ErrorResponse:
			if err = pgconn.ErrorResponseToPgError(message); message.SeverityUnlocalized == "ERROR" {
				err = fmt.Errorf("%w: %w", errUnstreamable, err)
			}
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = io.EOF
		}
		if err != nil {
			return size, fmt.Errorf("read the stream: %w", err)
		}
	}
	if size > 0 {
		s.heard, s.unanswered = time.Now(), 0
	} else if s.unanswered > 1 && time.Since(s.heard) > silenceLimit {
		return 0, errSilent
	}
	return size, nil
}

func (s *stream) handle(d *decoder, data []byte) error {
	if len(data) == 0 {
		return errMalformed
	}
	switch data[0] {
	case pglogrepl.XLogDataByteID:
		record, err := pglogrepl.ParseXLogData(data[1:])
		if err != nil {
			return err
		}
		end, err := d.decode(record.WALData)
		s.received = max(s.received, end)
		return err
	case pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if err != nil {
			return err
		}
		s.received = max(s.received, keepalive.ServerWALEnd)
		if keepalive.ReplyRequested {
			return s.report(0)
		}
	}
	return nil
}

// report tells Postgres that the client lives and, unless flushed is 0, lets the slot advance to it.
//
// Under synchronous_standby_names = '*', Postgres takes for a standby any client whose last report
// has a flush position. So one that has is followed, in the same packet, by one that has none.
func (s *stream) report(flushed pglogrepl.LSN) error {
	frontend := s.conn.Frontend()
	if flushed != 0 {
		frontend.Send(statusUpdate(flushed, flushed, false))
	}
	ping := time.Since(s.heard) > pingAfter
	if ping {
		s.unanswered++
	}
	frontend.Send(statusUpdate(s.received, 0, ping))
	err := s.conn.Conn().SetWriteDeadline(time.Now().Add(postgresTimeout))
	if err == nil {
		err = frontend.Flush()
	}
	if err != nil {
		return fmt.Errorf("report to Postgres: %w", err)
	}
	return nil
}
