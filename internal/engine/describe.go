package engine

import (
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/gather"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// Description is what a client hears of a statement that it prepares.
type Description struct{ Params, Columns []wire.Column }

// Describe asks a server that has a statement's tables for its parameters and columns.
func (e *Engine) Describe(s Statement) (d Description, err error) {
	s.Prepared = true
	err = e.visit(s, d.fill)
	if len(d.Params) != len(s.Text.Markers) {
		d.Params = slices.Repeat([]wire.Column{wire.TextColumn("?")}, len(s.Text.Markers))
	}
	return d, err
}

// OnDescribingShard calls ask with a connection to a shard that has a statement's tables. It runs nothing.
func (e *Engine) OnDescribingShard(s Statement, ask func(*backend.Conn) error) error {
	return e.visit(s, func(e *Engine) error { return onDescribingShard(e.job, ask) })
}

func (d *Description) fill(e *Engine) (err error) {
	j := e.job
	switch action := j.Plan.Action.(type) {
	case *plan.Expand:
		return e.visitInOtherWords(action.SQL, d.fill)
	case *plan.Unparsed:
		return e.commands.RunCommand(action)
	case *plan.Explain:
		return d.fillFromExplain(e, action)
	case *plan.ExplainRoute:
		d.Columns = action.Columns()
	case plan.Node:
		err = d.fillFromTree(e)
	}
	d.Columns = slices.Clone(d.Columns)
	for i := range d.Columns {
		j.NameLogically(&d.Columns[i])
	}
	return j.LogicalOutcome(err)
}

func (d *Description) fillFromTree(e *Engine) (err error) {
	j := e.job
	if g := j.Plan.Gather(); g != nil && !g.Judge {
		d.Columns, err = gather.Describe(j, g)
		return err
	}
	err = onDescribingShard(j, func(conn *backend.Conn) error {
		statement, err := conn.Describe(j.QueryOn(conn, j.Plan.Direct).SQL)
		if err == nil { // while the connection, which keeps it, is still ours
			d.Params, d.Columns = statement.Params, statement.Columns
		}
		return err
	})
	if err != nil {
		return e.unlessUneven(err)
	}
	if len(d.Params) != len(j.Statement.Markers) && j.Plan.Effects == nil { // the name of a lock is repeated
		return wire.Refuse("this statement", "the proxy and the server count its parameters differently", "put spaces around each ?")
	}
	return nil
}

func onDescribingShard(j *job.Job, ask func(*backend.Conn) error) error {
	var sites []schema.Site
	pinned := j.Plan.Pinned()
	switch pinned.Len() {
	case 0:
	case 1:
		sites = []schema.Site{{Shard: pinned.First()}}
	default:
		return plan.NeedsGather("tables that are whole on different shards in this statement", "neither shard can see the other's rows", "query each by itself")
	}
	conns, err := j.Shards.Enter(j.Plan.Database, sites, xa.Peek)
	if err != nil {
		return err
	}
	return j.Shards.Leave(ask(conns[0]))
}

// unlessUneven drops a shard's complaint about the width of an INSERT, if the shards' columns differ.
// When it runs, they are given a list of columns.
func (e *Engine) unlessUneven(err error) error {
	j := e.job
	insert, ok := j.Plan.Input().(*plan.Insert)
	if !ok || !insert.Unlisted || wire.Code(err) != mysql.ER_WRONG_VALUE_COUNT_ON_ROW {
		return err
	}
	e.planner.Recheck()
	if d := j.Cluster().Latest().Database(j.Plan.Database.Name); d != nil && d.Table(insert.Table.Name()).Definition.IsUneven() {
		return nil
	}
	return err
}
