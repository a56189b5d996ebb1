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
		decider := ""
		if r.Decider != nil {
			decider = names([]*backend.Shard{r.Decider})
		}
		rows = append(rows, []string{r.ID, fmt.Sprint(int(r.Age.Seconds())), decider, names(r.Prepared), r.Outcome, r.Note, strings.Join(r.Tables, ", ")})
	}
	warn(j, unasked)
	return j.WriteTable([]wire.Column{
		wire.TextColumn("id"), wire.CountColumn("age_seconds"), wire.TextColumn("decider"), wire.TextColumn("prepared_on"),
		wire.TextColumn("decision"), wire.TextColumn("note"), wire.TextColumn("tables"),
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
	warn(j, unasked)
	return writeOutcome(j, finished, outcome)
}

// AcceptLoss gives up the lost parts of torn transactions, and lists those transactions, for each shard that lacks them.
func AcceptLoss(j *job.Job, c *xa.Coordinator, accept *plan.AcceptLoss) (err error) {
	for _, d := range j.Snapshot.Databases {
		if c.IsTorn(d.Name) { // the lost parts may be entries
			if _, err := j.Snapshot.Cluster(d).Rebuild(context.Background(), ""); err != nil {
				return err
			}
		}
	}
	var accepted []xa.Report
	if accept.All {
		accepted, err = c.AcceptAll(context.Background())
	} else {
		accepted, err = c.Accept(context.Background(), accept.ID)
	}
	if err != nil {
		return err
	}
	var rows [][]string
	for _, r := range accepted {
		for i := range r.Lacking {
			rows = append(rows, []string{names(r.Lacking[i : i+1]), "accepted", r.ID, strings.Join(r.Tables, ", ")})
		}
	}
	return j.WriteTable([]wire.Column{wire.TextColumn("shard"), wire.TextColumn("outcome"), wire.TextColumn("id"), wire.TextColumn("tables")}, rows)
}

func writeOutcome(j *job.Job, shards []*backend.Shard, outcome string) error {
	var rows [][]string
	for i := range shards {
		rows = append(rows, []string{names(shards[i : i+1]), outcome})
	}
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
