package ddl

import (
	"cmp"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/wire"
	"shardgate/xa"
)

var errLeftOpen = wire.Errorf(mysql.ER_XA_RBROLLBACK, "The procedure has left a transaction open, which has been rolled back; end it in the procedure")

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
	conn.Drain()
	if call.Controls && conn.Ping() == nil && conn.End.Status&mysql.SERVER_STATUS_IN_TRANS != 0 {
		conn.Close()
		err = cmp.Or(err, error(errLeftOpen))
	}
	if err == nil && j.Session.InTransaction && conn.End.Status&mysql.SERVER_STATUS_IN_TRANS == 0 { // the other shards must follow
		err = wire.Errorf(mysql.ER_LOCK_DEADLOCK, "Deadlock found in the procedure, whose handler has hidden it; try restarting transaction")
	}
	return j.Tx.Leave(err)
}
