package test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A keyedStatement has no outcome that depends on a server's plan.
type keyedStatement struct {
	sql         string
	args        []any
	file        string        // of LOAD DATA, for which sql has what follows the file's name
	writes      *keyedTable   // nil for a read, or for the control of a session
	reads       []*keyedTable // besides
	isUnordered bool          // so a server may fail on any of its rows
}

func literalOf(value any) string {
	if text, ok := value.(string); ok {
		return "'" + strings.ReplaceAll(text, "'", "''") + "'"
	}
	if value == nil {
		return "NULL"
	}
	return fmt.Sprint(value)
}

func (g *keyGenerator) sql(value any) string { return g.param(value, literalOf(value)) }

func cellOf(row []any, column string) any { return row[slices.Index(keyedColumns, column)] }

// fresh returns any value of a column.
func (g *keyGenerator) fresh(t *keyedTable, column string) any {
	switch {
	case !slices.Contains(t.notNull, column) && g.oneIn(5):
		return nil
	case column == "s" || column == "r":
		return anyOf(g, g.text.values)
	case column == "x":
		return anyOf(g, t.other.values)
	case column == "k":
		return g.Int64N(6)
	case column == "b":
		return g.Int64N(3)
	}
	return 1 + g.Int64N(16)
}

// values returns some columns' values: mostly those of a row of the table, if it has any.
func (g *keyGenerator) values(t *keyedTable, columns []string) (values []any) {
	var row []any
	if len(t.rows) > 0 && !g.oneIn(6) {
		row = anyOf(g, t.rows)
	}
	for _, column := range columns {
		if row != nil && column != "g" {
			values = append(values, cellOf(row, column))
		} else {
			values = append(values, g.fresh(t, column))
		}
	}
	return values
}

// newRow returns one that mostly has its parents.
func (g *keyGenerator) newRow(t *keyedTable) (row []any) {
	for _, column := range keyedColumns {
		row = append(row, g.fresh(t, column))
	}
	for _, r := range t.references {
		isNull := len(r.parent.rows) == 0 || g.oneIn(8)
		for i, value := range g.values(r.parent, r.parentColumns) {
			if isNull {
				value = nil
			}
			if value != nil || !slices.Contains(t.notNull, r.columns[i]) {
				row[slices.Index(keyedColumns, r.columns[i])] = value
			}
		}
	}
	return row
}

// spelt returns a value, at times as an expression or in another type.
func (g *keyGenerator) spelt(value any) string {
	n, isNumber := value.(int64)
	switch {
	case isNumber && g.oneIn(20):
		return g.pick(fmt.Sprint(n-1, " + 1"), fmt.Sprint(n, ".0"), g.sql(strconv.FormatInt(n, 10)))
	case !isNumber && value != nil && g.oneIn(20):
		return "CONCAT(" + literalOf(value) + ", '')"
	}
	return g.sql(value)
}

// someColumns returns those of an INSERT, of which the others get their defaults.
func (g *keyGenerator) someColumns(t *keyedTable) []string {
	isComplete := g.oneIn(2)
	return slices.DeleteFunc(slices.Clone(keyedColumns), func(name string) bool { return !isComplete && !slices.Contains(t.notNull, name) && g.oneIn(3) })
}

func (g *keyGenerator) rowCount() int { return anyOf(g, []int{1, 1, 1, 2, 3, 6}) }

