package ddl

import (
	"strings"

	"shardgate/internal/backend"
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
		if err := define(j, d); err != nil {
			return err
		}
		return fillOrDrop(j, d)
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
	err = define(j, d)
	openGates(home, schema.NewTables)
	if err != nil {
		return err
	}
	j.Gates.Filling = name
	defer func() { j.Gates.Filling = schema.TableName{} }()
	return fillOrDrop(j, d)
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
func fillOrDrop(j *job.Job, d *plan.Define) error {
	err := fill(j, d)
	if err == nil {
		return nil
	}
	drop := "DROP TEMPORARY TABLE " // which leaves the transaction open
	if !d.Table.Temporary {
		j.Tx.Rollback()
		drop = "DROP TABLE "
	}
	_ = j.Nested(wire.Query{SQL: []byte(drop + sqltext.QuoteName(j.Plan.Database.Name) + "." + sqltext.QuoteName(d.Name))}) // err says more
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
