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

// locate asks every site if some id has no row, as the statement must then keep others from inserting one.
func (e *Engine) locate(n *plan.Locate, all []schema.Site) error {
	j := e.job
	ids := j.IDsOf(n)
	if ids == nil || !j.Shards.KeepsGapLocks() {
		return e.run(n.Several, all)
	}
	all = slices.Clone(all)
	sites := j.Shards.Locate(n.Table, ids, all)
	if len(sites) != len(ids) {
		return e.run(n.Several, all)
	}
	sites = slices.Compact(sites)
	run := func() error { return e.runLocated(n, ids, sites, all) }
	if len(ids) == 1 { // if it misses that, it has nothing to undo
		return run()
	}
	return j.Shards.Together(run)
}

// runLocated looks again if the statement has found fewer rows than ids, since one may have moved before it was locked.
func (e *Engine) runLocated(n *plan.Locate, ids []schema.ID, sites, all []schema.Site) error {
	j, child := e.job, n.Several
	if len(sites) == 1 {
		child = n.One
		j.KeepTo(n.Table, sites[0])
	}
	affected, sent := j.AffectedRows, j.Sent
	if err := e.run(child, sites); err != nil {
		return err
	}
	found := int(max(j.AffectedRows-affected, j.Sent-sent))
	if found >= len(ids) {
		return nil
	}
	now := j.Shards.Locate(n.Table, ids, all)
	if len(now)+found < len(ids) || slices.ContainsFunc(now, func(site schema.Site) bool { return !slices.Contains(sites, site) }) {
		return errRowMoved
	}
	return nil
}