func (g *keyGenerator) insert(t *keyedTable, s *keyedStatement) string {
	columns, verb := g.someColumns(t), g.pick("INSERT", "INSERT", "INSERT IGNORE", "INSERT IGNORE", "REPLACE", "upsert", "upsert")
	var rows []string
	for range g.rowCount() {
		var cells []string
		for row := g.newRow(t); len(cells) < len(columns); {
			cells = append(cells, g.spelt(cellOf(row, columns[len(cells)])))
		}
		rows = append(rows, "("+listed(cells)+")")
	}
	input := " VALUES " + listed(rows)
	if g.oneIn(8) {
		input = g.selection(t, columns, s)
	}
	if verb != "upsert" {
		return verb + " INTO " + t.name + " (" + listed(columns) + ")" + input
	}
	var assignments []string
	for _, i := range g.Perm(len(columns))[:min(len(columns), anyOf(g, []int{1, 1, 2, len(columns)}))] {
		value := "VALUES(" + columns[i] + ")"
		if g.oneIn(4) {
			value = g.sql(cellOf(g.newRow(t), columns[i]))
		}
		assignments = append(assignments, t.name+"."+columns[i]+" = "+value)
	}
	if g.oneIn(4) {
		assignments = []string{t.name + ".v = " + t.name + ".v + 1"}
	}
	return g.pick("INSERT", "INSERT", "INSERT", "INSERT IGNORE") + " INTO " + t.name + " (" + listed(columns) + ")" + input +
		" ON DUPLICATE KEY UPDATE " + listed(assignments)
}

// selection returns the query of an INSERT. It reads no table that the statement's actions could change meanwhile, but may read its own.
func (g *keyGenerator) selection(t *keyedTable, columns []string, s *keyedStatement) string {
	source := anyOf(g, g.tables)
	if slices.Contains(g.downFrom(t), source) {
		source = t
	}
	s.reads = append(s.reads, source)
	row := g.newRow(t)
	var items []string
	for _, column := range columns {
		canCopy := column != "x" && (!slices.Contains(t.notNull, column) || slices.Contains(source.notNull, column))
		switch {
		case column == "id":
			items = append(items, "1 + (src.id + "+g.pick("2", "7", "15")+") % 16")
		case canCopy && !g.oneIn(3):
			items = append(items, "src."+column)
		default:
			items = append(items, literalOf(cellOf(row, column)))
		}
	}
	return " SELECT " + listed(items) + " FROM " + source.name + " src WHERE src.id > " + g.sql(g.Int64N(12)) +
		" ORDER BY src.id, src.k LIMIT " + g.pick("1", "3", "9")
}

func (g *keyGenerator) load(t *keyedTable, s *keyedStatement, isAlone bool) string {
	columns := g.someColumns(t)
	for range g.rowCount() {
		var cells []string
		for row := g.newRow(t); len(cells) < len(columns); {
			cells = append(cells, strings.Replace(fmt.Sprint(cellOf(row, columns[len(cells)])), "<nil>", `\N`, 1))
		}
		s.file += strings.Join(cells, "\t") + "\n"
	}
	mode := g.pick("", "IGNORE ")
	if isAlone && g.oneIn(2) { // as it can fail, which costs the session
		mode = "REPLACE "
	}
	return mode + "INTO TABLE " + t.name + " CHARACTER SET utf8mb4 (" + listed(columns) + ")"
}

// equals returns a condition on the columns of one of a table's keys.
func (g *keyGenerator) equals(t *keyedTable, columns []string) string {
	var terms []string
	for i, value := range g.values(t, columns) {
		terms = append(terms, t.name+"."+columns[i]+" = "+g.spelt(value))
	}
	return strings.Join(terms, " AND ")
}

func (g *keyGenerator) condition(t *keyedTable) string {
	key := anyOf(g, t.sought)
	column := t.name + "." + key[0]
	value := func() string { return g.sql(g.values(t, key[:1])[0]) }
	switch g.IntN(10) {
	case 0, 1:
		return column + " IN (" + value() + ", " + value() + ", " + value() + ")"
	case 2:
		return "(" + g.equals(t, key) + " OR " + g.equals(t, anyOf(g, t.sought)) + ")"
	case 3:
		// With a parameter that is NULL, MySQL finds only one row of a unique key.
		return g.pick(column+" IS NULL", column+" <=> "+literalOf(g.values(t, key[:1])[0]))
	case 4:
		return t.name + ".id" + g.pick(" < ", " > ") + g.sql(1+g.Int64N(16))
	}
	return g.equals(t, key)
}

