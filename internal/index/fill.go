package index

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// The builder and the sweeper write entries on connections of the pool, so that a move's switch waits for them or ends them.
// They hold one for a single short transaction, and leave any entry that is locked to a later try.

const (
	namesPerInsert, bytesPerInsert = 2500, 1 << 20

	withoutWaiting = "/*M! SET STATEMENT innodb_lock_wait_timeout = 0 FOR */ "
)

var impatient = session.None.With(map[string]string{"innodb_lock_wait_timeout": "1", "lock_wait_timeout": "1"})

// withConn calls work with a connection to a shard's primary, on which the survey's placement is sure to hold.
func (s *survey) withConn(ctx context.Context, shard int, work func(*backend.Conn) error) error {
	stop := backend.NewStop()
	defer context.AfterFunc(ctx, func() { stop.Pull(ctx.Err(), 0) })()
	need := backend.Need{Settings: impatient, Catalog: s.cluster.Latest().Version, Stop: stop}
	conns, err := backend.Borrow(nil, []*backend.Backend{s.cluster.Shards[shard].Primary()}, need)
	if err != nil {
		return err
	}
	defer conns[0].Release()
	if err := cmp.Or(ctx.Err(), s.checkCurrent(), conns[0].ConfirmWritable()); err != nil {
		return err
	}
	err = work(conns[0])
	if backend.IsRefusal(err) {
		return wire.Errorf(wire.Code(err), "%s has answered with error %d", conns[0].Shard, wire.Code(err)) // the message may quote a value
	}
	return err
}

// inTransaction commits what work does, unless that fails. The server undoes it if the proxy freezes.
func inTransaction(conn *backend.Conn, work func() error) error {
	conn.PrependLease()
	err := conn.Exec("BEGIN")
	if err == nil {
		err = work()
	}
	if err != nil {
		conn.PostLast("ROLLBACK")
		conn.Drain()
		return err
	}
	conn.PostLast("COMMIT")
	_, err = conn.Await()
	return err
}

// fill adds the holders of some entries, and leaves in each of those all that it has then.
func (s *survey) fill(ctx context.Context, wanted Entries) error {
	sites, groups := ByShard(s.cluster.Database, slices.Collect(maps.Keys(wanted)))
	return cmp.Or(guard.Each(sites, func(i int, site schema.Site) error {
		for names := groups[i]; len(names) > 0; {
			n := 0
			for size := 0; n < min(len(names), namesPerInsert) && size < bytesPerInsert; n++ {
				size += 2 * (len(wanted[names[n]].Value) + len(names[n]) + len(strings.Join(wanted[names[n]].Holders, " ")))
			}
			if err := s.fillAt(ctx, site, wanted, names[:n]); err != nil {
				return err
			}
			names = names[n:]
		}
		return nil
	})...)
}

// fillAt halves a list of which some entry is locked.
func (s *survey) fillAt(ctx context.Context, site schema.Site, wanted Entries, names []string) error {
	for {
		err := s.tryFill(ctx, site, wanted, names)
		switch {
		case !isBusy(err) && wire.Code(err) != mysql.ER_DUP_ENTRY && !errors.Is(err, errVanished):
			return err
		case len(names) == 1:
			pause(ctx, 4*busyPause)
		default:
			if err := s.fillAt(ctx, site, wanted, names[:len(names)/2]); err != nil {
				return err
			}
			names = names[len(names)/2:]
		}
	}
}

var errVanished = errors.New("an entry was not committed, or has been swept")

// tryFill looks first for entries that are there, committed or not, since MySQL has no INSERT that fails instead of waiting.
func (s *survey) tryFill(ctx context.Context, site schema.Site, wanted Entries, names []string) error {
	present, err := s.peekAt(ctx, site, names)
	if err != nil {
		return err
	}
	var rows []string
	stamp := rand.Int64()
	for _, name := range names {
		if present[name] == nil {
			rows = append(rows, wanted[name].row(stamp))
		}
	}
	for some := range slices.Chunk(slices.Sorted(maps.Keys(present)), namesPerQuery) {
		if err := s.withConn(ctx, site.Shard, func(conn *backend.Conn) error {
			return inTransaction(conn, func() error { return merge(conn, wanted, some, stamp) })
		}); err != nil {
			return err
		}
	}
	if rows == nil {
		return nil
	}
	return s.withConn(ctx, site.Shard, func(conn *backend.Conn) error { return conn.Exec(withoutWaiting + insertOf(rows)) })
}

// merge stamps even the entries that stay as they are, so that no sweeper removes them.
func merge(conn *backend.Conn, wanted Entries, names []string, stamp int64) error {
	query := selectOf(names, "", xa.Lock)
	result, err := conn.Fetch(wire.Query{SQL: append(query.SQL, " NOWAIT"...)})
	if err != nil || len(result.Rows) < len(names) {
		return cmp.Or(err, errVanished)
	}
	var rows []string
	for _, cells := range result.Rows {
		old := parseEntry(cells[0].Data, cells[1])
		both, _ := old.with(wanted[old.Name])
		wanted[old.Name].Holders, wanted[old.Name].IsFull = both.Holders, both.IsFull
		rows = append(rows, wanted[old.Name].row(stamp))
	}
	return conn.Exec(insertOf(rows) + " ON DUPLICATE KEY UPDATE holders = VALUES(holders), stamp = VALUES(stamp)")
}

// peekAt reads those of some entries that a shard has, committed or not.
func (s *survey) peekAt(ctx context.Context, site schema.Site, names []string) (Entries, error) {
	shard, found := s.cluster.Shards[site.Shard], Entries{}
	for some := range slices.Chunk(names, namesPerInsert) {
		query := "SELECT name, holders FROM " + shard.Table(schema.EntryTable) + " WHERE name IN (" + listOf(some) + ")"
		if err := s.eachRow(ctx, shard.Primary().Probes, site, query, func(cells []wire.Value) error {
			found[string(cells[0].Data)] = parseEntry(cells[0].Data, cells[1])
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return found, nil
}

func listOf(names []string) string {
	literals := make([]string, len(names))
	for i, name := range names {
		literals[i] = sqltext.QuoteBytes([]byte(name))
	}
	return strings.Join(literals, ", ")
}
