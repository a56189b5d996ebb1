package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/audit"
	"shardgate/internal/catalog"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/session"
	"shardgate/internal/wire"
	"shardgate/xa"
)

const maxFaults = 1000

var (
	faultColumns = []wire.Column{
		wire.TextColumn("database"), wire.TextColumn("table"), wire.TextColumn("fault"), wire.TextColumn("shard"), wire.TextColumn("detail"),
	}
	errEnough = errors.New("enough faults")
)

// CheckShards lists the faults of one table, of the default database or, without one, of all that the user may use.
func CheckShards(j *job.Job, tables *catalog.Catalog, c *xa.Coordinator, check *plan.CheckShards) error {
	database := j.Session.Database
	if check.Table != "" {
		database = j.Plan.Database.Name
	}
	var found findings
	err := interruptibly(j, func(ctx context.Context) error {
		tables.Recheck(ctx)
		torn := c.TornTransactions(ctx)
		for _, d := range tables.Current().Databases {
			if d.Name == database || tables.Current().Database(database) == nil && j.Session.MayUse(d.Name) {
				if err := found.addTorn(torn, d.Name, check.Table); err != nil {
					return err
				}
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

// addTorn adds a row for each table of a database that a torn transaction has written.
func (f *findings) addTorn(torn []xa.Report, database, only string) error {
	counts := map[string]int{}
	for _, r := range torn {
		for _, qualified := range r.Tables {
			table, isHere := strings.CutPrefix(qualified, database+".")
			if !isHere || only != "" && table != "*" && !strings.EqualFold(table, only) {
				continue
			}
			counts[table]++
			switch {
			case len(f.rows) == maxFaults:
				return errEnough
			case counts[table] <= audit.MaxPerKind:
				detail := fmt.Sprintf("transaction '%s': %s; see SHOW XA TRANSACTIONS", r.ID, r.Note)
				f.rows = append(f.rows, []string{database, table, xa.Torn, r.Lacking[0].Name, detail})
			case counts[table] == audit.MaxPerKind+1:
				f.noteCut(table, xa.Torn)
			}
		}
	}
	return nil
}

func (f *findings) noteCut(table string, kind audit.Kind) {
	f.warnings = append(f.warnings, fmt.Sprintf("Table %s has more faults of the kind '%s' than the %d that are listed", table, kind, audit.MaxPerKind))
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
			f.noteCut(name, kind)
		}
	}
	return nil
}
