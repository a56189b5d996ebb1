package schema

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

// EntryTable has the entries of all global indexes. It is sharded by the hash of its column EntryKey.
const (
	EntryTable = OwnPrefix + "entries"
	EntryKey   = "name"
)

// An Index is a global index. For each value of some parts of a sharded table, its entry lists the keys of the rows that may have it.
type Index struct {
	Name   string // of its unique key, or the columns of its lookup
	ID     string // IDLength bytes, which change with anything that its entries depend on
	Table  *Table
	Parts  Parts
	Unique bool
	// Ready says that every row has its entry, and that a unique one has no duplicates.
	// Until then writers enter their values too, but a value may be on any shard.
	Ready bool
	// Pending says that the shards do not have the unique key yet, as CREATE INDEX is waiting for the build.
	Pending bool
}

// IDLength is the size of an index's ID, with which the names of its entries start.
const IDLength = 6

// NewIndex returns an index that is not ready.
func NewIndex(t *Table, name string, parts Parts, unique bool) *Index {
	basis := []string{strings.ToLower(t.Name()), fmt.Sprint(unique)}
	for _, p := range slices.Concat(parts, Parts{{Expression: "by"}}, t.KeyParts()) {
		basis = append(basis, p.signature())
	}
	id := sha256.Sum256([]byte(strings.Join(basis, "\x00")))
	return &Index{Name: name, ID: string(id[:IDLength]), Table: t, Parts: parts, Unique: unique}
}

// EntryName returns the name of the entry for a value that has no NULL. Values that are not equal may share one.
func (x *Index) EntryName(cells []wire.Value) string {
	const longest, kept = 32, 8
	value := x.Parts.Canonical(cells)
	if len(value) > longest {
		digest := sha256.Sum256([]byte(value))
		value = value[:kept] + string(digest[:longest-kept])
	}
	return x.ID + value
}

// KeyParts returns the KeyColumns as parts. A row's cells of those are its holder in an entry.
func (t *Table) KeyParts() (parts Parts) {
	for _, column := range t.KeyColumns() {
		parts = append(parts, Part{Column: column})
	}
	return parts
}

// SiteOfCells returns the site of a row of any table, given the cells of its KeyParts. That of a global table is its home shard's copy.
func (t *Table) SiteOfCells(cells []wire.Value) (Site, error) {
	if !t.Sharded() {
		return Site{Shard: t.Holders.First()}, nil
	}
	keys := make([]Constant, len(cells))
	for i, p := range t.KeyParts() {
		keys[i] = p.Constant(cells[i])
	}
	return t.SiteOf(keys)
}

// IndexOn returns an index of the same parts, in any order, or nil. It prefers one that is ready.
func (t *Table) IndexOn(parts Parts) (found *Index) {
	for _, x := range t.Indexes {
		isSame := len(x.Parts) == len(parts) && !slices.ContainsFunc(parts, func(p Part) bool { return !slices.Contains(x.Parts, p) })
		if isSame && (found == nil || x.Ready && !found.Ready) {
			found = x
		}
	}
	return found
}

// IsLoose reports whether rows that are equal in some parts can be at different sites.
func (t *Table) IsLoose(parts Parts) bool {
	return slices.ContainsFunc(t.KeyParts(), func(key Part) bool { return !slices.Contains(parts, key) })
}

// NeededIndexes returns those that the table's unique keys, its lookups and its children call for.
func (t *Table) NeededIndexes() (all []*Index) {
	if t.Key == nil {
		return nil
	}
	d, planned := t.Definition, &Table{}
	add := func(name string, parts Parts, unique bool) {
		if parts != nil && t.IsLoose(parts) && planned.IndexOn(parts) == nil {
			planned.Indexes = append(planned.Indexes, NewIndex(t, name, parts, unique))
		}
	}
	lookups := t.Rule.Lookups
	if t.Heirs != nil {
		lookups = append(slices.Clone(lookups), d.Primary)
	}
	for _, key := range d.Uniques {
		hasID := d.AutoIncrement() != nil && IndexOf(key.Columns, d.AutoIncrement().Name) >= 0
		isListed := !key.Partial && slices.ContainsFunc(lookups, func(names []string) bool { return areSameNames(names, key.Columns) })
		if hasID && isListed || !hasID && !t.Rule.LocalUnique {
			add(key.Name, d.PartsOfKey(key), true)
		}
	}
	for _, names := range lookups {
		add(strings.Join(names, ", "), d.PartsOf(names), false)
	}
	return planned.Indexes
}

func areSameNames(some, others []string) bool {
	return len(some) == len(others) && !slices.ContainsFunc(some, func(name string) bool { return IndexOf(others, name) < 0 })
}

// Duplicate returns a server's error for a value that a unique key has already.
func Duplicate(t *Table, key, value string, isMariaDB bool) *wire.Error {
	const longest = 64
	if text := []rune(value); len(text) > longest && isMariaDB {
		value = string(text[:longest-3]) + "..."
	} else if len(text) > longest {
		value = string(text[:longest])
	}
	if !isMariaDB {
		key = t.Name() + "." + key
	}
	return wire.Errorf(mysql.ER_DUP_ENTRY, "Duplicate entry '%s' for key '%s'", value, key)
}

// NamesKey reports whether the message of a duplicate, in any language, is about a key. MySQL puts the table's name before the key's.
func NamesKey(message, key string) bool {
	quoted := message[:lastQuote(message)]
	return strings.HasSuffix(quoted, "'"+key) || strings.HasSuffix(quoted, "."+key)
}
