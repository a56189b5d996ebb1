package schema

import (
	"strings"

	"github.com/cespare/xxhash/v2"
)

// Changes is what a write may do to a table's rows, as a set of bits. The marks of commits store it.
type Changes uint32

// Each of the other bits stands for new values in some columns.
const (
	AddsRows Changes = 1 << iota
	RemovesRows

	AnyChange = ^Changes(0)
	AnyColumn = AnyChange &^ (AddsRows | RemovesRows)
)

// ChangeOf returns the bit of a column.
func ChangeOf(column string) Changes {
	const first, count = 2, 30
	return 1 << (first + xxhash.Sum64String(strings.ToLower(column))%count)
}

// ChangeOfColumns returns the bits of an UPDATE that assigns some columns, and of the columns that the server then sets by itself.
func (d *Definition) ChangeOfColumns(assigned []*Column) (changes Changes) {
	for _, column := range assigned {
		changes |= ChangeOf(column.Name)
	}
	for i := range d.Columns {
		if column := &d.Columns[i]; column.Generated || column.StampsUpdates {
			changes |= ChangeOf(column.Name)
		}
	}
	return changes
}
