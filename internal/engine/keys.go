package engine

import (
	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// computeKeys has a server tell the values that the statement compares its keys with, where that can spare it some shards.
// If the server objects to them, the statement goes to every shard, where it meets that objection itself.
func computeKeys(j *job.Job) error {
	route := j.Plan.Route()
	if route == nil || !j.NeedsKeys(route) {
		return nil
	}
	defer j.Step(plan.KeysStep)()
	j.FixClock()
	conns, err := j.Shards.Enter(j.Plan.Database, nil, xa.Peek)
	if err != nil {
		return err
	}
	q := j.Query(route.KeyQuestion(), schema.Home)
	q.Prepared = len(q.Params) > 0
	result, err := conns[0].Fetch(q)
	switch {
	case err == nil && conns[0].End.Warnings == 0:
		j.LearnKeys(route, result.Rows[0])
	case err != nil && !conns[0].Lost() && !isInterruption(err):
		err = nil
	}
	return j.Shards.Leave(err)
}

// isInterruption reports whether an error is that of KILL or of a time-out.
func isInterruption(err error) bool {
	const mysqlTimeOut, mariadbTimeOut = 3024, 1969
	code := wire.Code(err)
	return code == mysql.ER_QUERY_INTERRUPTED || code == mysqlTimeOut || code == mariadbTimeOut
}
