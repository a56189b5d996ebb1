package test

import (
	"fmt"
	"slices"
	"strings"
)

// A keyGenerator makes a schema with every kind of key, and statements over so few values that they collide.
// All tables have these columns:
//
//	id, k       of the primary key, and usually the shard key
//	a, b, s, x  of unique keys and lookups
//	p, q, r     of foreign keys; r is like s
//	v, w        of no key, but a generated column g or an expression may depend on w
type keyGenerator struct {
	generator
	text   keyType
	splits []string
	tables []*keyedTable
}

// A keyType is a type with some values, of which it holds several equal.
type keyType struct {
	name   string
	values []string
}

var keyedColumns = []string{"id", "k", "a", "b", "s", "x", "p", "q", "r", "v", "w"}

var textTypes = []string{
	"VARCHAR(8)", "VARCHAR(8) COLLATE utf8mb4_general_ci", "VARCHAR(8) COLLATE utf8mb4_bin", "VARCHAR(8) COLLATE utf8mb4_unicode_ci",
	"CHAR(8) CHARSET latin1", "VARCHAR(8) COLLATE utf8mb4_swedish_ci", "VARCHAR(8) CHARSET utf16", "VARBINARY(8)",
}

var textValues = []string{"a", "A", "á", "a ", "ab", "abc", "ABd", "b", "ß", "ss", "", "c%", "c'd", "e", "f"}

var otherKeyTypes = []keyType{
	{"DECIMAL(4, 1)", []string{"1", "1.0", "1.04", "1.5", "-2", "0", "-0.0", "7", "8"}},
	{"DOUBLE", []string{"0", "1", "1e0", "0.1", "2.5", "-3", "1e10", "4"}},
	{"DATE", []string{"2024-01-01", "2024-1-1", "20240102", "2024-01-02", "2024-02-29", "1999-12-31", "2030-01-01"}},
	{"DATETIME(2)", []string{"2024-01-01", "2024-01-01 00:00:00.00", "2024-01-01 00:00:00.5", "2024-01-01 00:00:00.50", "2024-01-02 03:04:05", "2025-01-01"}},
	{"TIMESTAMP", []string{"2024-10-27 02:30:00", "2024-10-27 2:30", "1970-01-03", "2038-01-01", "2024-01-01", "2024-01-02"}},
	{"TIME", []string{"1:00", "01:00:00", "-1:00", "25:00", "0:00", "3:00"}},
	{"ENUM('z', 'y', 'it''s', 'u', 't')", []string{"z", "Z", "y", "it's", "u", "t"}},
	{"SET('b', 'a', 'c')", []string{"", "a,b", "b,a", "a", "c", "a,c"}},
	{"BINARY(3)", []string{"a", "A", "abc", "", "a ", "b", "c"}},
	{"BIGINT UNSIGNED", []string{"0", "7", "07", "18446744073709551615", "9223372036854775808", "1", "2"}},
	{"YEAR", []string{"2000", "1999", "1901", "2001", "2002", "2155"}},
}

// A keyedTable is a table with its rule.
type keyedTable struct {
	name, rule string
	shardKey   string // empty unless it is sharded
	other      keyType
	notNull    []string
	primary    []string
	uniques    [][]string // of whole columns, the primary key too
	sought     [][]string // the columns that reads give
	references []keyedReference
	create     string

	hasVirtualKey bool    // so no foreign key refers to it, or an upsert can crash MySQL 8.4.2
	rows          [][]any // on the oracle, as keyedColumns
}

type keyedReference struct {
	columns, parentColumns []string
	parent                 *keyedTable
	isDeclared             bool // or it is only the rule's parent
}

func (g *keyGenerator) oneIn(n int) bool { return g.IntN(n) == 0 }

func anyOf[T any](g *keyGenerator, items []T) T { return items[g.IntN(len(items))] }

func listed(names []string) string { return strings.Join(names, ", ") }

// newTable returns one that may refer to itself and to those before it. A server may reject it.
func (g *keyGenerator) newTable() *keyedTable {
	t := &keyedTable{name: fmt.Sprint("t", len(g.tables)), other: anyOf(g, otherKeyTypes), primary: strings.Fields(g.pick("id", "id", "id", "k id", "id k"))}
	t.uniques, t.notNull = [][]string{t.primary}, slices.Clone(t.primary)
	if g.oneIn(4) {
		t.notNull = append(t.notNull, g.pick("k", "a", "s"))
	}
	items := slices.Concat([]string{"PRIMARY KEY (" + listed(t.primary) + ")"}, g.uniqueKeys(t))
	g.place(t)
	items = slices.Concat(g.columns(t), items, g.foreignKeys(t))
	t.create = "CREATE TABLE " + t.name + " (" + listed(items) + ")"
	return t
}

func (g *keyGenerator) columns(t *keyedTable) (items []string) {
	for _, name := range keyedColumns {
		item := name + " INT"
		switch name {
		case "s", "r":
			item = name + " " + g.text.name
		case "x":
			item = name + " " + t.other.name
		}
		switch isRequired := slices.Contains(t.notNull, name); {
		case name == "id" && t.primary[0] == name && g.oneIn(3): // whose values are always given, as the oracle would generate others
			item += " NOT NULL AUTO_INCREMENT"
		case isRequired:
			item += " NOT NULL"
		case slices.Contains([]string{"a", "b", "q", "w"}, name) && g.oneIn(4):
			item += " DEFAULT 1"
		default:
			item += " NULL"
		}
		items = append(items, item)
	}
	return items
}

