package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/audit"
	"shardgate/internal/catalog"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/session"
	"shardgate/internal/wire"
)

const maxFaults = 1000

var (
	faultColumns = []wire.Column{
		wire.TextColumn("database"), wire.TextColumn("table"), wire.TextColumn("fault"), wire.TextColumn("shard"), wire.TextColumn("detail"),
	}
	errEnough = errors.New("enough faults")
)

// CheckShards lists the faults of one table, of the default database or, without one, of all that the user may use.
func CheckShards(j *job.Job, tables *catalog.Catalog, check *plan.CheckShards) error {
	database := j.Session.Database
	if check.Table != "" {
		database = j.Plan.Database.Name
	}
	var found findings
	err := interruptibly(j, func(ctx context.Context) error {
		tables.Recheck(ctx)
		for _, d := range tables.Current().Databases {
			if d.Name == database || tables.Current().Database(database) == nil && j.Session.MayUse(d.Name) {
				if err := found.inDatabase(ctx, tables, d.Name, check.Table); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		found.warnings = append(found.warnings, fmt.Sprintf("The check stopped after %d faults", maxFaults))
	} else if err != nil {
		return err
	}
	for _, warning := range found.warnings {
		j.Diagnostics.Add(session.Condition{Level: "Warning", Code: mysql.ER_TOO_MANY_ROWS, Message: warning})
	}
	return j.WriteTable(faultColumns, found.rows)
}

type findings struct {
	rows     [][]string
	warnings []string
}

func (f *findings) inDatabase(ctx context.Context, tables *catalog.Catalog, database, only string) (err error) {
	cluster := func() *catalog.Cluster { // a check can outlast many changes
		snapshot := tables.Current()
		return snapshot.Cluster(snapshot.Database(database))
	}
	names, err := audit.Tables(ctx, cluster(), only)
	if err != nil {
		return err
	}
	for _, name := range names {
		report, err := audit.Table(ctx, cluster(), name)
		if err != nil {
			return err
		}
		for _, fault := range report.Faults {
			if len(f.rows) == maxFaults {
				return errEnough
			}
			f.rows = append(f.rows, []string{database, name, string(fault.Kind), fault.Shard, fault.Detail})
		}
		for _, kind := range report.Cut {
			f.warnings = append(f.warnings, fmt.Sprintf("Table %s has more faults of the kind '%s' than the %d that are listed", name, kind, audit.MaxPerKind))
		}
	}
	return nil
}