// tail returns the rest of an UPDATE or DELETE: for one row, or for several in a given order.
func (g *keyGenerator) tail(t *keyedTable) string {
	if g.oneIn(2) {
		return " WHERE " + g.equals(t, anyOf(g, t.uniques))
	}
	condition := g.condition(t)
	if t.refersTo(t) { // an action may change a row's other columns before or after a server reads them
		condition = "id % 4 = " + g.pick("0", "1", "2", "3")
	}
	return " WHERE " + condition + " ORDER BY id" + g.pick("", " DESC") + ", k" + g.pick("", "", " LIMIT 2")
}

func (g *keyGenerator) ignore() string {
	if g.oneIn(12) {
		return "IGNORE "
	}
	return ""
}

func (g *keyGenerator) update(t *keyedTable) string {
	row := g.newRow(t)
	var assignments []string
	columns := anyOf(g, slices.Concat(t.sought, t.uniques, [][]string{{"k"}, {"v"}, {"a", "p"}, {"k", "s"}, keyedColumns[1:]}))
	for _, column := range columns {
		column = strings.Replace(column, "g", "w", 1)
		value := g.spelt(cellOf(row, column))
		if isNumber := !slices.Contains([]string{"s", "x", "r"}, column); isNumber && g.oneIn(4) {
			value = g.pick(column+" + 1", column, "1 + id % 5")
		}
		assignments = append(assignments, column+" = "+value)
	}
	return "UPDATE " + g.ignore() + t.name + " SET " + listed(assignments) + g.tail(t)
}

func (g *keyGenerator) delete(t *keyedTable, s *keyedStatement) string {
	isTangled := slices.ContainsFunc(g.downFrom(t), func(b *keyedTable) bool { return len(b.references) > 1 || b.refersTo(b) })
	if !isTangled && g.oneIn(3) {
		s.isUnordered = true
		return "DELETE FROM " + t.name + " WHERE " + g.condition(t)
	}
	return "DELETE " + g.ignore() + "FROM " + t.name + g.tail(t)
}

func (g *keyGenerator) read(t *keyedTable, s *keyedStatement) string {
	s.reads = append(s.reads, t)
	lock := g.pick("", "", "", " FOR UPDATE", " LOCK IN SHARE MODE")
	if len(t.references) == 0 || g.oneIn(2) {
		return "SELECT " + g.pick("*", "*", "COUNT(*), MAX(v)") + " FROM " + t.name + " WHERE " + g.condition(t) + lock
	}
	r := anyOf(g, t.references)
	var terms []string
	for i, column := range r.columns {
		terms = append(terms, t.name+"."+column+" = up."+r.parentColumns[i])
	}
	condition := g.condition(t)
	if g.oneIn(2) {
		condition = strings.ReplaceAll(g.condition(r.parent), r.parent.name+".", "up.")
	}
	return fmt.Sprintf("SELECT %s.id, %[1]s.k, up.id, up.k FROM %[1]s %s %s up ON %s WHERE %s",
		t.name, g.pick("JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN"), r.parent.name, strings.Join(terms, " AND "), condition)
}

// next returns a read or a write. isAlone says that the session has no state to lose.
func (g *keyGenerator) next(isAlone bool) (s keyedStatement) {
	t := anyOf(g, g.tables)
	s.writes = t
	s.sql, s.args = g.statement(func() string {
		switch n := g.IntN(20); {
		case n == 0:
			return g.load(t, &s, isAlone)
		case n < 8 || len(t.rows) < 3:
			return g.insert(t, &s)
		case n < 13:
			return g.update(t)
		case n < 15:
			return g.delete(t, &s)
		}
		s.writes = nil
		return g.read(t, &s)
	})
	return s
}
