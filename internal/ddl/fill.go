package ddl

import (
	"cmp"
	"strings"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// createAndFill runs a CREATE TABLE ... SELECT that no one shard can.
func createAndFill(j *job.Job, d *plan.Define) error {
	if d.Table.Temporary {
		return createAndFillTemporary(j, d)
	}
	err := j.Tx.CommitImplicitly()
	if err != nil {
		return err
	}
	if err := j.Plan.Database.Unavailable; err != nil {
		return err
	}
	home, err := j.Tx.BorrowApart(j.Cluster().Shards[schema.Home], backend.Need{Settings: session.None, Catalog: j.Snapshot.Version})
	if err != nil {
		return err
	}
	defer home.Release()
	name := schema.TableName{Database: j.Plan.Database.Name, Table: strings.ToLower(d.Name)}
	defer openGates(home, name.Table, schema.NewTables)
	err = hideNewTable(j, home, name.Table, d.Table.Whole())
	if err != nil {
		return err
	}
	j.Gates.Filling = name
	defer func() { j.Gates.Filling = schema.TableName{} }()
	var stored []pledge
	err = changeSchema(j, scopeFor(j.Plan.Database, d), d.Wait, func(c *change) error {
		err := c.define(d)
		stored = c.intents.stored
		return err
	})
	openGates(home, schema.NewTables)
	if err != nil || stored == nil { // or IF NOT EXISTS has found the table
		return err
	}
	err = fillOrDrop(j, d, stored[0])
	openGates(home, name.Table)
	_ = announce(j) // otherwise the proxies look at the table's gate until their next survey
	if err == nil && d.Table.Sharded() {
		awaitIndexes(j, d)
	}
	return err
}

func createAndFillTemporary(j *job.Job, d *plan.Define) error {
	err := defineTemporary(j, d)
	if err != nil {
		return err
	}
	err = fill(j, d)
	if err != nil {
		_ = dropTemporary(j, false, d.Name) // err says more
	}
	return err
}

// createWholeToFill makes a table that is whole, under an intent that stands until it is filled.
func (c *change) createWholeToFill(d *plan.Define, s step) error {
	var before string
	err := c.wait.patiently(func(int) (err error) {
		before, err = s.on.look(d.Name)
		return err
	})
	if err == nil && before == "" {
		err = c.intents.store([]pledge{c.intents.pledgeFor("CREATE", d.Table)})
		time.Sleep(catalog.NoticeTime) // a proxy needs no catalog to use such a table
	}
	if err == nil {
		err = c.steps.runUnheld(s)
		c.isInDoubt = s.on.Lost()
	}
	if err != nil {
		return c.intents.settle(err)
	}
	return nil
}

// hideNewTable shuts a table's gate before it is made, so that nobody sees it empty. A proxy
// sends a statement on a whole table to its shard even before it has heard of the table.
func hideNewTable(j *job.Job, home *backend.Conn, table string, isWhole bool) error {
	gates := []string{table}
	if isWhole {
		gates = append(gates, schema.NewTables)
	}
	err := j.Patiently(lockPause, func() (bool, error) {
		err := closeGates(home, gates...)
		if isLockConflict(err) {
			openGates(home, gates...)
			return false, nil
		}
		return true, err
	})
	shutGates(home, gates...)
	if err != nil || !isWhole {
		return err
	}
	return announce(j)
}

// fillOrDrop fills a new table. Like a server, it leaves no table if that fails.
func fillOrDrop(j *job.Job, d *plan.Define, p pledge) error {
	err := cmp.Or(j.Tx.Resume(), checkStanding(j, p))
	if err == nil {
		err = fill(j, d)
	}
	if err == nil {
		return removeIntent(j, p)
	}
	_ = j.Tx.Resume() // what has stopped the filling must not stop this
	j.Tx.Rollback()
	_ = discard(j, d, p.Maker) // err says more, and the intent keeps a table that is left from being used
	return err
}

// fill inserts the rows of CREATE TABLE ... SELECT, into the columns that the query names.
func fill(j *job.Job, d *plan.Define) error {
	conns, err := j.Enter([]int{schema.Home}, xa.Peek)
	if err != nil {
		return err
	}
	described, err := conns[0].DescribeOnce(j.Query(d.Fill.Query, 0).SQL)
	if err = j.Tx.Leave(err); err != nil {
		return err
	}
	var names []string
	for _, column := range described.Columns {
		names = append(names, sqltext.QuoteName(string(column.Name)))
	}
	q := wire.Query{Prepared: j.Prepared}
	j.Append(&q, plan.Join(d.Fill.Head, plan.SQL(" (%s) ", strings.Join(names, ", ")), d.Fill.Query))
	if err := j.Nested(q); err != nil || d.Table.Temporary {
		return err
	}
	return j.Tx.CommitImplicitly()
}
