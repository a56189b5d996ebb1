package test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"shardgate/internal/sandbox"
)

// A typedColumn is a type and awkward values of it.
type typedColumn struct {
	name, definition string
	values           []string
	summable         bool
	folds            bool // values that differ can be equal, so a group or an extreme could show either
}

func typedColumns(flavor sandbox.Flavor) []typedColumn {
	words := []string{"''", "' '", "'a'", "'A'", "'a '", `'a\t'`, "'ab'", "'á'", "'ß'", "'ss'", "'s'", "'Z'", "'~'", "'y'", "'b'"}
	wide := append(slices.Clone(words), "'中'", "'🙂'")
	newest := "utf8mb4_0900_as_cs"
	if flavor == sandbox.MariaDB {
		newest = "utf8mb4_uca1400_ai_ci"
	}
	columns := []typedColumn{
		{"i", "INT", []string{"-2147483648", "-1", "0", "1", "2", "3", "10", "2147483647"}, true, false},
		{"u", "BIGINT UNSIGNED", []string{"0", "9", "9223372036854775807", "9223372036854775808", "18446744073709551615"}, true, false},
		{"z", "SMALLINT(4) ZEROFILL", []string{"0", "7", "70", "12345"}, true, false},
		{"d", "DECIMAL(20,5)", []string{"-10.5", "-0.00001", "0", "0.00002", "1", "9.99999", "10", "123456789012345.67891"}, true, false},
		{"d2", "DECIMAL(8,2)", []string{"-3.33", "0.01", "1", "2.5", "100.07"}, true, false},
		{"f", "FLOAT", []string{"0.1", "0.25", "1", "16777216", "16777218"}, true, false},
		{"db", "DOUBLE", []string{"0", "0.1", "0.30000000000000004", "0.3", "1e-20", "1e20"}, true, false},
		{"fx", "DOUBLE(8,2)", []string{"0.25", "1.5", "2.75"}, true, false},
		{"y", "YEAR", []string{"0", "1901", "2000", "2155"}, false, false},
		{"dt", "DATE", []string{"'1000-01-01'", "'2024-02-29'", "'2024-10-01'", "'9999-12-31'", "'0000-00-00'"}, false, false},
		{"at", "DATETIME(6)", []string{"'2024-01-01'", "'2024-01-01 00:00:00.000001'", "'2024-01-01 09:00:00'", "'2024-01-01 10:00:00.5'"}, false, false},
		{"ts", "TIMESTAMP(3) NULL", []string{"'1971-01-01'", "'2024-10-27 02:30:00'", "'2024-10-27 02:30:00.001'", "'2037-01-01'"}, false, false},
		{"tm", "TIME(3)", []string{"'-838:59:59'", "'-10:00:00'", "'-00:00:00.500'", "'00:00:00'", "'09:00:00.001'", "'100:00:00'"}, false, false},
		{"e", "ENUM('z', 'b', 'M', '10')", []string{"'z'", "'b'", "'M'", "'10'"}, false, false},
		{"s", "SET('w', 'r', 'a')", []string{"''", "'w'", "'a'", "'w,a'", "'r'"}, false, false},
		{"bt", "BIT(10)", []string{"0", "1", "255", "256", "1023"}, false, false},
		{"vb", "VARBINARY(4)", []string{"''", "X'00'", "X'0000'", "'a'", "'a '", "X'ff'"}, false, false},
		{"bl", "BLOB", []string{"''", "X'00'", "'a'", "'A'", "X'ff00'"}, false, false},
		{"tx", "TEXT COLLATE utf8mb4_general_ci", []string{"'apple'", "'Banana'", "'cherry'", "'Éclair'", `'apple\t'`}, false, false},
		{"ch", "CHAR(3) COLLATE utf8mb4_unicode_ci", words, false, true},
		{"l1", "VARCHAR(3) COLLATE latin1_swedish_ci", words, false, true},
		{"gb", "VARCHAR(3) COLLATE gbk_chinese_ci", []string{"'a'", "'A '", "'Y'", "'~'", "'中'", "'啊'"}, false, true},
	}
	for i, collation := range []string{"utf8mb4_general_ci", "utf8mb4_unicode_520_ci", "utf8mb4_bin", newest} {
		columns = append(columns, typedColumn{fmt.Sprint("v", i), "VARCHAR(3) COLLATE " + collation, wide, false, true})
	}
	if flavor == sandbox.MySQL {
		columns = append(columns, typedColumn{"v9", "VARCHAR(3) COLLATE utf8mb4_0900_ai_ci", wide, false, true})
	}
	return columns
}

const typedRows = 400

