package schema

import (
	"fmt"
	"strings"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A ChunkKey is the columns in whose order a table is read in chunks. The servers compare them, as only they know each collation.
type ChunkKey []*Column

// EndQuery returns a query for the key of a chunk's last row. It finds none if fewer rows than size meet the condition.
func (k ChunkKey) EndQuery(table, condition string, size int) string {
	names, exports := make([]string, len(k)), make([]string, len(k))
	for i, column := range k {
		names[i] = sqltext.QuoteName(column.Name)
		exports[i] = column.Export(names[i], false)
	}
	return fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY %s LIMIT %d, 1", strings.Join(exports, ", "), table, condition, strings.Join(names, ", "), size-1)
}

// Cut divides the rows that meet the condition from at a key that EndQuery has found. It returns the conditions of the chunk and of the rest.
// The rest is from again if a value is not equal to its own literal. Then the walk cannot advance, and must take all of from as its last chunk.
func (k ChunkKey) Cut(from string, end []wire.Value) (chunk, rest string) {
	return from + " AND " + k.compare(end, "<", "<="), k.compare(end, ">", ">")
}

// compare writes out a comparison column by column, as a server would use no index for one of rows. last is the operator for the last column.
func (k ChunkKey) compare(values []wire.Value, operator, last string) string {
	name, literal := sqltext.QuoteName(k[0].Name), k[0].Literal(nil, &values[0])
	if len(k) == 1 {
		return fmt.Sprintf("%s %s %s", name, last, literal)
	}
	return fmt.Sprintf("(%s %s %s OR %[1]s = %[3]s AND %s)", name, operator, literal, k[1:].compare(values[1:], operator, last))
}
