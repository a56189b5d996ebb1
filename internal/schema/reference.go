package schema

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// ForeignKey is a reference from some columns of a table to those of its parent.
type ForeignKey struct {
	Name                   string
	Columns, ParentColumns []string
	Parent                 string
	OnDelete, OnUpdate     Action
}

// Action is what a foreign key does to the rows that refer to a changed one, as information_schema words it.
type Action string

// The actions that change those rows. Any other forbids the change.
const (
	Cascade Action = "CASCADE"
	SetNull Action = "SET NULL"
)

// Changes reports whether the action is one of those.
func (a Action) Changes() bool { return a == Cascade || a == SetNull }

// JoinsLike reports whether another foreign key of the same table joins the same columns.
func (k ForeignKey) JoinsLike(other ForeignKey) bool {
	return strings.EqualFold(k.Parent, other.Parent) &&
		slices.EqualFunc(k.Columns, other.Columns, strings.EqualFold) && slices.EqualFunc(k.ParentColumns, other.ParentColumns, strings.EqualFold)
}

// Acts reports whether a change of the parent can change the rows that refer to it.
func (k ForeignKey) Acts() bool { return k.OnDelete.Changes() || k.OnUpdate.Changes() }

// Clears reports whether it can set their columns to NULL.
func (k ForeignKey) Clears() bool { return k.OnDelete == SetNull || k.OnUpdate == SetNull }

// References yields each table that refers to the named one, with the foreign key by which it does.
func (d *Database) References(parent string) iter.Seq2[*Table, ForeignKey] {
	return func(yield func(*Table, ForeignKey) bool) {
		for _, child := range d.Tables {
			if child.Definition == nil {
				continue
			}
			for _, key := range child.Definition.ForeignKeys {
				if strings.EqualFold(key.Parent, parent) && !yield(child, key) {
					return
				}
			}
		}
	}
}

// A Reference is a foreign key between two tables of a database.
//
// The shards have every foreign key in their definitions, even one that crosses them. A write that concerns
// such a key runs with the servers' checks off, and the proxy then does the work of all the keys that it meets.
type Reference struct {
	ForeignKey
	From, To           *Table // To may not exist
	FromParts, ToParts Parts
	Crosses            bool // no shard can enforce it by itself
}

// IsEnforced reports whether anybody enforces it.
func (r *Reference) IsEnforced() bool { return !r.Crosses || !r.From.Rule.UnenforcedForeignKeys }

// CheckedOn returns the parts on whose change a server looks for a row's parent: those that its entry in the key's index has.
func (r *Reference) CheckedOn() Parts {
	d := r.From.Definition
	parts := r.FromParts.With(d.PrimaryParts())
	if key := d.KeyStartingWith(r.FromParts); key != nil {
		parts = parts.With(d.PartsOfKey(*key))
	}
	return parts
}

// MayCollide reports whether its ON UPDATE CASCADE changes a unique key of the child, or what another foreign key refers to.
func (r *Reference) MayCollide() bool {
	isChanged := func(parts Parts) bool {
		return slices.ContainsFunc(parts, func(p Part) bool { return p.IsComputed() || slices.Contains(r.FromParts, Part{Column: p.Column}) })
	}
	d := r.From.Definition
	return r.OnUpdate == Cascade && r.IsEnforced() && (slices.ContainsFunc(d.Uniques, func(key Unique) bool { return isChanged(d.PartsOfKey(key)) }) ||
		slices.ContainsFunc(r.From.Referrers, func(other *Reference) bool { return isChanged(other.ToParts) }))
}

// CheckComparable refuses a key between ENUMs or SETs whose members differ. A server compares their numbers, and the proxy their names.
func (r *Reference) CheckComparable() error {
	for i, to := range r.ToParts {
		if from := r.FromParts[i]; !numberAlike(from.Column, to.Column) {
			return wire.Refuse("a write that concerns the foreign key "+r.Name,
				fmt.Sprintf("%s and %s.%s do not number their members alike", from.Column.Name, r.Parent, to.Column.Name), "give both the same type")
		}
	}
	return nil
}

// numberAlike holds if neither column has members, or if those of one are the first of the other's.
func numberAlike(a, b *Column) bool {
	hasMembers := func(c *Column) bool { return c.Type == "enum" || c.Type == "set" }
	open := func(c *Column) string { return strings.TrimSuffix(c.Declared, ")") + "," }
	return !hasMembers(a) && !hasMembers(b) || strings.HasPrefix(open(a), open(b)) || strings.HasPrefix(open(b), open(a))
}

// KeyStartingWith returns the first unique key that can serve a foreign key of some parts, or nil.
func (d *Definition) KeyStartingWith(parts Parts) *Unique {
	for i, key := range d.Uniques {
		if d.Serves(d.PartsOfKey(key), parts) {
			return &d.Uniques[i]
		}
	}
	return nil
}

