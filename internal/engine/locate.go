package engine

import (
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

var errRowMoved = &job.Race{Final: wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT, "A row has moved to another shard meanwhile; run the statement again")}

// locate asks every site if some id has no row, as the statement must then keep others from inserting one. So it does after any race.
func (e *Engine) locate(n *plan.Locate, all []schema.Site) error {
	j := e.job
	var ids []schema.ID
	if j.Races == 0 && j.Shards.KeepsGapLocks() {
		ids = j.IDsOf(n)
	}
	if ids == nil {
		return e.run(n.Several, all)
	}
	sites := j.Shards.Locate(n.Table, ids, all)
	if len(sites) != len(ids) {
		return e.run(n.Several, all)
	}
	return j.Shards.Together(func() error { return e.runLocated(n, ids, slices.Compact(sites)) })
}

// runLocated looks again if the statement has found fewer rows than ids, since one may have moved before it was locked.
// None can have arrived since, as the statement has locked the gap where it found no row.
func (e *Engine) runLocated(n *plan.Locate, ids []schema.ID, sites []schema.Site) error {
	j, child := e.job, n.Several
	if len(sites) == 1 {
		child = n.One
		j.KeepTo(n.Table, sites[0])
	}
	affected, sent := j.AffectedRows, j.Sent
	if err := e.run(child, sites); err != nil {
		return err
	}
	found, remaining := int(max(j.AffectedRows-affected, j.Sent-sent)), len(ids)
	if n.Deletes {
		remaining -= found
	}
	if found < len(ids) && len(j.Shards.Locate(n.Table, ids, sites)) != remaining {
		return errRowMoved
	}
	return nil
}
