// Package audit finds rows and definitions that contradict a table's rule, while the cluster is in use.
//
// It reads the primaries in chunks, each by a query of its own. Such reads can see half of a commit, so
// what they find is only a suspect, and each kind of check has its way to confirm one before it reports it.
package audit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// Kind is a kind of fault.
type Kind string

// The values of Kind.
const (
	Misplaced  Kind = "misplaced"
	Duplicate  Kind = "duplicate"
	Differs    Kind = "copy differs"
	Orphan     Kind = "orphan"
	Unindexed  Kind = "not indexed"
	Apart      Kind = "apart from parent"
	Drift      Kind = "schema drift"
	Unusable   Kind = "unusable"
	Unfinished Kind = "unfinished change"
)

// MaxPerKind is how many faults of one kind are looked for in a table.
const MaxPerKind = 100

// Fault is one thing that is wrong with a table.
type Fault struct {
	Kind          Kind
	Shard, Detail string
}

// Report is what is wrong with a table.
type Report struct {
	Faults []Fault
	Cut    []Kind // of which it has more than MaxPerKind
}

var errCut = errors.New("enough faults of this kind")

// An audit is one table's check while it runs.
type audit struct {
	*readers
	cluster *catalog.Cluster
	name    string
	table   *schema.Table
	copies  []*tableCopy // on the shards that have the table, rightly or not
	report  Report
	counts  map[Kind]int
}

// A tableCopy is the table as one shard has it or, if it is split, one of its parts there.
type tableCopy struct {
	*reader
	*schema.Definition
	shard *backend.Shard
	site  schema.Site
	place string // the shard, and any part, in a report
	name  string
	sql   string // names it

	notStray string // SQL for the rows that no move has put or left there
}

// Tables names the tables that any shard has or, unless only is empty, that one.
func Tables(ctx context.Context, cluster *catalog.Cluster, only string) ([]string, error) {
	names := map[string]string{}
	for name := range cluster.Latest().Changing() { // which no shard may have
		if name.Database == cluster.Database.Name && (only == "" || strings.EqualFold(name.Table, only)) {
			names[name.Table] = name.Table
		}
	}
	for _, shard := range cluster.Shards {
		if err := backend.EachRow(ctx, shard.Control(), "SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_TYPE <> 'VIEW'",
			[]any{shard.Primary().Schema}, func(row []string) {
				if name := cluster.Database.LogicalName(row[0]); !schema.IsOwn(name) && (only == "" || strings.EqualFold(name, only)) {
					names[strings.ToLower(name)] = name
				}
			}); err != nil {
			return nil, shard.Unavailable(err)
		}
	}
	if d := cluster.Database; d.Unavailable == nil && only != "" && len(names) == 0 {
		return nil, wire.Errorf(mysql.ER_NO_SUCH_TABLE, "Table '%s.%s' doesn't exist", d.Name, only)
	}
	return slices.Sorted(maps.Values(names)), cluster.Database.Unavailable
}

// Table checks one table, named as Tables names it. It fails unless it could look at every shard.
func Table(ctx context.Context, cluster *catalog.Cluster, name string) (Report, error) {
	if err := cluster.Database.Unavailable; err != nil {
		return Report{}, err
	}
	for attempts := 3; ; attempts-- {
		a := &audit{cluster: cluster, name: name, table: cluster.Database.Table(name), counts: map[Kind]int{}}
		err := a.run(ctx)
		if errors.Is(err, catalog.ErrOvertaken) && attempts > 1 && cluster.Now().Database.Unavailable == nil { // by a move or a failover
			cluster = cluster.Now()
			continue
		}
		switch wire.Code(err) {
		case mysql.ER_NO_SUCH_TABLE, mysql.ER_BAD_FIELD_ERROR, mysql.ER_TABLE_DEF_CHANGED: // DDL has come between
			if attempts > 1 {
				continue
			}
		}
		return a.report, err
	}
}

func (a *audit) run(ctx context.Context) error {
	a.readers = &readers{}
	defer a.close()
	steps := []func(context.Context) error{
		a.checkFinished, a.checkSchema, a.findCopies, a.checkPlaces, a.checkUniques, a.checkGlobal, a.checkOrphans,
		a.checkCrossingKeys, a.checkLineage, a.checkIndexes,
	}
	for _, step := range steps {
		if err := step(ctx); err != nil && !errors.Is(err, errCut) {
			return err
		}
	}
	return nil
}

// locations returns where the table is looked for: on every shard, in each part. They have no reader or definition yet.
func (a *audit) locations() (all []*tableCopy) {
	for i, shard := range a.cluster.Shards {
		for part := range a.table.Parts() {
			c := &tableCopy{shard: shard, site: schema.Site{Shard: i, Part: part}, name: a.name, place: shard.Name}
			if a.table.Split != nil {
				c.name = a.table.NameAt(c.site)
				c.place += " (" + c.name + ")"
			}
			all = append(all, c)
		}
	}
	return all
}

func (a *audit) findCopies(ctx context.Context) (err error) {
	for _, c := range a.locations() {
		if c.reader, err = a.readerFor(ctx, c.shard); err != nil {
			return err
		}
		definitions, err := catalog.ReadDefinitions(ctx, c.shard, c.name)
		if err != nil {
			return c.shard.Unavailable(err)
		}
		c.Definition = definitions[strings.ToLower(c.name)]
		if c.Definition != nil && c.Engine != "" && (!a.table.Moving || a.table.Holders.Has(c.site.Shard)) {
			c.sql, c.notStray, a.copies = c.shard.Table(c.Name), a.table.NotStray(c.site, ""), append(a.copies, c)
		}
	}
	isMisplaced := a.table.Whole() && len(a.copies) > 1 // which checkPlaces says better
	if a.table.Unusable != nil && a.copies != nil && !isMisplaced {
		return a.add(Unusable, "", "%v", a.table.Unusable)
	}
	return nil
}

// add returns errCut once there is no room for the fault.
func (a *audit) add(kind Kind, shard, format string, args ...any) error {
	a.counts[kind]++
	if a.counts[kind] > MaxPerKind {
		a.report.Cut = append(a.report.Cut, kind)
		return errCut
	}
	a.report.Faults = append(a.report.Faults, Fault{kind, shard, fmt.Sprintf(format, args...)})
	return nil
}

// commonest returns the index of the value that occurs most often, or of the first such.
func commonest(values []string) (best int) {
	counts := map[string]int{}
	for _, value := range values {
		counts[value]++
	}
	for i, value := range values {
		if counts[value] > counts[values[best]] {
			best = i
		}
	}
	return best
}
