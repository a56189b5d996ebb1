package ddl

import (
	"bytes"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// Maintain gives the client, for each table, the report of the first shard that has one other than OK, or else of the first.
func Maintain(j *job.Job, m *plan.Maintain) error {
	if err := j.Tx.CommitImplicitly(); err != nil {
		return err
	}
	var all backend.Result
	for i, t := range m.Tables {
		if m.Rebuilds && !t.Temporary {
			if err := awaitIdle(j, t); err != nil {
				return err
			}
		}
		sites := t.Sites()
		conns, err := j.Shards.Enter(j.Plan.Database, sites, xa.Define)
		if err != nil {
			return err
		}
		var report [][]wire.Value
		for k, conn := range conns {
			var result backend.Result
			result, err = conn.Fetch(j.QueryAt(m.SQL[i], sites[k]))
			if err != nil {
				break
			}
			for _, cells := range result.Rows {
				for n := range cells {
					cells[n].Data = bytes.ReplaceAll(cells[n].Data, []byte(conn.Backend.Schema+"."), []byte(conn.Shard.Database+"."))
					cells[n].Data = []byte(j.Plan.Database.LogicalMessage(0, string(cells[n].Data)))
				}
			}
			all.Columns = result.Columns
			if report == nil || isFine(report) && !isFine(result.Rows) {
				report = result.Rows
			}
		}
		if err = j.Tx.Leave(err); err != nil {
			return err
		}
		all.Rows = append(all.Rows, report...)
	}
	return j.WriteResult(all)
}

func isFine(report [][]wire.Value) bool {
	return slices.ContainsFunc(report, func(cells []wire.Value) bool { return string(cells[3].Data) == "OK" })
}
