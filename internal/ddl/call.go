package ddl

import (
	"cmp"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

var errLeftOpen = wire.Errorf(mysql.ER_XA_RBROLLBACK, "The procedure has left a transaction open, which has been rolled back; end it in the procedure")

// Call runs a procedure.
func Call(j *job.Job, call *plan.Call) error {
	if call.Controls && (j.Session.InTransaction || !j.Session.Autocommit) {
		return wire.Refuse("this procedure inside a transaction", "its COMMIT, ROLLBACK or SAVEPOINT would reach one shard only", "call it in autocommit")
	}
	shard, err := shardOf(j, call)
	if err != nil {
		return err
	}
	use := xa.Share
	if call.Writes {
		use = xa.Write
	}
	if call.Controls {
		j.Tx.DropNext(true, true)
	}
	conns, err := j.Searching(xa.Search{}, func() ([]*backend.Conn, error) { return j.Enter([]int{shard}, use) })
	if err != nil {
		return err
	}
	conn := conns[0]
	if call.Writes {
		defer j.EndWrite()
		if err := j.BeginWrite(); err != nil {
			return j.Tx.Leave(err)
		}
		j.Tx.KeepsPart()
	}
	if j.Session.InTransaction {
		conn.Prepend("SAVEPOINT " + callPoint)
	}
	err = j.Relay(conn, j.Query(j.Plan.Direct, 0))
	conn.Drain()
	if call.Controls && conn.Ping() == nil && conn.InTransaction() {
		conn.Close()
		err = cmp.Or(err, error(errLeftOpen))
	}
	if j.Session.InTransaction {
		err = confirmTransaction(conn, err)
	}
	return j.Tx.Leave(err)
}

// callPoint is a savepoint, which shows after a call that the shard is still in the same transaction.
const callPoint = schema.OwnPrefix + "call"

// confirmTransaction returns a call's outcome, or an error that rolls back all the shards if a handler has hidden a rollback on its own.
func confirmTransaction(conn *backend.Conn, outcome error) error {
	if conn.Lost() || wire.Code(outcome) == mysql.ER_LOCK_DEADLOCK {
		return outcome
	}
	lost := conn.Exec("RELEASE SAVEPOINT " + callPoint)
	switch {
	case lost == nil:
		return outcome
	case conn.Lost():
		return lost
	case xa.MayEndTransaction(outcome) && conn.Exec("ROLLBACK") == nil: // of what a handler has done since
		return outcome
	}
	return wire.Errorf(mysql.ER_LOCK_DEADLOCK, "Deadlock found in the procedure, whose handler has hidden it; try restarting transaction")
}

// shardOf returns the shard that has the rows which a procedure needs.
func shardOf(j *job.Job, call *plan.Call) (int, error) {
	key := call.Key
	if key == nil {
		return call.Shard, nil
	}
	shard, isPlaced := key.Place(j.Constant(key.Value))
	if !isPlaced && key.IsRepeatable {
		question := plan.Question{Column: key.Parameter}
		j.Append(&question.Value, plan.Source(key.Value))
		answers, err := job.Evaluate(j, []plan.Question{question})
		if err != nil {
			return 0, err
		}
		shard, isPlaced = key.Place(answers[0])
	}
	if !isPlaced {
		return 0, wire.Refuse("this argument for "+key.Parameter.Name, "it is the shard key of the procedure's statements, and leads to no one shard",
			"give a plain value that the key can have")
	}
	return shard, nil
}
