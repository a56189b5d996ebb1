package xa

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"golang.org/x/sync/semaphore"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
)

// maxOpeners bounds the connections that a proxy's cluster fence has to a server.
const maxOpeners = 4

// A clusterFence is the fence of a whole cluster, made of row locks in a table on each shard.
//
// A commit takes a shared lock on the table's one row, in each of its branches. An XA branch also inserts
// a row and deletes it again, since only the lock of a change outlasts XA PREPARE, its proxy and a crash.
// So the locks end just when the branch does. An opener locks the whole table, on connections of its own.
// Both go through the shards in one order.
type clusterFence struct{ openers *semaphore.Weighted }

func newClusterFence() clusterFence { return clusterFence{semaphore.NewWeighted(maxOpeners)} }

func inLockOrder(shards []*backend.Shard) []*backend.Shard {
	return slices.SortedFunc(slices.Values(shards), func(a, b *backend.Shard) int {
		x, y := a.Identity(), b.Identity()
		return cmp.Or(strings.Compare(x.Cluster, y.Cluster), x.Number-y.Number)
	})
}

func (clusterFence) announceCommit(gtrid string, branches []branch) error {
	shards := shardsOf(branches)
	for _, shard := range inLockOrder(shards) {
		i := slices.Index(shards, shard)
		statements := []string{"SELECT 1 FROM " + catalog.FenceTable + " WHERE name = '' LIMIT 1 LOCK IN SHARE MODE"}
		if branches[i].xid != "" {
			statements = append(statements, fmt.Sprintf("INSERT INTO %s VALUES ('%s')", catalog.FenceTable, gtrid),
				fmt.Sprintf("DELETE FROM %s WHERE name = '%s'", catalog.FenceTable, gtrid))
		}
		announce := func() error { return broadcast(branches[i:i+1], toAll(statements...)) }
		if err := keepingAlive(slices.Concat(branches[:i], branches[i+1:]), announce); err != nil {
			return err
		}
	}
	return nil
}

func (clusterFence) admitCommit([]*backend.Shard) (leave func()) { return func() {} }

// admitOpening starts anew after each second that it has waited, which lets the commits behind it pass.
func (g clusterFence) admitOpening(statement context.Context, shards []*backend.Shard) (leave func() bool, err error) {
	ctx, cancel := context.WithTimeout(statement, openPatience)
	defer cancel()
	for g.openers.Acquire(ctx, 1) == nil {
		conns := map[*sql.DB]*sql.Conn{}
		leave := func() bool {
			defer g.openers.Release(1)
			intact := true
			for _, conn := range conns {
				intact = rollBackAndClose(conn, controlTimeout) && intact
			}
			return intact
		}
		blocked, err := shut(ctx, inLockOrder(shards), conns)
		if err == nil {
			return leave, nil
		}
		leave()
		if backend.ErrorNumber(err) != mysql.ER_LOCK_WAIT_TIMEOUT && ctx.Err() == nil {
			return nil, blocked.Unavailable(err)
		}
	}
	return nil, cmp.Or(context.Cause(statement), error(errNoSnapshot))
}

// shut locks each shard's table, and adds the connections that hold the locks to conns.
func shut(ctx context.Context, shards []*backend.Shard, conns map[*sql.DB]*sql.Conn) (blocked *backend.Shard, err error) {
	for _, shard := range shards {
		b := shard.Primary()
		if conns[b.Leased] == nil {
			conn, err := b.Leased.Conn(ctx)
			if err != nil {
				return shard, err
			}
			conns[b.Leased] = conn
			if err := execAll(ctx, conn, "BEGIN"); err != nil {
				return shard, err
			}
		}
		if err := conns[b.Leased].QueryRowContext(ctx, "SELECT name FROM "+b.Table(catalog.FenceTable)+" FOR UPDATE").Scan(new(string)); err != nil {
			return shard, err
		}
	}
	return nil, nil
}
