package audit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"shardgate/internal/schema"
)

// Each query gives the name of a part of a table, and words that describe it. SHOW CREATE TABLE would
// not do: it differs between equal tables, as when one has been restored from a dump.
var partQueries = []string{
	`SELECT 'the table', ENGINE, TABLE_COLLATION FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND TABLE_TYPE <> 'VIEW'`,
	`SELECT CONCAT('column ', COLUMN_NAME), COLUMN_TYPE, COLLATION_NAME, IF(IS_NULLABLE = 'NO', 'NOT NULL', ''),
		CONCAT('DEFAULT ', COLUMN_DEFAULT), EXTRA, GENERATION_EXPRESSION
		FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? ORDER BY ORDINAL_POSITION`,
	`SELECT CONCAT('index ', INDEX_NAME), IF(SEQ_IN_INDEX = 1, CONCAT(IF(NON_UNIQUE, '', 'UNIQUE '), INDEX_TYPE), ''),
		COLUMN_NAME, /*!80000 EXPRESSION, */ SUB_PART, IF(COLLATION = 'D', 'DESC', '')
		FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? ORDER BY SEQ_IN_INDEX`,
	`SELECT CONCAT('foreign key ', CONSTRAINT_NAME), COLUMN_NAME, 'to', REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME
		FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND REFERENCED_COLUMN_NAME IS NOT NULL ORDER BY ORDINAL_POSITION`,
	`SELECT CONCAT('foreign key ', CONSTRAINT_NAME), 'ON UPDATE', REPLACE(UPDATE_RULE, 'NO ACTION', 'RESTRICT'),
		'ON DELETE', REPLACE(DELETE_RULE, 'NO ACTION', 'RESTRICT')
		FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = ? AND TABLE_NAME = ?`,
	`SELECT CONCAT('check ', CONSTRAINT_NAME), CHECK_CLAUSE
		FROM information_schema.CHECK_CONSTRAINTS /*!80000 NATURAL JOIN information_schema.TABLE_CONSTRAINTS */ WHERE CONSTRAINT_SCHEMA = ? AND TABLE_NAME = ?`,
	`SELECT CONCAT('partition ', PARTITION_NAME), PARTITION_METHOD, PARTITION_EXPRESSION, PARTITION_DESCRIPTION
		FROM information_schema.PARTITIONS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND PARTITION_NAME IS NOT NULL`,
	`SELECT CONCAT('trigger ', TRIGGER_NAME), ACTION_TIMING, EVENT_MANIPULATION
		FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = ? AND EVENT_OBJECT_TABLE = ?`,
}

// An outline is a table on one shard. Its parts are nil if the shard lacks it.
type outline struct {
	parts   map[string]string
	columns []string // the names of those parts, in their order
}

// checkSchema compares the shards' definitions. If they differ it looks again, once any DDL through a proxy has reached them all.
func (a *audit) checkSchema(ctx context.Context) error {
	if a.table.Whole() {
		return nil
	}
	faults, err := a.drift(ctx)
	if faults == nil || err != nil {
		return err
	}
	return a.betweenChanges(ctx, func() error {
		faults, err := a.drift(ctx)
		for i := 0; err == nil && i < len(faults); i++ {
			err = a.add(Drift, faults[i].Shard, "%s", faults[i].Detail)
		}
		return err
	})
}

// betweenChanges calls work while no proxy's DDL is on its way through the shards.
func (a *audit) betweenChanges(ctx context.Context, work func() error) error {
	home := a.cluster.Shards[schema.Home]
	r, err := a.readerFor(ctx, home)
	if err != nil {
		return err
	}
	lock := schema.ChangeLockName(home.Identity().Cluster)
	for granted := false; !granted; {
		rows, err := r.rows(ctx, "SELECT GET_LOCK(?, 60)", lock)
		if err != nil {
			return err
		}
		granted = rows[0][0] == "1"
	}
	failure := work()
	_, err = r.rows(ctx, "SELECT RELEASE_LOCK(?)", lock)
	return cmp.Or(failure, err)
}

// drift returns how each shard differs from most.
func (a *audit) drift(ctx context.Context) (faults []Fault, err error) {
	var outlines []outline
	var texts []string
	locations := a.locations()
	for i, c := range locations {
		o, err := a.outline(ctx, c)
		if err != nil {
			return nil, err
		}
		outlines, texts = append(outlines, o), append(texts, fmt.Sprint(o))
		if o.parts == nil {
			texts[i] = c.place // so that a lack is never the model
		}
	}
	model := commonest(texts)
	if outlines[model].parts == nil {
		model = max(0, slices.IndexFunc(outlines, func(o outline) bool { return o.parts != nil }))
	}
	for i, o := range outlines {
		for _, detail := range o.differences(outlines[model], locations[model].place) {
			faults = append(faults, Fault{Drift, locations[i].place, detail})
		}
	}
	return faults, nil
}

func (a *audit) outline(ctx context.Context, c *tableCopy) (o outline, err error) {
	r, err := a.readerFor(ctx, c.shard)
	if err != nil {
		return o, err
	}
	parts := map[string]string{}
	for _, query := range partQueries {
		rows, err := r.rows(ctx, query, c.shard.Primary().Schema, c.name)
		if err != nil || rows == nil && len(parts) == 0 {
			return o, err
		}
		for _, row := range rows {
			if kind, name, _ := strings.Cut(strings.TrimPrefix(row[0], "foreign "), " "); kind == "key" || kind == "check" {
				row[0] = strings.TrimSuffix(row[0], name) + a.cluster.Database.LogicalConstraint(name)
			}
			if len(row) == 5 && row[2] == "to" {
				row[3] = a.cluster.Database.LogicalName(row[3])
			}
			name := row[0]
			if strings.HasPrefix(name, "column ") {
				o.columns = append(o.columns, name)
			}
			row[0] = parts[name]
			parts[name] = strings.Join(slices.DeleteFunc(row, func(word string) bool { return word == "" }), " ")
		}
	}
	o.parts = parts
	return o, nil
}

func (o outline) differences(model outline, shard string) (details []string) {
	if o.parts == nil && model.parts != nil {
		return []string{"the table is missing; " + shard + " has it"}
	}
	all := slices.Concat(slices.Collect(maps.Keys(o.parts)), slices.Collect(maps.Keys(model.parts)))
	slices.Sort(all)
	for _, name := range slices.Compact(all) {
		if got, want := o.parts[name], model.parts[name]; got != want {
			details = append(details, fmt.Sprintf("%s is %.300s here, and %.300s on %s", name, cmp.Or(got, "missing"), cmp.Or(want, "missing"), shard))
		}
	}
	if details == nil && !slices.Equal(o.columns, model.columns) {
		return []string{"its columns are in another order than on " + shard}
	}
	return details
}
