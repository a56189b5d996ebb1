package admin

import (
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/job"
	"shardgate/internal/shapes"
	"shardgate/internal/wire"
)

func decimalColumn(name string, decimals byte) wire.Column {
	return wire.Column{
		Name: []byte(name), Collation: wire.BinaryCollation, Length: 20, Decimals: decimals, Type: mysql.MYSQL_TYPE_NEWDECIMAL, Flags: mysql.BINARY_FLAG,
	}
}

// ShowQueries lists the shapes of statements, the costliest first.
func ShowQueries(j *job.Job, table *shapes.Table) error {
	var rows [][]string
	for _, c := range table.Costliest() {
		if c.Database != "" && !j.Session.MayUse(c.Database) {
			continue
		}
		rows = append(rows, []string{
			c.Database, c.Text, fmt.Sprint(c.Count), fmt.Sprint(c.Failures), fmt.Sprintf("%.6f", c.Total.Seconds()),
			fmt.Sprintf("%.3f", 1000*c.Mean().Seconds()), fmt.Sprintf("%.3f", 1000*c.Longest.Seconds()), fmt.Sprintf("%.1f", c.MeanShards()), c.Kind.String(),
		})
	}
	return j.WriteTable([]wire.Column{
		wire.TextColumn("database"), wire.TextColumn("statement"), decimalColumn("count", 0), decimalColumn("errors", 0), decimalColumn("total_seconds", 6),
		decimalColumn("mean_ms", 3), decimalColumn("max_ms", 3), decimalColumn("mean_shards", 1), wire.TextColumn("plan"),
	}, rows)
}