func (g *keyGenerator) uniqueKeys(t *keyedTable) (items []string) {
	choices := []string{"a", "a", "a, b", "b, a", "s", "s", "s(2)", "b, s", "b, s(1)", "x", "x, b", "k, a", "p", "g", "(w * 2)"}
	for i, n := range g.Perm(len(choices))[:g.IntN(4)] {
		key := choices[n]
		if key == "g" {
			items = append(items, "g INT AS (w % 9) "+g.pick("STORED", "VIRTUAL"))
		}
		t.hasVirtualKey = t.hasVirtualKey || key[0] == '(' || key == "g" && strings.HasSuffix(items[len(items)-1], "VIRTUAL")
		items = append(items, fmt.Sprintf("UNIQUE KEY u%d (%s)", i, key))
		columns := strings.Split(strings.NewReplacer("s(1)", "s", "s(2)", "s", "(w * 2)", "w").Replace(key), ", ")
		t.sought = append(t.sought, columns)
		if key != "g" && !strings.Contains(key, "(") {
			t.uniques = append(t.uniques, columns)
		}
	}
	t.sought = append(t.sought, t.primary, []string{"id"})
	return items
}

func (g *keyGenerator) place(t *keyedTable) {
	parents := slices.DeleteFunc(slices.Clone(g.tables), func(p *keyedTable) bool { return p.shardKey == "" || len(p.primary) > 1 })
	switch n := g.IntN(12); {
	case n == 0:
		t.rule = "{global: true}"
		return
	case n == 1:
		t.rule = "{shard: s" + g.pick("0", "1", "3") + "}"
		return
	case n < 6 && len(parents) > 0:
		parent := anyOf(g, parents)
		t.shardKey, t.rule = "p", "{parent: "+parent.name+", key: p"
		t.references = []keyedReference{{[]string{"p"}, parent.primary, parent, !g.oneIn(3) && !parent.hasVirtualKey}}
	default:
		t.shardKey = g.pick("k", "k", "k", "id")
		algorithm := g.pick("mod", "mod", "hash", "range, ranges: [{below: 2, shard: s2}, {below: 4, shard: s0}, {shard: s1}]")
		t.rule = "{" + g.pick(g.splits...) + "key: " + t.shardKey + ", algorithm: " + algorithm
	}
	var lookups []string
	for range g.IntN(3) {
		lookup := g.pick("id", "id", "a", "s", "x", "p", "r", "b, s", "p, q")
		lookups, t.sought = append(lookups, "["+lookup+"]"), append(t.sought, strings.Split(lookup, ", "))
	}
	if lookups != nil {
		t.rule += ", lookups: [" + listed(slices.Compact(lookups)) + "]"
	}
	t.rule += "}"
}

func (g *keyGenerator) foreignKeys(t *keyedTable) (items []string) {
	for range anyOf(g, []int{0, 1, 1, 2, 2, 3}) {
		parent := t
		if len(g.tables) > 0 && !g.oneIn(6) {
			parent = anyOf(g, g.tables)
		} else if g.oneIn(2) {
			continue
		}
		key := anyOf(g, parent.uniques)
		columns := g.referringColumns(key)
		isTaken := slices.ContainsFunc(t.references, func(r keyedReference) bool { return columns != nil && slices.Contains(r.columns, columns[0]) })
		if columns != nil && !isTaken && !parent.hasVirtualKey && (parent != t || !slices.Equal(columns, key)) {
			t.references = append(t.references, keyedReference{columns, key, parent, true})
		}
	}
	for i, r := range t.references {
		t.sought = append(t.sought, r.columns)
		actions := ""
		for _, event := range []string{" ON DELETE ", " ON UPDATE "} {
			if action := g.pick("", "RESTRICT", "NO ACTION", "CASCADE", "CASCADE", "CASCADE", "SET NULL", "SET NULL"); action != "" {
				actions += event + action
			}
		}
		if r.isDeclared {
			items = append(items, fmt.Sprintf("CONSTRAINT %s_f%d FOREIGN KEY (%s) REFERENCES %s (%s)%s",
				t.name, i, listed(r.columns), r.parent.name, listed(r.parentColumns), actions))
		}
	}
	return items
}

// referringColumns returns some of the same types as a key's, or nil. They may be in keys themselves, so that an action goes on.
func (g *keyGenerator) referringColumns(key []string) (columns []string) {
	for _, name := range key {
		column := g.pick("p", "p", "q", "q", "a", "k")
		switch {
		case name == "x":
			return nil
		case name == "s":
			column = g.pick("r", "r", "s")
		case name == "k" && !g.oneIn(3):
			column = name
		}
		if slices.Contains(columns, column) {
			column = "b"
		}
		columns = append(columns, column)
	}
	return columns
}

func (t *keyedTable) refersTo(parent *keyedTable) bool {
	return slices.ContainsFunc(t.references, func(r keyedReference) bool { return r.parent == parent })
}

// downFrom returns a table and those that a change of it can reach.
func (g *keyGenerator) downFrom(top *keyedTable) []*keyedTable {
	all := []*keyedTable{top}
	for _, t := range g.tables {
		if t != top && slices.ContainsFunc(all, t.refersTo) {
			all = append(all, t)
		}
	}
	return all
}

// withParents returns some tables and all that they need, in the order of their creation.
func (g *keyGenerator) withParents(some []*keyedTable) (all []*keyedTable) {
	for _, t := range slices.Backward(g.tables) {
		if slices.Contains(some, t) || slices.ContainsFunc(all, func(child *keyedTable) bool { return child.refersTo(t) }) {
			all = slices.Insert(all, 0, t)
		}
	}
	return all
}
