package schema

import (
	"math"
	"slices"
	"strings"
)

// Definition is a table as a server describes it.
type Definition struct {
	Name        string
	Engine      string // empty for a view
	Query       string // of a view that no one shard can answer, in logical names
	Collation   string // of the literals in that
	Buffered    bool   // that view has ALGORITHM = TEMPTABLE
	Columns     []Column
	Primary     []string
	Uniques     []Unique   // the primary key among them, in the order in which a server checks them
	Indexes     [][]string // for each that keeps rows in rising order, the leading columns that it covers whole
	IDIndex     string     // one that starts with the AUTO_INCREMENT column, and is not hidden from queries
	HasFullText bool       // one of its indexes is such
	ForeignKeys []ForeignKey
	uneven      bool // some shards have further columns, which are left out here
}

// Column is one column of a table.
type Column struct {
	Name      string
	Type      string // in lower case and without parameters, such as "varchar"
	Declared  string // the type as CREATE TABLE takes it
	Unsigned  bool
	Length    int // of a string, in characters
	Precision int // of a time, in decimals of a second
	Collation string
	Nullable  bool
	Default   string // as SQL; empty if there is none
	Computed  bool   // that is an expression, on MySQL

	AutoIncrement, Generated, Invisible bool
	ReadsClock                          bool // by its default, or ON UPDATE
	StampsUpdates                       bool // ON UPDATE CURRENT_TIMESTAMP
	ChecksJSON                          bool // which is all that makes a column JSON on MariaDB
}

// Unique is a unique key.
type Unique struct {
	Name    string
	Items   []KeyItem
	Columns []string // only those that it covers whole
	Partial bool     // it has a prefix or an expression besides
}

// KeyItem is a column, the start of one or an expression, as a key lists it.
type KeyItem struct {
	Column     string
	Length     int // of a prefix, in characters, or in bytes for a binary column
	Expression string
}

// Column returns the column with the given name in any letter case, or nil. d may be nil.
func (d *Definition) Column(name string) *Column {
	return d.find(func(c *Column) bool { return strings.EqualFold(c.Name, name) })
}

// CascadesDeletes reports whether a foreign key can delete the table's rows.
func (d *Definition) CascadesDeletes() bool {
	return slices.ContainsFunc(d.ForeignKeys, func(key ForeignKey) bool { return key.OnDelete == Cascade })
}

// AutoIncrement returns the AUTO_INCREMENT column, or nil. d may be nil.
func (d *Definition) AutoIncrement() *Column {
	return d.find(func(c *Column) bool { return c.AutoIncrement })
}

// StoredColumns returns those that a row takes along when it moves.
func (d *Definition) StoredColumns() (columns []*Column) {
	for i := range d.Columns {
		if !d.Columns[i].Generated {
			columns = append(columns, &d.Columns[i])
		}
	}
	return columns
}

// ReadsClock reports whether writing a row can store the time. d may be nil.
func (d *Definition) ReadsClock() bool {
	return d.find(func(c *Column) bool { return c.ReadsClock }) != nil
}

// HasForeignKey reports whether the table has one of the given name, in any letter case.
func (d *Definition) HasForeignKey(name string) bool {
	return slices.ContainsFunc(d.ForeignKeys, func(key ForeignKey) bool { return strings.EqualFold(key.Name, name) })
}

// HasUnique is HasForeignKey for unique keys.
func (d *Definition) HasUnique(name string) bool {
	return slices.ContainsFunc(d.Uniques, func(key Unique) bool { return strings.EqualFold(key.Name, name) })
}

func (d *Definition) find(matches func(*Column) bool) *Column {
	for i := 0; d != nil && i < len(d.Columns); i++ {
		if matches(&d.Columns[i]) {
			return &d.Columns[i]
		}
	}
	return nil
}

// IndexOf returns the place of a column's name in a list, in any letter case, or -1.
func IndexOf(names []string, name string) int {
	return slices.IndexFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// KeyKind is the part of a column's type on which placement depends.
type KeyKind string

// The kinds of key. That of a text column is the name of its collation, and that of a packed one the name of its type.
const (
	IntegerKey KeyKind = "integer"
	TimeKey    KeyKind = "datetime"
	BinaryKey  KeyKind = "binary"

	uuidKey, inet4Key, inet6Key KeyKind = "uuid", "inet4", "inet6"
)

// KeyKind returns the column's kind as a shard key, or "" if its type cannot be one.
func (c *Column) KeyKind() KeyKind {
	switch c.Type {
	case "date", "datetime":
		return TimeKey
	case "binary", "varbinary":
		return BinaryKey
	case "char", "varchar":
		return KeyKind(c.Collation)
	case "uuid", "inet4", "inet6":
		return KeyKind(c.Type)
	}
	if c.integerBits() > 0 {
		return IntegerKey
	}
	return ""
}

func (c *Column) integerBits() int {
	switch c.Type {
	case "tinyint":
		return 8
	case "smallint":
		return 16
	case "mediumint":
		return 24
	case "int":
		return 32
	case "bigint":
		return 64
	}
	return 0
}

// Limits returns the magnitudes of an integer column's least and greatest value.
func (c *Column) Limits() (least, greatest uint64) {
	greatest = math.MaxUint64 >> (64 - c.integerBits())
	if c.Unsigned {
		return 0, greatest
	}
	return greatest/2 + 1, greatest / 2
}

// Holds reports whether a key column can store every value of another of its kind unchanged.
func (c *Column) Holds(other *Column) bool {
	least, greatest := c.Limits()
	otherLeast, otherGreatest := other.Limits()
	switch c.KeyKind() {
	case IntegerKey:
		return least >= otherLeast && greatest >= otherGreatest
	case TimeKey:
		return c.resolution() <= other.resolution()
	}
	return c.Length >= other.Length
}
