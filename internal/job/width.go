package job

import (
	"cmp"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/wire"
)

// isOtherWidth reports whether a shard has made other columns of a * than the catalog would.
func (j *Job) isOtherWidth(columns int) bool {
	return j.Plan.Width != 0 && columns != 0 && columns != j.Plan.Width
}

// dropUneven drops such a result, and returns the error upon which the statement is planned again.
func (j *Job) dropUneven(conn *backend.Conn, columns int) error {
	_, err := conn.ReadColumns(columns)
	conn.Drain()
	return cmp.Or(err, error(wire.Errorf(mysql.ER_TABLE_DEF_CHANGED, "Table definition has changed on shard %s, please retry transaction", conn.Shard.Name)))
}