// Serves reports whether an index starts with some parts. To InnoDB, each ends with those of the primary key.
func (d *Definition) Serves(index, parts Parts) bool {
	all := index.With(d.PrimaryParts())
	return len(all) >= len(parts) && slices.Equal(all[:len(parts)], parts)
}

// Connect gives the tables their references, their lineages and their indexes, of which none is ready.
func (d *Database) Connect() {
	tables := slices.DeleteFunc(slices.Sorted(maps.Keys(d.Tables)), func(name string) bool { return d.Tables[name].Definition == nil })
	for _, name := range tables {
		d.Tables[name].connect(d)
	}
	for _, name := range tables {
		t := d.Tables[name]
		t.Indexes = t.NeededIndexes()
		slices.SortStableFunc(t.Referrers, func(a, b *Reference) int { return strings.Compare(a.Name, b.Name) }) // as a server takes them
	}
}

func (t *Table) connect(d *Database) {
	for _, key := range t.Definition.ForeignKeys {
		parent := d.Table(key.Parent)
		r := &Reference{key, t, parent, t.Definition.PartsOf(key.Columns), parent.Definition.PartsOf(key.ParentColumns), t.Crosses(key, parent)}
		t.References = append(t.References, r)
		if r.ToParts != nil {
			parent.Referrers = append(parent.Referrers, r)
		}
	}
	t.findLineage(d)
}

// Crosses reports whether a foreign key of the table is one that no shard can enforce by itself.
func (t *Table) Crosses(key ForeignKey, parent *Table) bool {
	position := IndexOf(key.Columns, t.Rule.Key)
	switch {
	case t.crossesParts(key, parent):
		return true
	case parent.Rule.Global:
		return position >= 0 && (key.OnUpdate == Cascade || key.Clears()) // which would change a row's shard key
	case t.Whole() && parent.Whole():
		return t.Holders != parent.Holders
	}
	return !t.ColocatedWith(parent) || position < 0 || position != IndexOf(key.ParentColumns, parent.Rule.Key) || key.Clears()
}

// crossesParts reports whether the two rows may be in physical tables that do not match, or an action may change a split's key.
func (t *Table) crossesParts(key ForeignKey, parent *Table) bool {
	position := IndexOf(key.Columns, t.Rule.Split.Key)
	joinsSplitKeys := position >= 0 && position == IndexOf(key.ParentColumns, parent.Rule.Split.Key)
	if parent.Split != nil && (!t.isSplitLike(parent) || !joinsSplitKeys) {
		return true
	}
	return position >= 0 && (key.Clears() || key.OnUpdate == Cascade && parent.Split == nil)
}

// isSplitLike reports whether t has a physical table to match each of those of a split table.
func (t *Table) isSplitLike(other *Table) bool {
	return t.Split != nil && t.Split.ColocatedWith(other.Split) && t.Rule.Split.Ahead == other.Rule.Split.Ahead
}

// NoParent returns a server's error for a row whose parent is missing.
func (r *Reference) NoParent(database string, isMariaDB bool) *wire.Error {
	return wire.Errorf(mysql.ER_NO_REFERENCED_ROW_2, "Cannot add or update a child row: a foreign key constraint fails (%s)", r.Describe(database, isMariaDB))
}

// StillReferenced returns a server's error for the change of a row that another refers to.
func (r *Reference) StillReferenced(database string, isMariaDB bool) *wire.Error {
	return wire.Errorf(mysql.ER_ROW_IS_REFERENCED_2, "Cannot delete or update a parent row: a foreign key constraint fails (%s)", r.Describe(database, isMariaDB))
}

// Describe returns the key as such an error quotes it.
func (r *Reference) Describe(database string, isMariaDB bool) string {
	const longest = 192
	text := fmt.Sprintf("%s.%s, CONSTRAINT %s FOREIGN KEY (%s) REFERENCES %s (%s)", sqltext.QuoteName(database), sqltext.QuoteName(r.From.Name()),
		sqltext.QuoteName(r.Name), sqltext.QuoteNames(r.Columns), sqltext.QuoteName(r.Parent), sqltext.QuoteNames(r.ParentColumns))
	unsaid := Action("NO ACTION")
	if isMariaDB {
		unsaid = "RESTRICT"
	}
	if r.OnDelete != unsaid {
		text += " ON DELETE " + string(r.OnDelete)
	}
	if r.OnUpdate != unsaid {
		text += " ON UPDATE " + string(r.OnUpdate)
	}
	return strings.ToValidUTF8(text[:min(len(text), longest)], "")
}
