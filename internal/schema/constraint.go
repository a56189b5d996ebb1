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
	return cmp.Or(t.ValidateDescent(d.Table(t.Descent.Parent)), t.ValidateAlone())
}

// ValidateAlone is the part of Validate that concerns no other table.
func (t *Table) ValidateAlone() error {
	if !t.Whole() && !strings.EqualFold(t.Definition.Engine, "InnoDB") {
		return wire.Refuse(fmt.Sprintf("%s as anything but an InnoDB table", t.Rule.Name), "writes over several shards must be atomic", "use ENGINE=InnoDB")
	}
	if id := t.Definition.AutoIncrement(); !t.Whole() && id != nil && id.KeyKind() != IntegerKey {
		return wire.Refuse("AUTO_INCREMENT on a "+id.Type+" column of "+t.Rule.Name, "the cluster's counters are integers", "use an integer type")
	}
	if id := t.Definition.AutoIncrement(); t.Rule.TimeIDs && id != nil && id.Type != "bigint" {
		return wire.Refuse("`ids: time` for the "+id.Type+" column "+id.Name+" of "+t.Rule.Name, "such ids need 63 bits", "make it BIGINT, or remove the setting")
	}
	if !t.Sharded() {
		return nil
	}
	return cmp.Or(t.ValidateKey(), t.validateIndexes())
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

func (t *Table) validateIndexes() error {
	for _, x := range t.NeededIndexes() {
		if x.Parts.IsMultiValued() {
			return wire.Refuse(fmt.Sprintf("the unique key %s of %s", x.Name, t.Rule.Name), "a global index has one value for each row",
				`add the shard key to it, or give the table "unique: local"`)
		}
	}
	return nil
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
