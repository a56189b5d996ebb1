package plan

import (
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// Insert is an INSERT or REPLACE of listed rows into a sharded or global table, or any whose constraints the proxy keeps.
// The shards always get a column list, so that a stale catalog cannot misplace a row.
type Insert struct {
	Table      *schema.Table
	Head, Tail Template // what stands before and after the rows
	Returns    Template // the RETURNING clause, which follows those

	Rows  sqltext.Span   // in the VALUES form
	Cells []sqltext.Span // the one row of the SET form

	Given    int  // how many values the client gives in each row
	Unlisted bool // it gave no column list, so () is a row of defaults
	Width    int  // Given, and the columns that Head adds
	Fields   []Field

	Replace, Ignore, Upsert, Returning bool

	Clashes []Key // the unique keys in which a row may meet a stray or, in a global table, a row that strays refer to
	IDKeys  []Key // the table's, which the proxy must enforce

	// MissesParents says that at its rival's site a row would fail for the lack of its parents, and needs no check of foreign keys.
	MissesParents bool

	// Rekeyed has the levels of the table whose key an upsert replaces with the new row's, and Immobile says why that cannot move the old row.
	Rekeyed  []*schema.Table
	Immobile error

	// The values that an upsert gives keys and the id, where those are plainly neither the old row's nor the new row's.
	NewKeys []Assignment
	NewIDs  []sqltext.Span

	Kept *Kept // nil unless it leaves duties to the proxy

	Triggered bool // triggers see its rows, so each must be written once, and at its own site
}

// OutlivesDuplicates reports whether a duplicate does not fail the statement.
func (in *Insert) OutlivesDuplicates() bool { return in.Replace || in.Ignore || in.Upsert }
