package engine

import (
	"cmp"
	"fmt"

	"shardgate/internal/gather"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/write"
	"shardgate/merge"
)

// execute runs the bound statement.
func (e *Engine) execute() error {
	err := e.inSession((*Engine).dispatch)
	countSkipped(e.job)
	return err
}

// inSession surrounds a visit with what the bound statement needs of its session: its variables, its named locks and the gates of its tables.
func (e *Engine) inSession(v visit) (err error) {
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
		err = e.commands.WithNamedLocks(func() error { return v(e) })
	} else {
		err = v(e)
	}
	if err == nil && j.Plan.Awaits != nil {
		err = j.ConfirmTables()
	}
	return j.LogicalOutcome(err)
}

func (e *Engine) dispatch() error {
	switch action := e.job.Plan.Action.(type) {
	case plan.Node:
		if err := computeKeys(e.job); err != nil {
			return err
		}
		return e.job.Deliver(e.runTree(action))
	case *plan.Execute, *plan.SetForStatement, *plan.Explain, *plan.ExplainRoute: // which do nothing that lasts, but have another statement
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
		defer j.Step("direct")()
		return direct(j, n, sites)
	case *plan.Merge:
		return merge.Run(j, n, sites)
	case *plan.Gather:
		defer j.Step("gather")()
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
