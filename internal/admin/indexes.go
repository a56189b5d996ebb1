package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/catalog"
	"shardgate/internal/index"
	"shardgate/internal/job"
	"shardgate/internal/session"
	"shardgate/internal/wire"
)

// buildPatience is how long RELOAD CONFIG waits for the builds that it has started.
const buildPatience = 10 * time.Second

var indexColumns = []wire.Column{
	wire.TextColumn("database"), wire.TextColumn("table"), wire.TextColumn("name"), wire.TextColumn("kind"), wire.TextColumn("columns"),
	wire.TextColumn("state"), wire.CountColumn("rows_read"), wire.CountColumn("rows_estimated"), wire.TextColumn("note"),
}

// ShowIndexes lists the global indexes, and the foreign keys that the proxy enforces.
func ShowIndexes(j *job.Job) error {
	var rows [][]string
	for _, d := range j.Snapshot.Databases {
		if !j.Session.MayUse(d.Name) {
			continue
		}
		if d.Unavailable != nil {
			warn(j, []error{d.Unavailable})
			continue
		}
		statuses, err := index.Statuses(j.Tx.Context(), j.Snapshot.Cluster(d))
		if err != nil {
			return err
		}
		for _, s := range statuses {
			rows = append(rows, []string{d.Name, s.Table, s.Name, s.Kind, s.Columns, string(s.State), fmt.Sprint(s.Rows), fmt.Sprint(s.Estimate), s.Note})
		}
	}
	return j.WriteTable(indexColumns, rows)
}

// AwaitNewBuilds follows RELOAD CONFIG. It fails if rows defeat one of the builds that the statement's own snapshot did not have.
func AwaitNewBuilds(j *job.Job, now *catalog.Snapshot) error {
	var failures []string
	var isRunning bool
	err := interruptibly(j, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, buildPatience)
		defer cancel()
		for _, d := range now.Databases {
			var known []catalog.Build
			if before := j.Snapshot.Database(d.Name); before != nil {
				known = j.Snapshot.Cluster(before).Builds()
			}
			failed, runs := index.AwaitBuilds(ctx, now.Cluster(d), func(b catalog.Build) bool {
				return j.Session.MayUse(d.Name) && !slices.ContainsFunc(known, func(old catalog.Build) bool { return old.Key == b.Key })
			})
			failures, isRunning = append(failures, failed...), isRunning || runs
		}
		return nil
	})
	if failures != nil {
		return wire.Errorf(mysql.ER_WRONG_ARGUMENTS, "The configuration was reloaded, but rows contradict it. Table %s. "+
			"New writes are held to it, and it is checked again by itself; see SHOW SHARD INDEXES", failures[0])
	}
	if isRunning {
		j.Diagnostics.Add(session.Condition{Level: "Note", Code: mysql.ER_UNKNOWN_ERROR, Message: "An index is still being built; see SHOW SHARD INDEXES"})
	}
	return err
}
