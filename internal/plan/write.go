package plan

import (
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// Write is an UPDATE, a DELETE, or an INSERT into a table that is whole.
type Write struct {
	Part      Template // the SQL for each of several shards
	Global    []string // for a write to every copy of a global table: the tables to lock first
	Returning bool
	OneRow    bool // it locks one row at most, over all shards
	InsertID  InsertID
	Duties    schema.Duties
	Followed  *Followed       // if those need rows
	Clashing  []*schema.Table // those that it updates, and in which a row may collide with a stray

	NewKeys []Assignment // values given to shard keys, which must not move a row
	NewIDs  []Assignment // values given to AUTO_INCREMENT columns
}

// Followed is how a Write of one table lets the proxy see its rows, whose constraints that keeps.
type Followed struct {
	Table *schema.Table
	Parts schema.Parts
	Find  Template // locks the rows, and selects those parts
	Apply Template // the client's statement, with a Bounds piece for some of the rows

	Deletes, Ignores, IsOrdered bool
}

// Assignment is the value that an UPDATE gives a column of a table.
type Assignment struct {
	Table *schema.Table // or its split, for the key of that
	Value sqltext.Span
	Was   sqltext.Span // of an id: a value that the statement's WHERE demands of it, if there is one
}

// InsertID says whether the id in a server's reply is one that it generated.
type InsertID uint8

// The values of InsertID.
const (
	NeverGenerated InsertID = iota
	AlwaysGenerated
	MaybeGenerated
)
