package proxy

import (
	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// maxNesting bounds views within views, and repeated CTEs.
const maxNesting = 64

var errTooNested = wire.Errorf(mysql.ER_TOO_HIGH_LEVEL_OF_NESTING_FOR_SELECT, "The statement nests views or reused CTEs more than %d deep", maxNesting)

// orGathered does something with the bound plan. If that refuses its values, which changes nothing, it does it with the plan that gathers.
func (c *client) orGathered(do func() error) error {
	j, sequence := &c.job, c.job.Client.Sequence()
	diagnostics := j.Diagnostics
	refusal := do()
	switch j.Plan.Action.(type) {
	case *plan.Read, *plan.Write:
	default:
		return refusal
	}
	if wire.Code(refusal) != mysql.ER_NOT_SUPPORTED_YET || !j.Client.Rewind(sequence) {
		return refusal
	}
	p, err := c.plan(j.Statement, true)
	if err != nil {
		return err
	} else if p == nil {
		return refusal
	}
	j.HasRows, j.AffectedRows, j.Diagnostics = false, 0, diagnostics
	if err := c.bind(p, j.Statement, j.Params, j.Prepared); err != nil {
		return err
	}
	return do()
}

// within binds a statement that the proxy has made from the running one, for as long as do takes.
func (c *client) within(q wire.Query, do func() error) error {
	j := &c.job
	outer, snapshot, mark := j.Binding, j.Snapshot, j.Memory.Mark()
	if c.nesting == maxNesting {
		return errTooNested
	}
	if err := j.Tx.CheckTime(); err != nil {
		return err
	}
	c.nesting++
	defer func() {
		j.Batch.Release()
		j.Memory.Release(mark)
		j.Binding, j.Snapshot, c.nesting = outer, snapshot, c.nesting-1
	}()
	s := sqltext.Statement{Memory: j.Memory}
	if err := s.Read(q.SQL, j.Statement.Dialect); err != nil {
		return err
	}
	p, err := c.plan(&s, false)
	if err != nil {
		return err
	}
	j.Binding = plan.Binding{Session: outer.Session, Tuning: outer.Tuning}
	if err := c.bind(p, &s, q.Params, q.Prepared); err != nil {
		return err
	}
	return c.orGathered(do)
}

// inOtherWords is within for the text that a template makes of the running statement.
func (c *client) inOtherWords(t plan.Template, do func() error) error {
	q := wire.Query{Prepared: c.job.Prepared}
	c.job.Append(&q, t)
	return c.within(q, do)
}
