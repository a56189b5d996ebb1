package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/reshard"
	"shardgate/internal/wire"
	"shardgate/xa"
)

var (
	flowColumns = []wire.Column{wire.TextColumn("database"), wire.TextColumn("table"), wire.TextColumn("from"), wire.TextColumn("to"), wire.CountColumn("rows")}
	moveColumns = []wire.Column{
		wire.TextColumn("state"), wire.TextColumn("database"), wire.TextColumn("step"), wire.CountColumn("rows_copied"), wire.CountColumn("rows_estimated"),
		wire.CountColumn("rows_per_second"), wire.CountColumn("seconds_left"), wire.TextColumn("note"),
	}
)

// A proposer compares the file with the cluster, and starts the moves if told to.
type proposer func(ctx context.Context, start bool) ([]reshard.Flow, error)

// Reshard runs SHOW RESHARD and the RESHARD statements. All but PLAN answer as SHOW does.
func Reshard(j *job.Job, r *reshard.Resharder, c *xa.Coordinator, action *plan.Reshard, propose proposer) error {
	if action.Verb != "SHOW" && action.Verb != "PLAN" && j.Tx.HasBranches() {
		return wire.Errorf(mysql.ER_LOCK_OR_ACTIVE_TRANSACTION, "RESHARD %s cannot run inside a transaction, which it would wait for", action.Verb)
	}
	var databases []string
	for _, d := range j.Snapshot.Databases {
		if j.Session.MayUse(d.Name) {
			databases = append(databases, d.Name)
		}
	}
	if i := slices.IndexFunc(databases, c.IsTorn); i >= 0 && (action.Verb == "SWITCH" || action.Verb == "FINISH") {
		return wire.Refuse("RESHARD "+action.Verb+" for now", "database "+databases[i]+" has torn transactions, whose rows are known only by their shards",
			"see SHOW XA TRANSACTIONS, and restore the shard or run RESOLVE XA ALL ACCEPT")
	}
	var flows []reshard.Flow
	var statuses []reshard.Status
	err := interruptibly(j, func(ctx context.Context) (err error) {
		switch action.Verb {
		case "SHOW":
		case "PLAN", "START":
			flows, err = propose(ctx, action.Verb == "START")
		default:
			err = r.Command(ctx, action.Verb, databases)
		}
		if err != nil {
			return wire.Errorf(mysql.ER_WRONG_ARGUMENTS, "RESHARD %s: %v", action.Verb, err)
		}
		if action.Verb != "PLAN" {
			statuses, err = r.Statuses(ctx, databases)
		}
		return err
	})
	if err != nil {
		return err
	}
	var rows [][]string
	if action.Verb == "PLAN" {
		for _, f := range flows {
			rows = append(rows, []string{f.Database, f.Table, f.From, f.To, fmt.Sprint(f.Rows)})
		}
		return j.WriteTable(flowColumns, rows)
	}
	for _, s := range statuses {
		rows = append(rows, []string{
			string(s.State), s.Database, s.Step, fmt.Sprint(s.Rows), fmt.Sprint(s.Estimate),
			fmt.Sprint(s.Rate), fmt.Sprint(int64(s.Left.Seconds())), s.FullNote,
		})
	}
	return j.WriteTable(moveColumns, rows)
}
