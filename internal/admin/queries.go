package admin

import (
	"fmt"

	"shardgate/internal/job"
	"shardgate/internal/shapes"
	"shardgate/internal/wire"
)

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
		wire.TextColumn("database"), wire.TextColumn("statement"), wire.DecimalColumn("count", 0), wire.DecimalColumn("errors", 0),
		wire.DecimalColumn("total_seconds", 6), wire.DecimalColumn("mean_ms", 3), wire.DecimalColumn("max_ms", 3),
		wire.DecimalColumn("mean_shards", 1), wire.TextColumn("plan"),
	}, rows)
}
