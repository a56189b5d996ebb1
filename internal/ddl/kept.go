package ddl

import (
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// This file tells from a trial which values a change leaves as they are.

// tables returns the table before and after the change.
func (r *trial) tables(d *plan.Define) (before, after *schema.Table) {
	r.before.Name, r.after.Name = d.Table.Name(), d.Table.Name()
	return d.Table.With(r.before), d.Table.With(r.after)
}

// successor returns what becomes of a column, or nil if it is dropped.
func (r *trial) successor(d *plan.Define, was *schema.Column) *schema.Column {
	if schema.IndexOf(d.Dropped, was.Name) >= 0 {
		return nil
	}
	return r.after.Column(d.NewNameOf(was.Name))
}

// keepsPart reports whether a part of a key has in every row what another had, and tells the same values apart.
func (r *trial) keepsPart(d *plan.Define, was, is schema.Part) bool {
	switch {
	case was.Prefix != is.Prefix || was.Expression != is.Expression || was.IsComputed() != is.IsComputed():
		return false
	case was.IsComputed() && !r.keepsAllColumns(d):
		return false
	}
	return was.Column == nil || r.successor(d, was.Column) == is.Column && keepsEveryValue(was.Column, is.Column)
}

func (r *trial) keepsAllColumns(d *plan.Define) bool {
	return !slices.ContainsFunc(r.before.Columns, func(was schema.Column) bool {
		is := r.successor(d, &was)
		isRedefined := slices.ContainsFunc(d.Redefined, func(column plan.Redefinition) bool { return strings.EqualFold(column.Old, was.Name) })
		return is != nil && (!haveOneType(&was, is) || !keepsEveryValue(&was, is) || was.Generated && isRedefined)
	})
}

func keepsEveryValue(was, is *schema.Column) bool {
	storesAlike := was.Type == is.Type && is.Type != "binary" || is.KeyKind() == schema.IntegerKey
	isWidened := was.KeyKind() != "" && was.KeyKind() == is.KeyKind() && is.Holds(was) && storesAlike
	return (haveOneType(was, is) || isWidened) && (is.Nullable || !was.Nullable)
}

// keyBans returns what keeps a column by which rows are placed from changing its values. role says what it is.
func keyBans(table, role string, was, is *schema.Column) []ban {
	switch {
	case is == nil || was.KeyKind() != is.KeyKind() || !is.Holds(was):
		return []ban{{"TRUE", wire.Refuse("this change to "+was.Name+" while "+table+" has rows",
			"it is the "+role+", and another type, collation or a smaller size would strand them", "create a new table and copy the rows")}}
	case was.Nullable && !is.Nullable:
		return []ban{{sqltext.QuoteName(was.Name) + " IS NULL", wire.Refuse("NOT NULL for "+was.Name+" while some row has NULL",
			"it is the "+role+", and another value would strand the row", "UPDATE those rows first")}}
	}
	return nil
}

// familyBans is bans for what ties the table to its parent and to its children.
func (r *trial) familyBans(database *schema.Database, d *plan.Define) (bans []ban, err error) {
	_, changed := r.tables(d)
	if key := r.before.Column(d.Table.Descent.Key); key != nil {
		bans = keyBans(d.Name, "key to its parent", key, r.successor(d, key))
	}
	if was, is := r.before.Column(schema.RootColumn), r.after.Column(schema.RootColumn); was != nil && !haveOneType(was, is) {
		return nil, wire.Refuse("converting all columns of "+d.Name,
			"its rows carry the shard key of "+database.RootOf(d.Table).Name()+", which must keep its collation", "MODIFY the columns one by one")
	}
	if d.Table.Heirs == nil {
		return bans, nil
	}
	was := r.before.Column(d.Table.Heirs[0].ParentKey.Name)
	if was == nil || r.after.Column(r.after.Primary[0]) != r.successor(d, was) {
		return nil, wire.Refuse("another primary key for "+d.Name, "the rows of "+d.Table.Heirs[0].Child.Name()+" are placed by this one",
			"create new tables and copy the rows")
	}
	return append(bans, keyBans(d.Name, "key of a parent", was, changed.Definition.Column(r.after.Primary[0]))...), nil
}

// validate checks a new or changed table against its own rule, and against those of its children.
func validate(database *schema.Database, t *schema.Table) error {
	for _, child := range database.ChildrenOf(t) {
		if child.Definition == nil {
			continue
		}
		err := child.ValidateDescent(t)
		if err != nil {
			return err
		}
	}
	return t.Validate(database)
}
