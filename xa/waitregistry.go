package xa

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/guard"
)

const (
	registryTimeout = 500 * time.Millisecond
	registryLife    = time.Minute // after which its transaction is renewed
)

// notices are the connections of suspects, by their names.
type notices map[string][]string

// exchange posts each of this proxy's suspects on the shards where it has a branch. It returns all that are
// linked to them by common shards, so every proxy with a part in a deadlock learns of the same suspects.
func (d *detector) exchange(ctx context.Context, own []suspect) notices {
	all, posts := notices{}, map[*backend.Shard]notices{}
	for _, s := range own {
		all[s.name] = s.connections
		for _, connection := range s.connections {
			if shard := d.reachable(connection); shard != nil {
				if posts[shard] == nil {
					posts[shard] = notices{}
				}
				posts[shard][s.name] = s.connections
			}
		}
	}
	used, visited := map[*sql.DB]bool{}, map[*backend.Shard]bool{}
	for {
		next := map[*sql.DB][]*backend.Shard{}
		for _, connection := range slices.Concat(slices.Collect(maps.Values(all))...) {
			if shard := d.reachable(connection); shard != nil && !visited[shard] {
				db := shard.Primary().Leased
				next[db], visited[shard], used[db] = append(next[db], shard), true, true
			}
		}
		if len(next) == 0 {
			break
		}
		maps.Copy(all, d.visit(ctx, next, posts))
	}
	for db, b := range d.registries {
		if !used[db] {
			b.close()
		}
	}
	return all
}

// reachable returns the shard of a connection, unless its server would only hold things up.
func (d *detector) reachable(connection string) *backend.Shard {
	if shard := d.shardAt(connection); shard != nil && d.splitter.Status(shard.Primary()).Fault == nil {
		return shard
	}
	return nil
}

func (d *detector) visit(ctx context.Context, shards map[*sql.DB][]*backend.Shard, posts map[*backend.Shard]notices) notices {
	found := notices{}
	var mu sync.Mutex
	var work guard.Group
	for db, shards := range shards {
		if d.registries[db] == nil {
			d.registries[db] = &waitRegistry{db: db}
		}
		b := d.registries[db]
		work.Go(func() {
			read := b.exchange(ctx, shards, posts)
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(found, read)
		})
	}
	work.Wait()
	return found
}

// A waitRegistry is where proxies tell each other of their suspects, on one server. The rows are never
// committed, and are read uncommitted: so they cost no write to a log, and vanish with their proxy.
type waitRegistry struct {
	db     *sql.DB
	conn   *sql.Conn // nil while nothing is posted
	opened time.Time
	posted map[*backend.Shard]notices
}

// exchange replaces this proxy's posts on some shards, and returns everyone's. On an error, deadlocks within this proxy are still found.
func (b *waitRegistry) exchange(ctx context.Context, shards []*backend.Shard, posts map[*backend.Shard]notices) notices {
	ctx, cancel := context.WithTimeout(ctx, registryTimeout)
	defer cancel()
	err := b.open(ctx)
	for shard := range b.posted {
		if err == nil && posts[shard] == nil {
			err = b.post(ctx, shard, nil)
		}
	}
	var queries []string
	for _, shard := range shards {
		if err == nil {
			err = b.post(ctx, shard, posts[shard])
		}
		queries = append(queries, "SELECT name, connections FROM "+shard.Table(catalog.WaitTable))
	}
	all := notices{}
	if err == nil {
		err = backend.EachRow(ctx, b.conn, strings.Join(queries, " UNION ALL "), nil, func(row []string) { all[row[0]] = strings.Fields(row[1]) })
	}
	if err != nil {
		b.close()
	}
	return all
}

func (b *waitRegistry) post(ctx context.Context, shard *backend.Shard, posts notices) (err error) {
	var gone, added []any
	for name := range b.posted[shard] {
		if posts[name] == nil {
			gone = append(gone, name)
		}
	}
	for name, connections := range posts {
		if b.posted[shard][name] == nil {
			added = append(added, name, strings.Join(connections, " "))
		}
	}
	table := shard.Table(catalog.WaitTable)
	if gone != nil {
		err = deleteByKey(ctx, b.conn, table, "name", gone)
	}
	if added != nil && err == nil {
		_, err = b.conn.ExecContext(ctx, "INSERT INTO "+table+" VALUES (?, ?)"+strings.Repeat(", (?, ?)", len(added)/2-1), added...)
	}
	b.posted[shard] = posts
	if posts == nil {
		delete(b.posted, shard)
	}
	return err
}

func (b *waitRegistry) open(ctx context.Context) (err error) {
	if b.conn != nil && time.Since(b.opened) < registryLife {
		return nil
	}
	b.close()
	if b.conn, err = b.db.Conn(ctx); err != nil {
		return err
	}
	b.opened, b.posted = time.Now(), map[*backend.Shard]notices{}
	return execAll(ctx, b.conn, "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED", "BEGIN")
}

func (b *waitRegistry) close() {
	if b.conn != nil {
		rollBackAndClose(b.conn, registryTimeout)
	}
	b.conn, b.posted = nil, nil
}
