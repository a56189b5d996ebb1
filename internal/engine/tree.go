package engine

import (
	"cmp"
	"fmt"

	"shardgate/internal/gather"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/write"
	"shardgate/merge"
)

// execute runs the bound statement.
func (e *Engine) execute() (err error) {
	j := e.job
	if err := cmp.Or(checkFound(j), j.CheckVariables()); err != nil {
		return err
	}
	if j.Plan.Awaits != nil {
		if err := j.AwaitTables(); err != nil {
			return err
		}
	}
	if j.Plan.Effects != nil && j.Plan.Effects.NamedLocks {
		err = e.commands.WithNamedLocks(e.dispatch)
	} else {
		err = e.dispatch()
	}
	if err == nil && j.Plan.Awaits != nil {
		err = j.ConfirmTables()
	}
	countSkipped(j)
	return j.LogicalOutcome(err)
}

func (e *Engine) dispatch() error {
	switch action := e.job.Plan.Action.(type) {
	case plan.Node:
		if err := computeKeys(e.job); err != nil {
			return err
		}
		return e.job.Deliver(e.runTree(action))
	case *plan.Execute, *plan.SetForStatement: // which do nothing that lasts, but run another statement
	default:
		e.job.Shards.ForbidRetry()
	}
	return e.commands.RunCommand(e.job.Plan.Action)
}

// run runs a node. sites are those that a Choose above it has found.
func (e *Engine) run(n plan.Node, sites []schema.Site) error {
	j := e.job
	switch n := n.(type) {
	case *plan.Choose:
		sites = j.Sites(&n.Route)
		return e.run(j.Child(n, sites), sites)
	case *plan.Locate:
		return e.locate(n, sites)
	case *plan.Direct:
		return direct(j, n, sites)
	case *plan.Merge:
		return merge.Run(j, n, sites)
	case *plan.Gather:
		return gather.Read(j, n)
	case *plan.Mutate:
		return write.Run(j, n, sites)
	case *plan.Expand:
		err := e.RunInOtherWords(n.SQL)
		if n.Silent {
			j.AffectedRows = 0
		}
		return err
	case *plan.Replan:
		return &plan.GatherNeeded{Why: n.Why}
	}
	return fmt.Errorf("no operator for %T", n)
}

// Explain returns the rows of EXPLAIN ROUTE for a part of the running statement.
func (e *Engine) Explain(statement sqltext.Span) (rows [][]string, err error) {
	var explain visit
	explain = func(e *Engine) (err error) {
		if expand, ok := e.job.Plan.Action.(*plan.Expand); ok {
			return e.visitInOtherWords(expand.SQL, explain)
		}
		if err := computeKeys(e.job); err != nil {
			return err
		}
		lookUpToExplain(e.job)
		rows, err = e.job.Explain(e.job.Shards.Repeatable())
		return err
	}
	err = e.visitInOtherWords(plan.Source(statement), explain)
	return rows, err
}
