package plan

import (
	"fmt"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// Key is a unique key, as far as the values that a write stores tell it.
type Key struct {
	Parts []KeyPart
	Vague bool // it has a prefix, or parts that a server computes, so rows that match its Parts need not be equal in it
}

// KeyPart is a column of a Key.
type KeyPart struct {
	Index  int // in a row of an Insert, or -1 for the column's default
	Column *schema.Column
	Prefix int // how much of it counts, or 0 for all
}

// Field is a column whose value the proxy must know or make.
type Field struct {
	Index    int // in a row
	Column   *schema.Column
	Places   []*schema.Table // the table if it is the shard key, and the split if it is that one's
	IsID     bool
	IsPinned bool     // its value is computed first, though it places nothing
	Default  Template // nil where the default is NULL, zero or a new id

	IsDefaultUnsure bool // so a row must give a value
}

// KeyOf returns a unique key of a table, without the parts' places in a row.
func KeyOf(d *schema.Definition, unique schema.Unique) Key {
	key := Key{Vague: unique.Partial}
	for _, part := range d.PartsOfKey(unique) {
		if part.IsComputed() {
			key.Vague = true
		} else {
			key.Parts = append(key.Parts, KeyPart{Column: part.Column, Prefix: part.Prefix})
		}
	}
	return key
}

// Comparison returns the SQL around a value that compares it with the part. Text is compared as text, even with a number.
func (p KeyPart) Comparison() (before, after string) {
	name := sqltext.QuoteName(p.Column.Name)
	switch {
	case p.Prefix > 0:
		return name + " LIKE CONCAT(LEFT((", fmt.Sprintf("), %d), _ascii '%%')", p.Prefix) // which can use the index
	case p.Column.Type == "binary": // which is stored with padding
		return name + " = CAST((", fmt.Sprintf(") AS BINARY(%d))", p.Column.Length)
	case p.Column.Length > 0 && p.Column.Type != "enum" && p.Column.Type != "set":
		return name + " = CONCAT((", "))"
	}
	return name + " = (", ")"
}
