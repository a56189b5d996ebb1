package reshard

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/guard"
	"shardgate/internal/wire"
)

// The mover is whoever has a named lock on the home shard, on a connection that the server ends if it falls silent.
// That alone would let a frozen mover wake up and write old rows over new ones. So a mover writes rows to each server through
// one connection, which it never replaces, and its successor ends those before it reads anything.

const sessionSettings = `SET wait_timeout = 86400, net_write_timeout = 3600, lock_wait_timeout = 5, foreign_key_checks = 0, sql_safe_updates = 0,
	sql_big_selects = 1, sql_select_limit = 18446744073709551615, sql_quote_show_create = 1, sql_mode = '` + exactMode + `'
	/*!80000 , max_execution_time = 0, information_schema_stats_expiry = 0 */ /*M! , max_statement_time = 0 */`

// exactMode stores any value that a table can hold.
const exactMode = "NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION"

var errNotLeading = errors.New("another proxy is the mover")

func leaderLock(home *backend.Shard) string { return "shardgate:mover:" + home.Identity().Cluster }

type leaderKey struct{}

// lead makes this proxy the mover, if none is. The context that it returns ends when it no longer is.
func lead(ctx context.Context, home *backend.Shard) (leading context.Context, resign func(), err error) {
	conn, err := home.Primary().Leased.Conn(ctx)
	if err != nil {
		return ctx, nil, err
	}
	var granted sql.NullBool
	if err := conn.QueryRowContext(ctx, "SELECT GET_LOCK(?, 0)", leaderLock(home)).Scan(&granted); !granted.Bool {
		return ctx, nil, errors.Join(cmp.Or(err, errNotLeading), conn.Close())
	}
	leading, cancel := context.WithCancel(context.WithValue(ctx, leaderKey{}, conn))
	var pinging guard.Group
	pinging.Go(func() {
		defer cancel()
		for tenure := home.Tenure(); conn.PingContext(leading) == nil && home.Tenure() == tenure; {
			sleep(leading, backend.Lease/6)
		}
	})
	return leading, func() {
		cancel()
		pinging.Wait()
		backend.Discard(conn)
	}, nil
}

// A link is the connections to the primaries of some shards that share a server and an account.
type link struct {
	backends       []*backend.Backend
	reader, writer *sql.Conn
	server         string // tells it from others
	maxPacket      int    // of the writer
}

// links has each shard's, by its index in the move. That of a shard which cannot be reached is nil.
type links []*link

func connect(ctx context.Context, b *backend.Backend, isolation string) (*sql.Conn, error) {
	conn, err := b.Leased.Conn(ctx)
	if err != nil {
		return nil, err
	}
	if err := exec(ctx, conn, sessionSettings, "SET SESSION TRANSACTION ISOLATION LEVEL "+isolation); err != nil {
		backend.Discard(conn)
		return nil, err
	}
	return conn, nil
}

// openLinks connects for reading. It does without the shards for which optional holds, if it must.
func openLinks(ctx context.Context, shards []*backend.Shard, optional func(shard int) bool) (links, error) {
	all := make(links, len(shards))
	for i, shard := range shards {
		b := shard.Primary()
		if j := slices.IndexFunc(all, func(l *link) bool { return l != nil && l.backends[0].Leased == b.Leased }); j >= 0 {
			all[i] = all[j]
			all[i].backends = append(all[i].backends, b)
			continue
		}
		var err error
		all[i], err = openLink(ctx, b)
		if err != nil && (optional == nil || !optional(i)) {
			all.close()
			return nil, fmt.Errorf("%s cannot be reached: %w", b, private(err.Error())) // whatever its number, it may pass
		}
	}
	return all, nil
}

func openLink(ctx context.Context, b *backend.Backend) (*link, error) {
	reader, err := connect(ctx, b, "REPEATABLE READ")
	if err != nil {
		return nil, err
	}
	l := &link{backends: []*backend.Backend{b}, reader: reader}
	err = reader.QueryRowContext(ctx, "SELECT CONCAT_WS(' ', @@server_id /*!80000 , @@server_uuid */ /*M! , @@hostname, @@port */)").Scan(&l.server)
	if err != nil {
		backend.Discard(reader)
		return nil, err
	}
	return l, nil
}

func (all links) distinct() (each []*link) {
	for _, l := range all {
		if l != nil && !slices.Contains(each, l) {
			each = append(each, l)
		}
	}
	return each
}

// seize opens the connections for writing, and ends those of any earlier mover. ctx is from lead.
func (all links) seize(ctx context.Context, cluster string) (err error) {
	for _, l := range all.distinct() {
		if l.writer, err = connect(ctx, l.backends[0], "READ COMMITTED"); err != nil {
			return err
		}
		if err := l.writer.QueryRowContext(ctx, "SELECT @@max_allowed_packet").Scan(&l.maxPacket); err != nil {
			return err
		}
		for _, b := range l.backends {
			name := fmt.Sprintf("shardgate:mover:%s:%.10x", cluster, sha256.Sum256([]byte(b.Shard.Name)))
			_, _ = l.writer.ExecContext(ctx, "KILL IFNULL(IS_USED_LOCK(?), 0)", name) // there is usually none
			var granted sql.NullBool
			if err := l.writer.QueryRowContext(ctx, "SELECT GET_LOCK(?, 5)", name).Scan(&granted); !granted.Bool {
				return cmp.Or(err, errNotLeading)
			}
		}
	}
	return ctx.Value(leaderKey{}).(*sql.Conn).PingContext(ctx) // so it has no successor yet, and any will end these
}

// checkRoles returns an error if a shard has a new primary.
func (all links) checkRoles() error {
	for _, l := range all.distinct() {
		for _, b := range l.backends {
			if b != b.Shard.Primary() {
				return fmt.Errorf("%s is no longer a primary", b)
			}
		}
	}
	return nil
}

// whileInRole returns a context that ends when a shard has a new primary. Its last may keep a statement waiting for ever.
func (all links) whileInRole(ctx context.Context) (inRole context.Context, stop func()) {
	inRole, cancel := context.WithCancelCause(ctx)
	guard.Go(func() {
		for ; inRole.Err() == nil; sleep(inRole, idleInterval) {
			if err := all.checkRoles(); err != nil {
				cancel(err)
			}
		}
	})
	return inRole, func() { cancel(nil) }
}

func (all links) close() {
	for _, l := range all.distinct() {
		backend.Discard(l.reader)
		if l.writer != nil {
			backend.Discard(l.writer)
		}
	}
}

func exec(ctx context.Context, on catalog.Session, statements ...string) error {
	for _, statement := range statements {
		if _, err := on.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// scan calls use with each row of a query. The cells are valid until it returns.
func scan(ctx context.Context, on *sql.Conn, query string, use func(cells []wire.Value) error) error {
	rows, err := on.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	cells, targets := make([]wire.Value, len(columns)), make([]any, len(columns))
	for i := range cells {
		targets[i] = (*sql.RawBytes)(&cells[i].Data)
	}
	for err == nil && rows.Next() {
		if err = rows.Scan(targets...); err == nil {
			for i := range cells {
				cells[i].Null = cells[i].Data == nil
			}
			err = use(cells)
		}
	}
	return cmp.Or(err, rows.Err())
}
