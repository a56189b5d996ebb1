package engine

import (
	"cmp"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Explain returns the rows of EXPLAIN ROUTE for a part of the running statement.
func (e *Engine) Explain(statement sqltext.Span) (rows [][]string, err error) {
	var explain visit
	explain = func(e *Engine) (err error) {
		if expand, ok := e.job.Plan.Action.(*plan.Expand); ok {
			return e.visitInOtherWords(expand.SQL, explain)
		}
		if err := findSites(e.job); err != nil {
			return err
		}
		rows, err = e.job.Explain(e.job.Shards.Repeatable())
		return err
	}
	err = e.visitInOtherWords(plan.Source(statement), explain)
	return rows, err
}

// findSites learns what the bound statement's route depends on, without locks.
func findSites(j *job.Job) error {
	err := computeKeys(j)
	if err == nil {
		lookUpToExplain(j)
	}
	return err
}

// ExplainOnShard answers EXPLAIN with a server's plan for a sample of the statement.
func (e *Engine) ExplainOnShard(x *plan.Explain) error {
	head := e.job.Statement.Source(x.Head)
	return e.visitExplained(x, throughViews(func(e *Engine) error {
		if x.Runs && e.job.Plan.Input() != nil {
			return plan.ErrAnalyzedWrite
		}
		return e.inSession(func(e *Engine) error { return e.explainSample(head) })
	}))
}

func (e *Engine) visitExplained(x *plan.Explain, v visit) error {
	j := e.job
	q := wire.Query{Prepared: j.Prepared}
	j.Append(&q, plan.Source(x.Statement))
	return e.visitPart(q, cmp.Or(x.Database, j.WrittenIn), v)
}

// throughViews returns a visit that applies another to a statement's tree, once its views have been written out.
func throughViews(v visit) visit {
	return func(e *Engine) error {
		switch action := e.job.Plan.Action.(type) {
		case *plan.Expand:
			return e.inSession(func(e *Engine) error { return e.visitInOtherWords(action.SQL, throughViews(v)) })
		case *plan.Unparsed:
			return e.commands.RunCommand(action)
		case plan.Node:
			return v(e)
		}
		return wire.Refuse("ANALYZE of this statement", "it is no query", "leave out ANALYZE")
	}
}

func (e *Engine) explainSample(head []byte) error {
	j := e.job
	if err := findSites(j); err != nil {
		return err
	}
	if j.Plan.Gather() != nil { // a mistake need not show in the fragment
		if err := new(Description).fillFromTree(e); err != nil {
			return err
		}
	}
	sample, err := j.Sample(j.Plan.Action.(plan.Node), j.Shards.Repeatable())
	if err != nil {
		return err
	}
	q := withHead(head, sample.Query)
	conns, err := j.Shards.Enter(sample.Database, sample.Sites, job.UseFor(sample.Access))
	if err != nil {
		return err
	}
	conn := conns[0]
	if sample.Sites == nil {
		q = withHead(head, j.QueryOn(conn, j.Plan.Direct))
	}
	result, err := fetchPlan(j, conn, q)
	names, shard := sample.Database.PlanNames(conn.Backend.Schema, j.Statement), conn.Shard.Name
	if err := j.Shards.Leave(err); err != nil {
		return err
	}
	for _, cells := range result.Rows {
		for i := range cells {
			if cell := &cells[i]; !cell.Null && wire.ClassOf(cell.Type) == wire.Bytes {
				cell.Data = []byte(names.Logical(string(cell.Data)))
			}
		}
	}
	for i := range j.Diagnostics.Conditions {
		if c := &j.Diagnostics.Conditions[i]; c.Code == mysql.ER_YES { // which has the query as the server has rewritten it
			c.Message = names.Logical(c.Message)
		}
	}
	if sample.Role != "" {
		j.Diagnostics.Add(session.Condition{Level: "Note", Code: mysql.ER_UNKNOWN_ERROR, Message: sample.Note(shard)})
	}
	return j.WriteResult(result)
}

func withHead(head []byte, q wire.Query) wire.Query {
	return wire.Query{SQL: slices.Concat(head, []byte(" "), q.SQL), Params: slices.Clone(q.Params), Prepared: q.Prepared, Once: true}
}

// fetchPlan gives the session what the query leaves on the connection, since even a plain EXPLAIN evaluates constants.
func fetchPlan(j *job.Job, conn *backend.Conn, q wire.Query) (result backend.Result, err error) {
	if err := j.Prime(conn); err != nil {
		return result, err
	}
	result, err = conn.Fetch(q)
	if err == nil {
		err = j.Collect(conn)
	}
	return result, j.Absorb(conn, err)
}

// fillFromExplain has the statement checked as if it were prepared itself. The columns depend only on the head.
func (d *Description) fillFromExplain(e *Engine, x *plan.Explain) error {
	if err := e.visitExplained(x, d.fill); err != nil {
		return err
	}
	q := withHead(e.job.Statement.Source(x.Head), wire.Query{SQL: []byte("SELECT 1")})
	return onDescribingShard(e.job, func(conn *backend.Conn) error {
		statement, err := conn.DescribeOnce(q.SQL)
		if err == nil {
			d.Columns = statement.Columns
		}
		return err
	})
}
