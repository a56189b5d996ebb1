package write

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// Call runs a procedure.
func Call(j *job.Job, call *plan.Call) error {
	if call.Controls && (j.Session.InTransaction || !j.Session.Autocommit) {
		return wire.Refuse("this procedure inside a transaction", "its COMMIT or ROLLBACK would reach one shard only", "call it in autocommit")
	}
	use := xa.Share
	if call.Writes {
		use = xa.Write
	}
	if call.Controls {
		j.Tx.DropNext(true, true)
	}
	conns, err := j.Enter([]int{call.Shard}, use)
	if err != nil {
		return err
	}
	conn := conns[0]
	if call.Writes {
		j.Tx.KeepsPart()
	}
	err = j.Relay(conn, j.Query(j.Plan.Direct, 0))
	if conn.Drain(); call.Controls && conn.Ping() == nil && conn.End.Status&mysql.SERVER_STATUS_IN_TRANS != 0 {
		conn.Close()
		err = cmp.Or(err, error(wire.Errorf(mysql.ER_XA_RBROLLBACK, "The procedure has left a transaction open, which has been rolled back; end it in the procedure")))
	}
	if err == nil && j.Session.InTransaction && conn.End.Status&mysql.SERVER_STATUS_IN_TRANS == 0 { // the other shards must follow
		err = wire.Errorf(mysql.ER_LOCK_DEADLOCK, "Deadlock found in the procedure, whose handler has hidden it; try restarting transaction")
	}
	return j.Tx.Leave(err)
}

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
		conns, err := j.EnterSites(sites, xa.Define)
		if err != nil {
			return err
		}
		var report [][]wire.Value
		for k, conn := range conns {
			var result backend.Result
			if result, err = conn.Fetch(j.QueryAt(m.SQL[i], sites[k])); err != nil {
				break
			}
			for _, cells := range result.Rows {
				for n := range cells {
					cells[n].Data = bytes.ReplaceAll(cells[n].Data, []byte(conn.Backend.Schema+"."), []byte(conn.Shard.Database+"."))
					cells[n].Data = []byte(j.Plan.Database.LogicalMessage(0, string(cells[n].Data)))
				}
			}
			if all.Columns = result.Columns; report == nil || isFine(report) && !isFine(result.Rows) {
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
