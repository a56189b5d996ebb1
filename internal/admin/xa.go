package admin

import (
	"context"
	"fmt"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/session"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// ShowXA lists the unresolved transactions, or gives the outcome of one.
func ShowXA(j *job.Job, c *xa.Coordinator, show *plan.ShowXA) error {
	var reports []xa.Report
	var unasked []error
	if show.One {
		report, faults, err := c.Describe(context.Background(), show.ID)
		if err != nil {
			return err
		}
		reports, unasked = []xa.Report{report}, faults
	} else {
		reports, unasked = c.Unresolved(context.Background())
	}
	var rows [][]string
	for _, r := range reports {
		decider, note := "", ""
		if r.Decider != nil {
			decider = names([]*backend.Shard{r.Decider})
		}
		if r.Obstacle != nil {
			note = r.Obstacle.Error()
		}
		rows = append(rows, []string{r.ID, fmt.Sprint(int(r.Age.Seconds())), decider, names(r.Prepared), r.Outcome, note})
	}
	warn(j, unasked)
	return j.WriteTable([]wire.Column{
		wire.TextColumn("id"), wire.CountColumn("age_seconds"), wire.TextColumn("decider"), wire.TextColumn("prepared_on"),
		wire.TextColumn("decision"), wire.TextColumn("note"),
	}, rows)
}

// ResolveXA finishes a transaction by hand, and lists the shards on which it has.
func ResolveXA(j *job.Job, c *xa.Coordinator, resolve *plan.ResolveXA) error {
	finished, unasked, err := c.Resolve(context.Background(), resolve.ID, resolve.Commit)
	if err != nil {
		return err
	}
	outcome := "rolled back"
	if resolve.Commit {
		outcome = "committed"
	}
	var rows [][]string
	for i := range finished {
		rows = append(rows, []string{names(finished[i : i+1]), outcome})
	}
	warn(j, unasked)
	return j.WriteTable([]wire.Column{wire.TextColumn("shard"), wire.TextColumn("outcome")}, rows)
}

func names(shards []*backend.Shard) string {
	var all []string
	for _, shard := range shards {
		all = append(all, shard.Database+"."+shard.Name)
	}
	return strings.Join(all, ", ")
}

func warn(j *job.Job, faults []error) {
	for _, fault := range faults {
		j.Diagnostics.Add(session.Condition{Level: "Warning", Code: mysql.ER_CONNECT_TO_FOREIGN_DATA_SOURCE, Message: fault.Error()})
	}
}
