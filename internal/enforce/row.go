package enforce

import (
	"bytes"
	"slices"
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A Row is what is known of one row of a table.
type Row struct {
	Site  schema.Site
	Parts schema.Parts
	Cells []wire.Value // one for each part
}

// Get returns the cells of some parts, or nil unless all are known. r may be nil.
func (r *Row) Get(parts schema.Parts) []wire.Value {
	if r == nil || !r.Parts.Includes(parts) {
		return nil
	}
	cells := make([]wire.Value, len(parts))
	for i, p := range parts {
		cells[i] = r.Cells[slices.Index(r.Parts, p)]
	}
	return cells
}

// value is Get for a value that can equal another, and so has no NULL.
func (r *Row) value(parts schema.Parts) []wire.Value {
	if cells := r.Get(parts); len(cells) > 0 && !schema.HasNull(cells) {
		return cells
	}
	return nil
}

// With returns a copy of the row that has other cells in some parts.
func (r *Row) With(parts schema.Parts, cells []wire.Value) *Row {
	other := &Row{Site: r.Site, Parts: r.Parts.With(parts)}
	other.Cells = make([]wire.Value, len(other.Parts))
	copy(other.Cells, r.Cells)
	for i, p := range parts {
		other.Cells[slices.Index(other.Parts, p)] = cells[i]
	}
	return other
}

// Equals reports whether another row is at the same site, and has the same bytes in all that is known of this one.
func (r *Row) Equals(other *Row) bool {
	return r.Site == other.Site && !(Change{r, other}).Alters(r.Parts)
}

// identity returns the parts that tell the row from the others of its site, or else all that are known.
func (r *Row) identity(t *schema.Table) schema.Parts {
	for _, key := range t.Definition.Uniques {
		if parts := t.Definition.PartsOfKey(key); r.value(parts) != nil {
			return parts
		}
	}
	return r.Parts
}

// Query returns one for the row. Unless a unique key is known, it may find others too.
func (r *Row) Query(t *schema.Table) Query {
	parts := r.identity(t)
	if len(parts) == 0 {
		return Query{r.Site, "TRUE"}
	}
	return Query{r.Site, parts.Equal(r.Get(parts))}
}

// A Change is a row before and after a write. One of the two is nil for a row that is inserted or deleted.
type Change struct{ Old, New *Row }

// Alters reports whether the row has other bytes in some parts than before. A server's foreign keys go by that too.
func (c Change) Alters(parts schema.Parts) bool {
	isSame := func(a, b wire.Value) bool { return a.Null == b.Null && bytes.Equal(a.Data, b.Data) }
	return c.Old == nil || c.New == nil || !slices.EqualFunc(c.Old.Get(parts), c.New.Get(parts), isSame)
}

// Inserted returns the changes that add some rows.
func Inserted(rows ...*Row) []Change {
	changes := make([]Change, len(rows))
	for i, row := range rows {
		changes[i].New = row
	}
	return changes
}

// ByPrimaryKey returns a comparison for the order in which a server takes rows if nothing else decides.
func ByPrimaryKey(t *schema.Table) func(a, b *Row) int {
	primary := t.Definition.PrimaryParts()
	return func(a, b *Row) int {
		for i := range primary {
			part := primary[i : i+1]
			if order := strings.Compare(part.Canonical(a.Get(part)), part.Canonical(b.Get(part))); order != 0 {
				return order
			}
		}
		return 0
	}
}
