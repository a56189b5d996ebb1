package schema

import (
	"fmt"
	"hash/crc32"
	"slices"
)

// OwnStatement starts the proxy's own DDL, which a move that reads it in a binary log need not suspect.
const OwnStatement = "/* shardgate */"

// EvictedName returns the name of the table in which a shard keeps the strays that were in a write's way, until the move ends.
func (t *Table) EvictedName() string {
	const prefix, longestName = OwnPrefix + "evicted_", 64
	if name := prefix + t.Name(); len(name) <= longestName {
		return name
	}
	return fmt.Sprintf("%s%08x", prefix, crc32.ChecksumIEEE([]byte(t.Name())))
}

// EvictedColumns returns those that the table of evicted rows has: all that are given values, and the primary key.
func (d *Definition) EvictedColumns() (columns []*Column) {
	for i := range d.Columns {
		if column := &d.Columns[i]; !column.Generated || slices.Contains(d.Primary, column.Name) {
			columns = append(columns, column)
		}
	}
	return columns
}
