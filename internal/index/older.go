package index

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// listingAge is how long a server must have been left alone before it lists its transactions anew.
const listingAge = 100 * time.Millisecond

// olderOnes stands for the transactions of a cluster's clients, and the prepared branches, that a server has when it is first asked.
type olderOnes struct {
	backend *backend.Backend
	cluster backend.Identity
	writers bool   // only those count that have changed rows
	before  string // the server's time then
}

// haveEnded reports false too if the server's list is out of date. It needs the PROCESS privilege.
func (o *olderOnes) haveEnded(ctx context.Context) (ended bool, err error) {
	conn, err := o.backend.Leased.Conn(ctx)
	if err != nil {
		return false, err
	}
	defer backend.Discard(conn)
	if _, err := conn.ExecContext(ctx, "START TRANSACTION WITH CONSISTENT SNAPSHOT"); err != nil {
		return false, err
	}
	var now, oldest sql.NullString // the list is fresh if it has this very query
	err = conn.QueryRowContext(ctx, fmt.Sprintf(`SELECT MAX(IF(trx_query LIKE '%%%s%%', trx_started, NULL)),
		MIN(IF((trx_mysql_thread_id = 0 OR IS_USED_LOCK(CONCAT(?, trx_mysql_thread_id))) AND (trx_rows_modified > 0 OR NOT ? AND trx_mysql_thread_id > 0
		OR trx_mysql_thread_id = 0 AND trx_lock_structs > 0), trx_started, NULL)) FROM information_schema.INNODB_TRX`, rand.Text()),
		o.cluster.LockPrefix(), o.writers).Scan(&now, &oldest)
	if o.before == "" {
		o.before = now.String
	}
	return now.Valid && (!oldest.Valid || oldest.String > o.before), err
}

// awaitOlder returns once the transactions have ended that some servers have now.
func awaitOlder(ctx context.Context, c *catalog.Cluster, backends []*backend.Backend, onlyWriters bool) error {
	var left []*olderOnes
	for _, b := range backends {
		if !slices.ContainsFunc(left, func(o *olderOnes) bool { return o.backend.Server == b.Server }) {
			left = append(left, &olderOnes{backend: b, cluster: c.Identity(), writers: onlyWriters})
		}
	}
	for began := time.Now(); len(left) > 0; {
		var err error
		left = slices.DeleteFunc(left, func(o *olderOnes) bool {
			ended, failure := o.haveEnded(ctx)
			if failure != nil {
				err = fmt.Errorf("listing the transactions of %s: %w", o.backend.Server.Addr, failure)
			}
			return ended
		})
		if err != nil {
			return err
		}
		if len(left) > 0 {
			pause(ctx, listingAge+mathrand.N(4*listingAge)+min(time.Since(began)/10, 10*time.Second))
		}
	}
	return nil
}

// awaitWriters returns once every change is committed or undone that had been made to a table when it was called.
// It goes over the rows with locks that it gives back at once. Where that makes no headway, it is enough that the server's older transactions end.
func (s *survey) awaitWriters(ctx context.Context, t *schema.Table) error {
	var key schema.ChunkKey
	hint := " USE INDEX ()" // only the rows themselves show every writer's lock
	if d := t.Definition; d.Primary != nil && !d.Uniques[0].Partial {
		hint = " FORCE INDEX (PRIMARY)"
		for _, name := range d.Primary {
			key = append(key, d.Column(name))
		}
	}
	for _, site := range (source{table: t}).sites() {
		if err := s.awaitWritersAt(ctx, site, s.nameAt(t, site)+hint, key); err != nil {
			return err
		}
	}
	s.progress.Note = ""
	return nil
}

func (s *survey) awaitWritersAt(ctx context.Context, site schema.Site, table string, key schema.ChunkKey) error {
	const mostRows = 100_000
	reader, asked, blocked := s.readers[site.Shard], time.Now(), time.Now()
	older := olderOnes{backend: s.cluster.Shards[site.Shard].Primary(), cluster: s.cluster.Identity(), writers: true}
	for from, size := "TRUE", batchRows; from != ""; {
		chunk, rest := from, ""
		var err error
		if key != nil {
			err = s.eachRow(ctx, reader, site, key.EndQuery(table, from, size), func(end []wire.Value) error {
				chunk, rest = key.Cut(from, end)
				return nil
			})
		}
		if rest == from { // a value that is not equal to its own literal
			chunk, rest = from, ""
		}
		if err == nil {
			err = s.eachRow(ctx, reader, site, "SELECT 1 FROM "+table+" WHERE "+chunk+" AND RAND() < 0"+shareLock, nil)
		}
		switch {
		case err == nil:
			from, size, blocked = rest, min(4*size, mostRows), time.Now()
		case !isBusy(err):
			return err
		case size > 1 && key != nil:
			size = max(1, size/8)
		default:
			s.progress.Note = "waiting for a transaction that has changed the table on shard " + s.cluster.Shards[site.Shard].Name
			pause(ctx, min(busyPause+time.Since(blocked)/10, time.Second))
		}
		if from != "" && time.Since(asked) > 3*listingAge {
			asked = time.Now()
			if ended, _ := older.haveEnded(ctx); ended { // without the privilege, the locks must do
				return nil
			}
			s.report(ctx)
		}
	}
	return nil
}
