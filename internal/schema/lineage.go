package schema

import (
	"fmt"

	"shardgate/internal/wire"
)

// RootColumn is the invisible column in which the row of a table with a parent has the shard key of its root.
// It is that table's shard key. It is NULL while the row has no parent.
const RootColumn = OwnPrefix + "root"

// A Lineage ties each row of a table to the row of its parent that it lives with.
//
// If that row exists, the two have the same root. The entry of a parent's primary key also lists the roots of any rows that are
// still waiting for it, so the entry leads to all its children, and whoever stores the parent finds them.
type Lineage struct {
	Child, Parent         *Table
	Key, Root             *Column // of the child
	ParentKey, ParentRoot *Column // nil while the parent does not exist
}

// A Descent is what a rule says of a table's parent.
type Descent struct {
	Parent, Key string
	ParentRoot  string // the parent's shard key, or RootColumn
}

func (t *Table) findLineage(d *Database) {
	key, root := t.Definition.Column(t.Descent.Key), t.Definition.Column(RootColumn)
	if key == nil || root == nil {
		return
	}
	parent := d.Table(t.Descent.Parent)
	t.Lineage = &Lineage{Child: t, Parent: parent, Key: key, Root: root}
	if p := parent.Definition; p != nil && len(p.Primary) == 1 && p.Column(t.Descent.ParentRoot) != nil {
		t.Lineage.ParentKey, t.Lineage.ParentRoot = p.Column(p.Primary[0]), p.Column(t.Descent.ParentRoot)
		parent.Heirs = append(parent.Heirs, t.Lineage)
	}
}

// Index returns that of the parent's primary key. It is nil if that key places the parent itself, or if the parent does not exist.
func (l *Lineage) Index() *Index {
	if l.ParentKey == nil {
		return nil
	}
	return l.Parent.IndexOn(Parts{{Column: l.ParentKey}})
}

// IsNotPlacedByKey returns the condition for the rows that have a key, and another root than that.
func (l *Lineage) IsNotPlacedByKey() string {
	key := Part{Column: l.Key}.SQL()
	return "(" + key + " IS NOT NULL AND NOT (" + RootColumn + " <=> " + key + "))"
}

// ValidateDescent checks that a table can live with the rows of its parent, if it has one.
func (t *Table) ValidateDescent(parent *Table) error {
	if t.Descent.Parent == "" {
		return nil
	}
	refuse := func(reason, remedy string) error {
		return wire.Refuse(fmt.Sprintf("%s as the parent of %s", t.Descent.Parent, t.Name()), reason, remedy)
	}
	key, p := t.Definition.Column(t.Descent.Key), parent.Definition
	switch {
	case key == nil:
		return refuse(t.Name()+" would have no column "+t.Descent.Key, "add the column, or correct the table's rule")
	case key.Generated || key.AutoIncrement || key.StampsUpdates:
		return refuse("the server makes the values of "+key.Name, "use a column that is stored as given")
	case p == nil:
		return nil
	case len(p.Primary) != 1:
		return refuse("its primary key is not one column", "give both tables the same shard key instead")
	case key.KeyKind() == "" || key.KeyKind() != p.Column(p.Primary[0]).KeyKind() || (Part{Column: key}).isWeighed():
		return refuse(key.Name+" and its primary key do not have one type and collation that can be a shard key", "change one of the columns")
	}
	return nil
}

// placesNullAsZero holds where the type of RootColumn would otherwise decide the shard of a row without a parent.
// That type is not known until the root's table exists.
func (t *Table) placesNullAsZero() bool {
	return t.Rule.Key == RootColumn && t.Rule.Algorithm == "hash"
}
