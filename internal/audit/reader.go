package audit

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"time"

	"github.com/go-sql-driver/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/wire"
)

const killTimeout = 2 * time.Second

// A reader is the audit's own connection to a server, for all its shards there. It takes none from clients or from recovery.
type reader struct {
	conn    *sql.Conn
	backend *backend.Backend
	badge   string // a named lock, by which KILL finds this connection and no other
	failed  bool
}

type readers struct{ all []*reader }

func (s *readers) readerFor(ctx context.Context, shard *backend.Shard) (*reader, error) {
	b := shard.Primary()
	for _, r := range s.all {
		if r.backend.Leased == b.Leased {
			return r, nil
		}
	}
	conn, err := b.Leased.Conn(ctx)
	if err != nil {
		return nil, b.Unavailable(err)
	}
	r := &reader{conn: conn, backend: b, badge: "shardgate:check:" + rand.Text()}
	s.all = append(s.all, r)
	return r, r.exec(ctx, "SET wait_timeout = 3600, sql_select_limit = 18446744073709551615, sql_big_selects = 1", // it idles while other servers are read
		"SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ", "DO GET_LOCK('"+r.badge+"', 0)")
}

// close also stops a query that was given up, which a server would run to its end.
func (s *readers) close() {
	for _, r := range s.all {
		backend.Discard(r.conn)
		if r.failed {
			ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
			_, _ = r.backend.Control.ExecContext(ctx, "KILL IFNULL(IS_USED_LOCK(?), 0)", r.badge) // it may have ended by itself
			cancel()
		}
	}
}

func (r *reader) exec(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := r.conn.ExecContext(ctx, statement); err != nil {
			return r.explain(err)
		}
	}
	return nil
}

// rows runs a query whose result is known to be small. NULL is the empty string.
func (r *reader) rows(ctx context.Context, query string, args ...any) (rows [][]string, err error) {
	err = backend.EachRow(ctx, r.conn, query, args, func(row []string) { rows = append(rows, row) })
	return rows, r.explain(err)
}

// glance is rows for a first look at a chunk. One that is a whole table is read without
// a snapshot, which would keep the server from purging for as long as the scan takes.
func (r *reader) glance(ctx context.Context, chunk, query string) ([][]string, error) {
	if chunk == everything {
		if err := r.exec(ctx, "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"); err != nil {
			return nil, err
		}
	}
	return r.rows(ctx, query)
}

// confirmed is glance, with a second look if that finds rows, since they may not be committed.
func (r *reader) confirmed(ctx context.Context, chunk, query string) ([][]string, error) {
	rows, err := r.glance(ctx, chunk, query)
	if rows == nil || err != nil {
		return nil, err
	}
	return r.rows(ctx, query)
}

func (r *reader) explain(err error) error {
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return wire.Errorf(e.Number, "%s, on %s", e.Message, r.backend.Server.Addr)
	} else if err != nil {
		r.failed = true
		return r.backend.Unavailable(err)
	}
	return nil
}