// typedGenerator makes queries that order, page and group a table of every type.
type typedGenerator struct {
	generator
	columns []typedColumn
}

// typedTwin returns a twin with the tables t, its co-located child c, and r, which is t again in ranges.
func typedTwin(t *testing.T, s *site, stream uint64) (*twin, *typedGenerator) {
	c := s.cluster(t, `t: {key: k, algorithm: mod}
		c: {key: k, algorithm: mod}
		r: {key: id, algorithm: range, ranges: [{below: 30, shard: s2}, {below: 300, shard: s0}, {below: 1000, shard: s3}, {shard: s1}]}`)
	c.extra = "merge: {two_phase_offset: 1}"
	w := c.serve().twin()
	g := &typedGenerator{generator{Rand: rand.New(rand.NewPCG(*seed, stream))}, typedColumns(s.flavor)}
	definition := "(id INT NOT NULL, k INT NOT NULL, PRIMARY KEY (id, k), KEY (i, d)"
	for n, column := range g.columns {
		definition += ", " + column.name + " " + column.definition
		if n%2 == 1 && column.name != "bl" && column.name != "tx" {
			definition += ", KEY (" + column.name + ")"
		}
	}
	var rows, children []string
	for id := range typedRows {
		k := g.pick("0", "4", "8", "12", "16", "1", "5", "3") // most are on one shard, and one has none
		row := fmt.Sprint("(", id, ", ", k)
		for _, column := range g.columns {
			row += ", " + g.pick(append(slices.Clip(column.values), "NULL")...)
		}
		rows = append(rows, row+")")
		for n := range g.IntN(3) {
			children = append(children, fmt.Sprintf("(%d, %s, %d, %d)", id, k, n, g.IntN(5)))
		}
	}
	w.same("SET sql_mode = 'ONLY_FULL_GROUP_BY'", "CREATE TABLE t "+definition+")", "CREATE TABLE r "+definition+")", "CREATE TABLE c (id INT, k INT, n INT, q INT, PRIMARY KEY (id, k, n))",
		"INSERT INTO t VALUES "+strings.Join(rows, ", "), "INSERT INTO r VALUES "+strings.Join(rows, ", "), "INSERT INTO c VALUES "+strings.Join(children, ", "))
	return w, g
}

func (g *typedGenerator) column(wanted func(typedColumn) bool) string {
	for {
		if c := g.columns[g.IntN(len(g.columns))]; wanted(c) {
			return "t." + c.name
		}
	}
}

// isPlain leaves out BIT too, which servers return as digits or as bytes from MIN, MAX and DISTINCT, depending on their plan.
func isPlain(c typedColumn) bool { return !c.folds && c.name != "bt" }

func anyColumn(typedColumn) bool { return true }

func (g *typedGenerator) expression() string {
	return g.pick("t.i % 3", "-t.d", "t.d2 / 7", "t.db * 2", "CONCAT(t.v0, 'x')", "LEFT(t.tx, 1)", "t.v2 COLLATE utf8mb4_general_ci", "DATE(t.at)",
		"t.dt IS NULL", "COALESCE(t.l1, t.l1)", "t.at + INTERVAL t.z SECOND", "CONCAT(t.e)", "HEX(t.vb)", "IF(t.i > 0, t.tm, NULL)", "t.u DIV 2")
}

func (g *typedGenerator) key() string {
	if g.IntN(6) == 0 {
		return g.expression()
	}
	return g.column(anyColumn)
}

// from returns a FROM and a WHERE clause, and the columns that tell its rows apart.
func (g *typedGenerator) from() (sql string, unique []string) {
	sql, unique = g.pick("t", "t", "r t"), []string{"t.id"}
	if sql == "t" && g.IntN(3) == 0 {
		sql, unique = "t "+g.pick("JOIN", "LEFT JOIN")+" c ON c.k = t.k AND c.id = t.id", append(unique, "c.n")
	}
	return " FROM " + sql + g.maybe(func() string {
		n := int64(g.IntN(typedRows))
		return " WHERE " + g.pick("t.i <> 1 OR ", "t.k IN (1, 3, 4) AND ", "t.i = 2 AND ", "t.id < 0 AND ", "", "", "", "") + "t.id <> " + g.param(n, fmt.Sprint(n))
	}), unique
}

func (g *typedGenerator) limit(most int) string {
	offset, count := int64(g.IntN(most)), int64(g.IntN(12))
	if g.IntN(6) == 0 {
		return g.pick("", " LIMIT 3")
	}
	return " LIMIT " + g.param(offset, fmt.Sprint(offset)) + ", " + g.param(count, fmt.Sprint(count))
}

func (g *typedGenerator) direction() string { return g.pick("", "", " DESC") }

