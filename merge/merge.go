// Package merge makes one result of the rows of several shards. It is not for use outside shardgate.
//
// The rows are pulled through a chain of operators, which order, group and page them,
// on the session's own goroutine, one row per shard at a time,
// so a slow client slows the shards. What a source must hold beyond that counts against
// the statement's budget and the session's memory. The parts of a split table take turns on their shard's connection.
// A fault on any shard ends the result with an error, never early.
package merge

import (
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/xa"
)

// Run answers a read from several sites, which are in locking order.
func Run(j *job.Job, m *plan.Merge, sites []schema.Site) error {
	choice, err := j.StrategyFor(m, sites, j.Shards.Repeatable())
	if err != nil {
		return err
	}
	if j.Tracing() {
		defer j.Step(m.Describe(choice))()
	}
	use := job.UseFor(m.Access)
	if choice.Count == 0 && j.Plan.Effects == nil {
		return describe(j, sites[0], use)
	}
	if choice.Strategy == plan.TwoPhase {
		use = xa.Reread
	}
	s := &scatter{Job: j, Merge: *m, Choice: choice, budget: budget{limit: j.Tuning.MaxMemoryBytes, account: j.Memory}}
	isOneShard := sites[0].Shard == sites[len(sites)-1].Shard
	if m.Locks && isOneShard && j.Session.CommitsByItself() { // or each query would let go of its locks
		return j.Shards.Together(func() error { return s.enterAndRun(sites, use) })
	}
	return s.enterAndRun(sites, use)
}

// describe answers a read of no rows. A server gives its columns other types than it would give those of the shards' queries.
func describe(j *job.Job, site schema.Site, use xa.Use) error {
	conns, err := j.Shards.Enter(j.Plan.Database, []schema.Site{site}, use)
	if err != nil {
		return err
	}
	return j.Shards.Leave(j.Relay(conns[0], j.QueryAt(j.Plan.Direct, site)))
}
