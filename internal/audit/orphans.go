package audit

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// A reference is a foreign key as one shard has it.
type reference struct {
	name                   string
	columns, parentColumns []string
	parent                 string
	parentSQL              string // names it; empty if it does not exist
}

// checkOrphans finds rows whose parent is gone, as writes under foreign_key_checks = 0 leave them.
// It is for the keys that a shard enforces by itself, so one query sees both rows as of one moment.
func (a *audit) checkOrphans(ctx context.Context) error {
	for _, c := range a.copies {
		if c.ForeignKeys == nil {
			continue
		}
		references, err := c.references(ctx)
		for i := 0; err == nil && i < len(references); i++ {
			if !a.crosses(references[i]) {
				err = a.findOrphans(ctx, c, references[i])
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// references reads what the table's definition lacks: a parent may be in another database, or have been dropped.
func (c *tableCopy) references(ctx context.Context) (all []*reference, err error) {
	rows, err := c.rows(ctx, `SELECT CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME
		FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND REFERENCED_COLUMN_NAME IS NOT NULL
		ORDER BY CONSTRAINT_NAME, ORDINAL_POSITION`, c.shard.Primary().Schema, c.Name)
	for _, row := range rows {
		name, column, database, parent, parentColumn := row[0], row[1], row[2], row[3], row[4]
		if len(all) == 0 || all[len(all)-1].name != name {
			found, err := c.rows(ctx, "SELECT 1 FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?", database, parent)
			if err != nil {
				return nil, err
			}
			r := &reference{name: name, parent: parent}
			if found != nil {
				r.parentSQL = sqltext.QuoteName(database) + "." + sqltext.QuoteName(parent)
			} else if database != c.shard.Primary().Schema { // it may only be hidden from the account
				continue
			}
			all = append(all, r)
		}
		r := all[len(all)-1]
		r.columns, r.parentColumns = append(r.columns, column), append(r.parentColumns, parentColumn)
	}
	return all, err
}

// orphanSQL is the condition that a row of the table, under the alias child, has no parent. A key with a NULL needs none.
func (r *reference) orphanSQL() string {
	var conditions, matches []string
	for i, column := range r.columns {
		conditions = append(conditions, "child."+sqltext.QuoteName(column)+" IS NOT NULL")
		matches = append(matches, "parent."+sqltext.QuoteName(r.parentColumns[i])+" = child."+sqltext.QuoteName(column))
	}
	if r.parentSQL != "" {
		conditions = append(conditions, "NOT EXISTS (SELECT 1 FROM "+r.parentSQL+" parent WHERE "+strings.Join(matches, " AND ")+")")
	}
	return strings.Join(conditions, " AND ")
}

func (a *audit) crosses(r *reference) bool {
	name := a.cluster.Database.LogicalConstraint(r.name)
	return slices.ContainsFunc(a.table.References, func(known *schema.Reference) bool { return known.Name == name && known.Crosses })
}

func (a *audit) findOrphans(ctx context.Context, c *tableCopy, r *reference) error {
	label := labelOf(c.Definition, slices.Concat(rowKey(c.Definition), r.columns))
	parent, name := a.cluster.Database.LogicalName(r.parent), a.cluster.Database.LogicalConstraint(r.name)
	return c.eachChunk(ctx, chunkKey(c.Definition), func(chunk string) error {
		query := fmt.Sprintf("SELECT %s FROM %s child WHERE %s AND %s AND %s LIMIT %d", label, c.sql, chunk, c.notStray, r.orphanSQL(), MaxPerKind+1)
		rows, err := c.confirmed(ctx, chunk, query)
		for i := 0; err == nil && i < len(rows); i++ {
			err = a.add(Orphan, c.place, "the row with %s has no parent in %s, by the foreign key %s", rows[i][0], parent, name)
		}
		return err
	})
}
