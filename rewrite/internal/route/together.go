package route

import (
	"shardgate/internal/schema"
	"shardgate/rewrite/internal/resolve"
)

// Places reports whether a column has the value of its table's shard key. So has a child's key, if the parent is placed by its primary key.
func Places(t *schema.Table, column *schema.Column) bool {
	if l := t.Lineage; l != nil && column == l.Key {
		return l.ParentKey != nil && l.Parent.IsSoleKey(l.ParentKey)
	}
	return column != nil && column == t.Key
}

// IsSoleKey reports whether rows that are equal in a column are at one site.
func IsSoleKey(ref resolve.ColumnRef) bool {
	return ref.Source != nil && Places(ref.Table, ref.Column) && ref.Table.IsSoleKey(ref.Table.Key)
}

// AreTogether reports whether two rows that are equal in two columns are on one shard.
func AreTogether(a, b resolve.ColumnRef) bool {
	if a.Source == nil || b.Source == nil || a.Database != b.Database || !a.Table.ColocatedWith(b.Table) {
		return false
	}
	return Places(a.Table, a.Column) && Places(b.Table, b.Column) || descends(a, b) || descends(b, a)
}

// descends reports whether a column is a child's key, and another the primary key of its parent.
// While they move, an outdated stray could pass for a partner, since the two are not joined by their shard keys.
func descends(child, parent resolve.ColumnRef) bool {
	l := child.Table.Lineage
	isLineage := l != nil && l.Key == child.Column && l.Parent == parent.Table && l.ParentKey == parent.Column
	return isLineage && l.Child.Strays.Len() == 0 && l.Parent.Strays.Len() == 0
}
