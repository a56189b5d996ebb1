package reshard

import (
	"slices"
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// rowsPerCondition keeps a list of rows within what a server's optimizer turns into lookups.
const rowsPerCondition = 500

// A tuple is the literals of some columns, each ended by a line feed, which no literal holds.
type tuple string

func tupleOf(columns []*schema.Column, cells []wire.Value) tuple {
	var text []byte
	for i, column := range columns {
		text = append(column.Literal(text, &cells[i]), '\n')
	}
	return tuple(text)
}

func (t tuple) literals() []string { return strings.Split(strings.TrimSuffix(string(t), "\n"), "\n") }

// conditions returns SQL conditions that together hold for the rows with the given values.
func conditions(columns []*schema.Column, tuples []tuple) (all []string) {
	for some := range slices.Chunk(tuples, rowsPerCondition) {
		var arms []string
		isList := len(columns) == 1 && columns[0].KeyKind() != "" && !slices.Contains(some, "NULL\n")
		for _, t := range some {
			literals := t.literals()
			for i := 0; i < len(literals) && !isList; i++ {
				literals[i] = sqltext.QuoteName(columns[i].Name) + " <=> " + literals[i]
			}
			arms = append(arms, strings.Join(literals, " AND "))
		}
		if isList {
			all = append(all, sqltext.QuoteName(columns[0].Name)+" IN ("+strings.Join(arms, ",")+")")
		} else {
			all = append(all, "("+strings.Join(arms, " OR ")+")")
		}
	}
	return all
}

func names(columns []*schema.Column) string {
	quoted := make([]string, len(columns))
	for i, column := range columns {
		quoted[i] = sqltext.QuoteName(column.Name)
	}
	return strings.Join(quoted, ", ")
}

func exports(columns ...[]*schema.Column) string {
	var items []string
	for _, column := range slices.Concat(columns...) {
		items = append(items, column.Export(sqltext.QuoteName(column.Name), false))
	}
	return strings.Join(items, ", ")
}

// A region is some rows of a table. One that is a chunk has mostly rows that stay, which are best left out by the servers.
type region struct {
	condition string
	isChunk   bool
}

func (r region) and(filter func(place) string, p place) string {
	if r.isChunk {
		return r.condition + " AND " + filter(p)
	}
	return r.condition
}
