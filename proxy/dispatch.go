package proxy

import (
	"fmt"

	"shardgate/internal/admin"
	"shardgate/internal/ddl"
	"shardgate/internal/plan"
	"shardgate/internal/session"
	"shardgate/internal/write"
)

// RunCommand runs a statement that is neither a read nor a write.
func (c *client) RunCommand(command plan.Action) error {
	j := &c.job
	switch action := command.(type) {
	case *plan.Call:
		return ddl.Call(j, action)
	case *plan.Program:
		return ddl.Program(j, action)
	case *plan.Maintain:
		return ddl.Maintain(j, action)
	case *plan.LockTables:
		return ddl.LockTables(j, action)
	case *plan.Prepare:
		return c.prepareNamed(action)
	case *plan.Execute:
		return c.executeNamed(action)
	case *plan.SetForStatement:
		return c.setForStatement(action)
	case *plan.ShowProcesses:
		return c.showProcesses(action)
	case *plan.Kill:
		return c.kill(action)
	case *plan.Define:
		return ddl.Define(j, action, write.PlaceByKeys)
	case *plan.Drop:
		return ddl.Drop(j, action)
	case *plan.Begin:
		if j.Held.Locked != nil { // it commits before it unlocks
			if err := ddl.LockTables(j, &plan.LockTables{Unlocks: true}); err != nil {
				return err
			}
		}
		if action.Snapshot {
			return c.beginSnapshot(action)
		}
		return j.Tx.Begin(action.Access)
	case *plan.End:
		c.quits = action.Release
		return j.Tx.End(action.Commit, action.Chain)
	case *plan.Savepoint:
		return j.Tx.Savepoint(action.Verb, action.Name)
	case *plan.SetTransaction:
		return j.Tx.SetNext(action.Characteristics)
	case *plan.Set:
		return set(j, action)
	case *plan.Use:
		return c.useDatabase(action.Name)
	case *plan.ShowDiagnostics:
		return c.showDiagnostics(action)
	case *plan.Explain:
		return c.engine.ExplainOnShard(action)
	case *plan.ExplainRoute:
		return c.explainRoute(action)
	case *plan.ShowXA:
		return admin.ShowXA(j, c.coordinator, action)
	case *plan.ResolveXA:
		return admin.ResolveXA(j, c.coordinator, action)
	case *plan.AcceptLoss:
		return admin.AcceptLoss(j, c.coordinator, action)
	case *plan.ShowQueries:
		return admin.ShowQueries(j, c.shapes)
	case *plan.Reload:
		return c.reload()
	case *plan.Reshard:
		return admin.Reshard(j, c.resharder, c.coordinator, action, c.propose)
	case *plan.ShowShards:
		return admin.ShowShards(j, c.splitter, c.fleet)
	case *plan.ShowRules:
		return admin.ShowRules(j)
	case *plan.ShowIndexes:
		return admin.ShowIndexes(j)
	case *plan.ShowPositions:
		return admin.ShowPositions(j, c.fleet)
	case *plan.CheckShards:
		return admin.CheckShards(j, c.catalog, c.coordinator, action)
	case *plan.SwitchBackend:
		return admin.SwitchBackend(j, c.splitter, action)
	case *plan.Nothing:
		if action.Note != nil {
			j.Diagnostics.Add(session.Condition{Level: "Note", Code: action.Note.Code, Message: action.Note.Message})
		}
		return nil
	case *plan.Unparsed:
		return c.refuse(action)
	}
	return fmt.Errorf("no executor for %T", command)
}

func (c *client) beginSnapshot(begin *plan.Begin) error {
	j := &c.job
	if err := j.Plan.Database.Unavailable; err != nil {
		return err
	}
	j.ShardCount = len(j.Cluster().Shards)
	return j.Tx.BeginSnapshot(j.Cluster().Shards, begin.Access, j.Snapshot.Version)
}

func (c *client) explainRoute(explain *plan.ExplainRoute) error {
	stepsOf := c.engine.Explain
	if explain.Runs {
		stepsOf = c.engine.Analyze
	}
	rows, err := stepsOf(explain.Statement)
	if err != nil {
		return err
	}
	return c.job.WriteTable(explain.Columns(), rows)
}
