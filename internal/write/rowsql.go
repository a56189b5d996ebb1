package write

import (
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// allRows ends a query that the session's sql_select_limit must not cut short.
const allRows = " LIMIT " + sqltext.NoLimit

// One statement takes at most so many rows, and no more once it has so many bytes.
const (
	rowsPerStatement  = 100
	bytesPerStatement = 256 << 10
)

// firstBatch returns as many of the first rows as one statement can take.
func firstBatch(rows []row, goesAlone func(row) bool) []row {
	n, bytes := 1, 0
	for ; n < min(len(rows), rowsPerStatement) && rows[n].verb == rows[0].verb && !goesAlone(rows[0]) && !goesAlone(rows[n]); n++ {
		for _, value := range rows[n-1].values {
			bytes += len(value) + len(rows[n-1].identity)
		}
		if bytes > bytesPerStatement {
			break
		}
	}
	return rows[:n]
}

// goesAlone reports whether a row needs a statement of its own. Only an INSERT keeps the order of several.
func (c *rowChanges) goesAlone(r row) bool {
	switch keyless := c.Table.Definition.Primary == nil; r.verb {
	case deleting:
		return keyless || c.ordered
	case updating:
		return keyless || c.Entangled || r.errorValues > 0 // a CASE would make text of its 0
	}
	return false
}

func (c *rowChanges) statement(table string, rows []row) string {
	switch rows[0].verb {
	case deleting:
		return "DELETE FROM " + table + where(rows)
	case updating:
		return c.update(table, rows)
	}
	return insertOf(table, c.Table.Definition.StoredColumns(), rows)
}

func where(rows []row) string { return fmt.Sprintf(" WHERE %s LIMIT %d", anyOf(rows), len(rows)) }

// anyOf returns a condition for some rows.
func anyOf(rows []row) string {
	identities := make([]string, len(rows))
	for i, r := range rows {
		identities[i] = r.identity
	}
	return strings.Join(identities, " OR ")
}

// clashes returns a condition for the rows that share one of the table's LooseUniques with some changed ones.
func (c *rowChanges) clashes(rows []row) wire.Query {
	var conditions []string
	for _, unique := range c.Table.LooseUniques() {
		parts := plan.KeyOf(c.Table.Definition, unique).Parts
		for i := 0; i < len(rows) && parts != nil && rows[i].verb != deleting; i++ {
			equals := make([]string, len(parts))
			for k, part := range parts {
				before, after := part.Comparison()
				equals[k] = before + rows[i].watched[slices.Index(c.Watched, part.Column)] + after
			}
			conditions = append(conditions, strings.Join(equals, " AND "))
		}
	}
	return wire.Query{SQL: []byte(strings.Join(conditions, " OR "))}
}

func (c *rowChanges) update(table string, rows []row) string {
	var assignments []string
	for i, column := range c.Assigned {
		value := rows[0].values[i]
		if slices.ContainsFunc(rows, func(r row) bool { return r.values[i] != value }) {
			var cases strings.Builder
			for _, r := range rows {
				cases.WriteString(" WHEN " + r.identity + " THEN " + r.values[i])
			}
			value = "CASE" + cases.String() + " END"
		}
		assignments = append(assignments, sqltext.QuoteName(column.Name)+" = "+value)
	}
	return "UPDATE " + table + " SET " + strings.Join(assignments, ", ") + where(rows)
}

func insertOf(table string, columns []*schema.Column, rows []row) string {
	var names, lists []string
	for _, column := range columns {
		names = append(names, sqltext.QuoteName(column.Name))
	}
	for _, r := range rows {
		lists = append(lists, "("+strings.Join(r.values, ", ")+")")
	}
	return "INSERT INTO " + table + " (" + strings.Join(names, ", ") + ") VALUES " + strings.Join(lists, ", ")
}

func countErrorValues(rows []row) (n int) {
	for _, r := range rows {
		n += r.errorValues
	}
	return n
}
