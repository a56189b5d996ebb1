package schema

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/collation"
	"shardgate/internal/wire"
)

// Validate checks that the table's definition can work under its rule.
func (t *Table) Validate(d *Database) error {
	err := t.ValidateAlone()
	for _, key := range t.Definition.ForeignKeys {
		err = cmp.Or(err, t.CanEnforce(key, d.Table(key.Parent)))
	}
	return err
}

// ValidateAlone is the part of Validate that concerns no other table.
func (t *Table) ValidateAlone() error {
	if !t.Whole() && !strings.EqualFold(t.Definition.Engine, "InnoDB") {
		return wire.Refuse(fmt.Sprintf("%s as anything but an InnoDB table", t.Rule.Name), "writes over several shards must be atomic", "use ENGINE=InnoDB")
	}
	if id := t.Definition.AutoIncrement(); !t.Whole() && id != nil && id.KeyKind() != IntegerKey {
		return wire.Refuse("AUTO_INCREMENT on a "+id.Type+" column of "+t.Rule.Name, "the cluster's counters are integers", "use an integer type")
	}
	if !t.Sharded() {
		return nil
	}
	err := t.ValidateKey()
	for _, level := range t.Levels() {
		if err == nil && !t.Rule.LocalUnique {
			err = level.validateUniques()
		}
	}
	return err
}

// ValidateKey checks that a sharded table has its key, in a type that its algorithm takes.
func (t *Table) ValidateKey() error {
	if err := t.validateOwnKey(); err != nil || t.Split == nil {
		return err
	}
	return t.Split.validateOwnKey()
}

// KeyRole says what Key is to the table, in a message.
func (t *Table) KeyRole() string {
	if t.IsSplit {
		return "split key"
	}
	return "shard key"
}

// Levels returns what places a sharded table's rows: the table, and then any split.
func (t *Table) Levels() []*Table {
	if t.Split == nil {
		return []*Table{t}
	}
	return []*Table{t, t.Split}
}

func (t *Table) validateOwnKey() error {
	construct := fmt.Sprintf("%s as the %s of %s", t.Rule.Key, t.KeyRole(), t.Rule.Name)
	if t.Key == nil {
		return wire.Refuse(construct, "the table would have no such column", "add the column, or correct the table's rule")
	}
	if t.Key.Generated {
		return wire.Refuse(construct, "it is a generated column", "shard by a column that is stored as given")
	}
	if t.Key.StampsUpdates {
		return wire.Refuse(construct, "ON UPDATE would change it without moving the row", "drop that clause, or use another column")
	}
	kind := t.Key.KeyKind()
	isText := t.Key.Type == "char" || t.Key.Type == "varchar"
	wrongType := func(types string) error {
		return wire.Refuse(construct, fmt.Sprintf("its type is %s, and %s takes %s", t.Key.Type, t.Rule.Algorithm, types),
			"change the column or the table's rule")
	}
	switch t.Rule.Algorithm {
	case "month":
		if kind != TimeKey {
			return wrongType("DATE and DATETIME")
		}
	case "mod", "quotient":
		if kind != IntegerKey {
			return wrongType("integers")
		}
	case "range":
		switch first := t.Rule.Ranges[0].Below; {
		case first == "" && kind != IntegerKey && kind != TimeKey:
			return wrongType("integers, DATE and DATETIME")
		case first != "" && strings.Contains(first, ":") && kind != TimeKey:
			return wrongType("DATE and DATETIME when its bounds are dates")
		case first != "" && !strings.Contains(first, ":") && kind != IntegerKey:
			return wrongType("integers when its bounds are numbers")
		}
	case "hash":
		if kind == "" || kind == TimeKey && !t.IsSplit {
			return wrongType("integers, CHAR, VARCHAR, BINARY, VARBINARY, UUID, INET4 and INET6")
		}
		if isText && collation.Named(t.Key.Collation) == nil {
			return wire.Refuse(construct, "strings that are equal under "+t.Key.Collation+" cannot be hashed alike",
				"use one that is for no particular language, such as the default or utf8mb4_bin; docs/placement.md lists them")
		}
	}
	return nil
}

func (t *Table) validateUniques() error {
	id := t.Definition.AutoIncrement()
	for _, unique := range t.Definition.Uniques {
		if IndexOf(unique.Columns, t.Key.Name) < 0 && (id == nil || IndexOf(unique.Columns, id.Name) < 0) {
			return wire.Refuse(fmt.Sprintf("the unique key %s of %s", unique.Name, t.Rule.Name),
				fmt.Sprintf("without the whole of the %s %s, no shard can enforce it", t.KeyRole(), t.Key.Name),
				`add that column to it, or give the table "unique: local"`)
		}
	}
	return nil
}

// CanEnforce checks that each shard can enforce a foreign key of this table by itself.
func (t *Table) CanEnforce(key ForeignKey, parent *Table) error {
	position := IndexOf(key.Columns, t.Rule.Key)
	reason := "the two rows may be on different shards"
	switch splitReason := t.splitAgainst(key, parent); {
	case splitReason != "":
		reason = splitReason
	case parent.Rule.Global && (position < 0 || !key.Follows && !key.Clears):
		return nil
	case parent.Rule.Global:
		reason = "its action would change a row's shard key"
	case t.Whole() && parent.Whole() && t.Holders == parent.Holders:
		return nil
	case t.ColocatedWith(parent) && position >= 0 && position == IndexOf(key.ParentColumns, parent.Rule.Key):
		if !key.Clears {
			return nil
		}
		reason = "its action would change a row's shard key"
	}
	return wire.Refuse(fmt.Sprintf("the foreign key from %s (%s) to %s", t.Rule.Name, strings.Join(key.Columns, ", "), parent.Rule.Name),
		reason, fmt.Sprintf(`give %s "foreign_keys: unenforced", or make %s global or co-located`, t.Rule.Name, parent.Rule.Name))
}

// isSplitLike reports whether t has a physical table to match each of those of a split table.
func (t *Table) isSplitLike(other *Table) bool {
	return t.Split != nil && t.Split.ColocatedWith(other.Split) && t.Rule.Split.Ahead == other.Rule.Split.Ahead
}

// splitAgainst returns why the split of either table keeps a foreign key from being enforced, or "".
func (t *Table) splitAgainst(key ForeignKey, parent *Table) string {
	position := IndexOf(key.Columns, t.Rule.Split.Key)
	joinsSplitKeys := position >= 0 && position == IndexOf(key.ParentColumns, parent.Rule.Split.Key)
	switch {
	case parent.Split != nil && (!t.isSplitLike(parent) || !joinsSplitKeys):
		return "the two rows may be in physical tables that do not match, as the tables are not split alike by these columns"
	case position >= 0 && (key.Clears || key.Follows && parent.Split == nil):
		return "its action would change a row's split key"
	}
	return ""
}

// LooseUniques returns the unique keys in which a row can collide with a stray, as they lack a column that decides its site.
func (t *Table) LooseUniques() (loose []Unique) {
	if t.Strays.Len() == 0 || t.Definition == nil {
		return nil
	}
	for _, unique := range t.Definition.Uniques {
		if slices.ContainsFunc(t.KeyColumns(), func(key *Column) bool { return IndexOf(unique.Columns, key.Name) < 0 }) {
			loose = append(loose, unique)
		}
	}
	return loose
}
