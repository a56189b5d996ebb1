package xa

import (
	"context"
	"slices"
	"strings"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
)

const forgetBatch = 1000

// forgetDecisions deletes the decisions that are older than the settings keep them, and that no branch needs.
func (c *Coordinator) forgetDecisions(ctx context.Context) {
	readings := c.readPrimaries(ctx, c.fleet.Shards())
	replaying := c.mayBeReplaying(ctx, readings)
	for _, r := range readings {
		decider := r.from.Shard
		for after := forgottenRow; !replaying[decider]; {
			last, err := c.forgetAfter(ctx, decider, after)
			if err != nil {
				c.log.Debug("old decisions are kept for now", "shard", decider.String(), "reason", err)
			}
			after = last
			if err != nil || last == "" {
				break
			}
		}
	}
}

// forgetAfter works on one batch, and returns its last gtrid if there may be more.
//
// The rows are read before the branches are listed. A committed transaction
// prepares no more, so one that then has no branch listed never will.
func (c *Coordinator) forgetAfter(ctx context.Context, decider *backend.Shard, after string) (last string, err error) {
	keep := c.config.Load().Transactions.KeepDecisions
	var rows [][]string
	if err := onPrimary(ctx, decider, func(ctx context.Context, p primary) error {
		return backend.EachRow(ctx, p, "SELECT gtrid, branches FROM "+p.Table(catalog.DecisionTable)+
			" WHERE gtrid > ? AND gtrid < ? AND decided_at < UTC_TIMESTAMP(6) - INTERVAL ? MICROSECOND ORDER BY gtrid LIMIT ?",
			[]any{after, gtridsUpTo(decider, time.Now().Add(-keep)), keep.Microseconds(), forgetBatch}, func(row []string) { rows = append(rows, row) })
	}); err != nil {
		return "", err
	}
	tests := map[string]func(gtrid string) bool{} // by participant
	var finished []any
	for _, row := range rows {
		if !slices.ContainsFunc(strings.Fields(row[1]), func(participant string) bool {
			if tests[participant] == nil {
				tests[participant] = mayHoldBranch(ctx, c.shardAt(participant))
			}
			return tests[participant](row[0])
		}) {
			finished = append(finished, row[0])
		}
	}
	if len(rows) == forgetBatch {
		last = rows[forgetBatch-1][0]
	}
	if finished == nil {
		return last, nil
	}
	return last, onPrimary(ctx, decider, func(ctx context.Context, p primary) error { return p.forget(ctx, finished) })
}

// mayHoldBranch returns a test that is false only for transactions that certainly have no branch on a shard.
func mayHoldBranch(ctx context.Context, shard *backend.Shard) func(gtrid string) bool {
	always := func(string) bool { return true }
	var version string
	if shard == nil || onPrimary(ctx, shard, func(ctx context.Context, p primary) error {
		return p.QueryRowContext(ctx, "SELECT VERSION()").Scan(&version)
	}) != nil {
		return always
	}
	listed, total, err := listPrepared(ctx, []*backend.Shard{shard})
	if err != nil {
		return always
	}
	if strings.Contains(version, "MariaDB") { // it can drop a branch from the list, and find it again at its next start
		view, _ := lookAtInnoDB(ctx, shard.Primary(), false) // without one, the time for which rows are kept must do
		if view.ownerless() > total {
			return always
		}
	}
	return func(gtrid string) bool {
		return slices.ContainsFunc(listed, func(b prepared) bool { return b.gtrid == gtrid })
	}
}

// forget takes gtrids in their order.
func (p primary) forget(ctx context.Context, gtrids []any) error {
	if err := p.forgetUpTo(ctx, gtrids[len(gtrids)-1]); err != nil {
		return err
	}
	return deleteByKey(ctx, p.Conn, p.Table(catalog.DecisionTable), "gtrid", gtrids)
}

// forgetUpTo records that a missing row says nothing of the transactions up to a gtrid.
func (p primary) forgetUpTo(ctx context.Context, greatest any) error {
	_, err := p.ExecContext(ctx, "INSERT INTO "+p.Table(catalog.DecisionTable)+" "+decisionColumns+
		" VALUES (?, FALSE, ?, UTC_TIMESTAMP(6)) ON DUPLICATE KEY UPDATE branches = GREATEST(branches, ?)", forgottenRow, greatest, greatest)
	return err
}
