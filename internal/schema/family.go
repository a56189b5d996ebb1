package schema

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// RootOf returns the table whose shard key places the rows of one with a parent. It returns any other table itself.
func (d *Database) RootOf(t *Table) *Table {
	for t.Descent.Parent != "" {
		t = d.Table(t.Descent.Parent)
	}
	return t
}

// ChildrenOf returns the tables whose rules name one as their parent, whether they exist or not.
func (d *Database) ChildrenOf(parent *Table) (children []*Table) {
	for _, name := range slices.Sorted(maps.Keys(d.Tables)) {
		if t := d.Tables[name]; strings.EqualFold(t.Descent.Parent, parent.Name()) && !parent.Temporary {
			children = append(children, t)
		}
	}
	return children
}

// DescendantsOf is ChildrenOf for all generations.
func (d *Database) DescendantsOf(parent *Table) (all []*Table) {
	for _, child := range d.ChildrenOf(parent) {
		all = append(append(all, child), d.DescendantsOf(child)...)
	}
	return all
}

// RootType returns a column of the type that RootColumn is to have in a table. changed are tables whose definitions are newer than the database's.
//
// That is the type of the root's shard key or, until the root exists, any which suits its rule. But where the root's
// primary key is its shard key, its children are placed by their own keys, and those may be of a wider type.
func (d *Database) RootType(t *Table, changed ...*Table) *Column {
	latest := func(name string) *Table {
		if i := slices.IndexFunc(changed, func(t *Table) bool { return strings.EqualFold(t.Name(), name) }); i >= 0 {
			return changed[i]
		}
		return d.Table(name)
	}
	child, root := t, latest(t.Descent.Parent)
	for root.Descent.Parent != "" {
		child, root = root, latest(root.Descent.Parent)
	}
	switch key := child.Definition.Column(child.Descent.Key); {
	case root.Key == nil && len(t.Rule.Ranges) > 0 && strings.Contains(t.Rule.Ranges[0].Below, ":"):
		return &Column{Type: "datetime", Declared: "datetime"}
	case root.Key == nil:
		return &Column{Type: "bigint", Declared: "bigint"}
	case key != nil && root.IsShardedByPrimary() && key.KeyKind() == root.Key.KeyKind() && key.Holds(root.Key) && !root.Key.Holds(key):
		return key
	}
	return root.Key
}

// IsShardedByPrimary reports whether the table's primary key is its shard key alone.
func (t *Table) IsShardedByPrimary() bool {
	return t.Key != nil && len(t.Definition.Primary) == 1 && t.Definition.Column(t.Definition.Primary[0]) == t.Key
}

// DeclareRoot returns SQL that defines RootColumn with the column's type.
func (c *Column) DeclareRoot() string { return c.Declaration(RootColumn, true) + " INVISIBLE" }

// ParentSite returns the physical table that a foreign key leads to from one of the table's own. It is the first
// part of a parent that is split otherwise, so that the shard checks the key's definition, though not its rows.
func (t *Table) ParentSite(site Site, parent *Table) Site {
	if !t.MatchesPartsOf(parent) {
		site.Part = 0
	}
	return site
}

// MatchesPartsOf reports whether the rules give the table a physical table for each of those of a split one.
func (t *Table) MatchesPartsOf(other *Table) bool {
	return t.Split != nil && other.Split != nil && t.Split.layout == other.Split.layout && t.Rule.Split.Ahead == other.Rule.Split.Ahead
}

// HasRoot reports whether the table has RootColumn.
func (t *Table) HasRoot() bool { return t.Definition.Column(RootColumn) != nil }

// IsApartFrom reports whether some shard has the table, but not the parent of one of its foreign keys.
func (t *Table) IsApartFrom(parent *Table) bool { return parent.Whole() && t.Holders != parent.Holders }

var rootInDefinition = regexp.MustCompile("(?m)(,?)\n  [`\"]?" + RootColumn + "[`\"]? .*?(,?)$")

// WithoutRoot takes RootColumn out of the text of SHOW CREATE TABLE.
func WithoutRoot(create string) string {
	at := rootInDefinition.FindStringSubmatchIndex(create)
	switch {
	case at == nil:
		return create
	case at[2] < at[3]: // the comma before it goes too
		return create[:at[0]] + create[at[4]:]
	}
	return create[:at[0]] + create[at[1]:]
}
