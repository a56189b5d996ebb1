package merge

import (
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/wire"
)

// A Comparer puts rows of several shards in the order of their ORDER BY, for those who read the rows themselves.
type Comparer struct {
	order     order
	sureBytes int
}

// NewComparer returns one for a result on some connection, whose keys start at the given column. sample is one of its rows.
func NewComparer(j *job.Job, conn *backend.Conn, keys []plan.SortKey, columns []wire.Column, hidden int, sample []wire.Value, packed bool) (*Comparer, error) {
	o, err := orderOf(j, conn.Shard, packed, keys, columns, hidden, sample)
	if slices.ContainsFunc(o, func(key sortKey) bool { return columns[key.column].Type == mysql.MYSQL_TYPE_TIMESTAMP }) {
		err = errIncomparable // the wall clock repeats an hour each autumn
	}
	return &Comparer{o, sureBytes(j)}, err
}

// Compare compares the cells of two rows.
func (c *Comparer) Compare(a, b []wire.Value) int { return c.order.compare(a, b) }

// IsSure reports whether a server's sort looks at the whole of a row's keys.
func (c *Comparer) IsSure(cells []wire.Value) bool {
	return !slices.ContainsFunc(c.order, func(key sortKey) bool { return key.class == wire.Bytes && len(cells[key.column].Data) >= c.sureBytes })
}
