package write

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// mayBeBlocked reports whether an error may come from strays that refer to the rows of a global table.
func mayBeBlocked(d *schema.Database, err error) bool {
	return d.Moving && (wire.Code(err) == mysql.ER_ROW_IS_REFERENCED_2 || wire.Code(err) == mysql.ER_ROW_IS_REFERENCED)
}

// pastBlockers calls send, which changes the rows of a global table that meet a condition, again if strays have referred to those.
func pastBlockers(conn *backend.Conn, cluster *catalog.Cluster, t *schema.Table, rows wire.Query, send func() error) error {
	err := send()
	if !mayBeBlocked(cluster.Database, err) || len(rows.SQL) == 0 {
		return err
	}
	b := blockade{conn: conn, database: cluster.Database, shard: slices.Index(cluster.Shards, conn.Shard)}
	if failure := b.lift(t, rows, nil); failure != nil || !b.evicted {
		return cmp.Or(failure, err)
	}
	return send()
}

// A blockade is the strays on one shard that keep a write from changing rows of a global table.
type blockade struct {
	conn     *backend.Conn
	database *schema.Database
	shard    int
	evicted  bool
}

// lift evicts the strays that refer to some rows of a global table, or to those of another that a change of these cascades to.
// path has the tables that led here.
func (b *blockade) lift(parent *schema.Table, condition wire.Query, path []*schema.Table) error {
	for child, key := range b.database.References(parent.Name()) {
		rows := wire.Query{Params: condition.Params, SQL: fmt.Appendf(nil, "(%s) IN (SELECT %s FROM %s WHERE %s)",
			sqltext.QuoteNames(key.Columns), sqltext.QuoteNames(key.ParentColumns), sqltext.QuoteName(parent.Name()), condition.SQL)}
		for part := range child.Parts() {
			found, err := evict(b.conn, child, schema.Site{Shard: b.shard, Part: part}, rows)
			if err != nil {
				return err
			}
			b.evicted = b.evicted || found
		}
		if child.Rule.Global && key.Acts() && !slices.Contains(path, child) {
			if err := b.lift(child, rows, append(path, child)); err != nil {
				return err
			}
		}
	}
	return nil
}