func (g *typedGenerator) ordered() string {
	from, unique := g.from()
	selected, order := slices.Clone(unique), []string(nil)
	for range g.IntN(3) {
		key := g.key()
		if g.IntN(3) == 0 {
			selected = append(selected, fmt.Sprintf("%s AS a%d", key, len(selected)))
			key = g.pick(fmt.Sprint(len(selected)), fmt.Sprint("a", len(selected)-1))
		}
		order = append(order, key+g.direction())
	}
	for _, key := range unique {
		order = append(order, key+g.direction())
	}
	return "SELECT " + strings.Join(selected, ", ") + from + " ORDER BY " + strings.Join(order, ", ") + g.limit(typedRows+50)
}

// aggregate returns a call, and whether its result is exact enough to order by.
func (g *typedGenerator) aggregate() (sql string, exact bool) {
	switch g.IntN(6) {
	case 0:
		return g.pick("COUNT(*)", "COUNT("+g.key()+")", "BIT_XOR(t.id)", "BIT_AND(t.z)", "COUNT(DISTINCT t.k)"), true
	case 1:
		keys := g.key() + g.maybe(func() string { return ", " + g.key() })
		if keys != "t.bt" { // MySQL 8.4 miscounts pairs that have a BIT
			keys = strings.ReplaceAll(keys, "t.bt", "t.bt + 0")
		}
		return "COUNT(DISTINCT " + keys + ")", true
	case 2, 3: // MySQL takes the extremes of an ENUM by number if it can use the index on it, and by text otherwise
		return g.pick("MIN(", "MAX(") + g.pick(g.column(func(c typedColumn) bool { return isPlain(c) && c.name != "e" }), "-t.d", "DATE(t.at)", "LEFT(t.tx, 9)") + ")", true
	}
	column := g.column(func(c typedColumn) bool { return c.summable })
	function := g.pick("SUM(", "AVG(")
	if column == "t.fx" { // only some of a server's plans round what is computed from a DOUBLE(m, d)
		return "SUM(t.fx)", false
	}
	return function + g.pick("", "", "DISTINCT ") + column + g.pick("", "", " * 1.5") + ")", !strings.Contains(column, "f") && column != "t.db"
}

func (g *typedGenerator) grouped() string {
	from, _ := g.from()
	selected, order := []string{"MIN(t.id) AS first"}, []string(nil)
	var keys []string
	for range g.IntN(3) {
		// In descending order, MariaDB 10.11 can put the NULLs of a DECIMAL expression into the group before them.
		key := strings.NewReplacer("-t.d", "t.d", "t.d2 / 7", "t.d2").Replace(g.pick(g.key(), g.key(), g.key(), "t.k"))
		if slices.Contains(keys, key) {
			continue
		}
		keys = append(keys, key)
		if !slices.ContainsFunc(g.columns, func(c typedColumn) bool { return c.folds && strings.Contains(key, "t."+c.name) }) {
			selected = append(selected, key)
		}
	}
	for range 1 + g.IntN(3) {
		call, exact := g.aggregate()
		if g.IntN(4) > 0 {
			selected = append(selected, call)
		}
		if exact && g.IntN(3) == 0 {
			order = append(order, call+g.direction())
		}
	}
	if keys == nil {
		return "SELECT " + strings.Join(selected, ", ") + from
	}
	order = append(order, "first")
	if g.IntN(2) == 0 {
		order = nil
		for _, i := range g.Perm(len(keys)) {
			order = append(order, keys[i]+g.direction())
		}
	}
	return "SELECT " + strings.Join(selected, ", ") + from + " GROUP BY " + strings.Join(keys, ", ") + " ORDER BY " + strings.Join(order, ", ") + g.limit(6)
}

func (g *typedGenerator) distinct() string {
	from, _ := g.from()
	return "SELECT DISTINCT " + g.column(isPlain) + ", " + g.pick(g.column(isPlain), "t.i % 3", "t.k") + from + " ORDER BY 2" + g.direction() + ", 1" + g.direction() + g.limit(20)
}

func TestGeneratedOrdersAndPages(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		w, g := typedTwin(t, s, 1)
		for range 1000 * *rounds {
			sql, args := g.statement(g.ordered)
			w.check(sql, true, args)
		}
		w.answered(0.99)
	})
}

func TestGeneratedGroups(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		w, g := typedTwin(t, s, 2)
		for i := range 1000 * *rounds {
			build := g.grouped
			if i%5 == 0 {
				build = g.distinct
			}
			sql, args := g.statement(build)
			w.check(sql, true, args)
		}
		w.answered(0.95)
	})
}
