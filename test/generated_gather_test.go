package test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// A worldGenerator makes a schema with its placement and rows, and then statements that combine its tables in every way.
// All tables, derived ones too, have the columns id, k, a, d and s. No statement has an answer that depends on a plan.
type worldGenerator struct {
	generator
	keyType   string
	splits    []string // settings to choose from, of which an empty one splits nothing
	relations []string // tables, views and the CTEs in scope
	aliases   int
}

const worldTables = 5

// oddColumns are the types of x, which is only ever passed along, with some values of each.
var oddColumns = [][]string{
	{"FLOAT", "0.1", "16777217", "-3.4e38"}, {"DOUBLE", "0.1e0", "1e-300", "123456789.123456789"}, {"BIT(64)", "0", "18446744073709551615", "39"},
	{"ENUM('z', '1', 'it''s')", "'z'", "'1'", "'it''s'"}, {"SET('b', 'a')", "''", "'a,b'", "'a'"}, {"YEAR", "0", "2000", "1901"},
	{"TIMESTAMP(3) NULL", "'2024-10-27 02:30:00.5'", "'1970-01-02'", "'2038-01-01'"}, {"TIME(2)", "'-838:59:59'", "'0:0:0.25'", "'25:00'"},
	{"BLOB", "X'00FF27'", "''", "X'5C'"}, {"JSON", `'{"a": [1, 2.5, "é"]}'`, "'null'", `'"!"'`}, {"CHAR(3) CHARSET latin1", "'é'", "''", "'a'"},
	{"TEXT CHARSET utf16", "'😀'", "'a '", "'?'"}, {"BIGINT UNSIGNED", "18446744073709551615", "0", "7"}, {"DECIMAL(65, 30)", "-1e-30", "1e34", "0"},
}

func (g *worldGenerator) placement() string {
	rules := []string{"{key: k, algorithm: hash}", "{key: k, algorithm: hash}", "{key: id, algorithm: mod}", "{global: true}", "{shard: s" + g.pick("0", "1", "3") + "}"}
	switch g.keyType {
	case "INT":
		rules = append(rules, "{key: k, algorithm: mod}", "{key: k, algorithm: mod}", "{key: k, algorithm: mod}",
			"{key: k, algorithm: range, ranges: [{below: 2, shard: s2}, {below: 5, shard: s0}, {shard: s1}]}")
	case "DATE":
		rules[0] = `{key: k, algorithm: range, ranges: [{below: "2024-01-03", shard: s3}, {below: "2024-01-06", shard: s0}, {shard: s1}]}`
		rules[1] = rules[0]
	}
	return strings.Replace(g.pick(rules...), "{key: ", "{"+g.pick(g.splits...)+"key: ", 1)
}

func (g *worldGenerator) value(column string) string {
	n := g.IntN(8)
	switch {
	case column == "s":
		text := g.pick("", "a", "b", "ab", "ü")
		return g.param(text, "'"+text+"'")
	case column == "d":
		return fmt.Sprintf("%d.%s", n-2, g.pick("00", "25", "99"))
	case column == "k" && g.keyType == "DATE":
		return fmt.Sprintf("'2024-01-0%d'", n+1)
	case column == "k" && g.keyType != "INT":
		text := []string{"a", "b", "c", "d", "ñ", "ee", "f g", ""}[n]
		return g.param(text, "'"+text+"'")
	}
	return g.param(int64(n), fmt.Sprint(n))
}

func (g *worldGenerator) tables() (statements []string) {
	for _, name := range g.relations {
		odd := oddColumns[g.IntN(len(oddColumns))]
		keys := g.pick("", ", PRIMARY KEY (id, k)", ", PRIMARY KEY (k, id)")
		statements = append(statements, fmt.Sprintf("CREATE TABLE %s (id INT NOT NULL, k %s, a INT, d DECIMAL(8, 2), s VARCHAR(8), x %s%s%s)",
			name, g.keyType, odd[0], keys, g.pick("", ", INDEX (a)", ", INDEX (k)", ", INDEX (s, a)")))
		var rows []string
		for id := range []int{0, 3, 9, 12, 12, 16, 16, 16}[g.IntN(8)] {
			cells := []string{fmt.Sprint(id), g.value("k"), g.value("a"), g.value("d"), g.value("s"), g.pick(odd[1:]...)}
			if i := 1 + g.IntN(12); i < len(cells) && (i > 1 || keys == "") {
				cells[i] = "NULL"
			}
			rows = append(rows, "("+strings.Join(cells, ", ")+")")
		}
		if rows != nil {
			statements = append(statements, "INSERT INTO "+name+" VALUES "+strings.Join(rows, ", "))
		}
	}
	return statements
}

// pair returns two columns that can be compared.
func (g *worldGenerator) pair() (string, string) {
	if column := g.pick("k", "k", "k", "s", "d", "", "", ""); column != "" {
		return column, column
	}
	if g.keyType == "INT" {
		return g.pick("id", "a", "k"), g.pick("id", "a", "k")
	}
	return g.pick("id", "a"), g.pick("id", "a")
}

func (g *worldGenerator) of(aliases []string, column string) string {
	return g.pick(aliases...) + "." + column
}

func (g *worldGenerator) number(aliases []string) string {
	switch column := g.of(aliases, g.pick("id", "a", "a", "d")); g.IntN(8) {
	case 0:
		return "COALESCE(" + column + ", 3)"
	case 1:
		return "(" + column + g.pick(" + ", " * ") + g.of(aliases, "a") + ")"
	case 2:
		return "IF(" + g.condition(aliases, 0) + ", " + column + ", NULL)"
	default:
		return column
	}
}

func (g *worldGenerator) condition(aliases []string, depth int) string {
	name, other := g.pair()
	switch column := g.of(aliases, name); g.IntN(8 + 8*min(depth, 1)) {
	case 0, 1:
		return column + g.pick(" = ", " = ", " <=> ", " <> ") + g.value(name)
	case 2:
		return column + g.pick(" IN (", " NOT IN (") + g.value(name) + ", " + g.value(name) + g.pick("", "", ", NULL") + ")"
	case 3, 4:
		return column + g.pick(" < ", " >= ", " > ") + g.value(name)
	case 5:
		return column + g.pick(" IS NULL", " IS NOT NULL")
	case 6:
		return column + g.pick(" = ", " <=> ", " <= ") + g.of(aliases, other)
	case 7:
		return "COALESCE(" + g.of(aliases, "a") + ", 2) < " + g.value("a")
	case 8, 9:
		return "(" + g.condition(aliases, depth-1) + g.pick(" AND ", " OR ") + g.condition(aliases, depth) + ")"
	case 10:
		return "NOT (" + g.condition(aliases, depth) + ")"
	case 11, 12:
		from, inner := g.from(1+g.IntN(5)/4, depth-1)
		return column + g.pick(" IN ", " IN ", " NOT IN ", " = ANY ") + "(SELECT " + g.of(inner, other) + " FROM " + from + g.where(inner, depth-1) + ")"
	case 13, 14:
		from, inner := g.from(1+g.IntN(5)/4, depth-1)
		return g.pick("", "NOT ") + "EXISTS (SELECT " + g.pick("1", "*") + " FROM " + from + " WHERE " + g.correlation(inner, aliases) + ")"
	default:
		return g.number(aliases) + g.pick(" < ", " = ", " >= ") + g.scalar(aliases, depth-1)
	}
}

func (g *worldGenerator) correlation(inner, outer []string) string {
	if g.IntN(4) == 0 {
		return g.condition(inner, 0)
	}
	one, other := g.pair()
	return g.of(inner, one) + " = " + g.of(outer, other) + g.maybe(func() string { return g.pick(" AND ", " AND ", " OR ") + g.condition(slices.Concat(inner, outer), 0) })
}

func (g *worldGenerator) scalar(outer []string, depth int) string {
	from, inner := g.from(1, depth)
	if g.IntN(3) == 0 {
		return fmt.Sprintf("(SELECT %s.a FROM %s WHERE %s ORDER BY %[1]s.id DESC, %[1]s.a LIMIT 1)", inner[0], from, g.correlation(inner, outer))
	}
	return "(SELECT " + g.pick("COUNT", "MAX", "SUM") + "(" + g.of(inner, "a") + ") FROM " + from + " WHERE " + g.correlation(inner, outer) + ")"
}

func (g *worldGenerator) where(aliases []string, depth int) string {
	return g.maybe(func() string {
		return " WHERE " + g.condition(aliases, depth) + g.maybe(func() string { return " AND " + g.condition(aliases, 0) })
	})
}

func (g *worldGenerator) from(tables, depth int) (sql string, aliases []string) {
	if tables == 1 {
		g.aliases++
		alias := fmt.Sprint("r", g.aliases)
		if depth > 0 && g.IntN(4) == 0 {
			return "(" + g.relation(depth-1) + ") " + alias, []string{alias}
		}
		return g.pick(g.relations...) + g.pick(" ", " AS ") + alias, []string{alias}
	}
	n := 1 + g.IntN(tables-1)
	left, leftAliases := g.from(n, depth)
	right, rightAliases := g.from(tables-n, depth)
	aliases = slices.Concat(leftAliases, rightAliases)
	if len(rightAliases) > 1 {
		right = "(" + right + ")"
	}
	one, other := g.pair()
	on := " ON " + g.of(leftAliases, one) + " = " + g.of(rightAliases, other) + g.maybe(func() string { return g.pick(" AND ", " AND ", " OR ") + g.condition(aliases, 0) })
	if tables == 2 && g.IntN(6) == 0 {
		return "(" + left + g.pick(" JOIN ", " LEFT JOIN ", " RIGHT JOIN ") + right + " USING (" + one + "))", aliases
	}
	return left + g.pick(" JOIN ", " JOIN ", " LEFT JOIN ", " RIGHT JOIN ") + right + on, aliases
}

func (g *worldGenerator) aggregate(aliases []string) string {
	switch g.IntN(8) {
	case 0:
		return "COUNT(*)"
	case 1:
		return g.pick("COUNT", "SUM") + "(DISTINCT " + g.of(aliases, g.pick("a", "id")) + ")"
	default:
		return g.pick("COUNT", "SUM", "SUM", "MIN", "MAX") + "(" + g.number(aliases) + ")"
	}
}

// relation returns a query with the usual columns.
func (g *worldGenerator) relation(depth int) string {
	from, aliases := g.from(1+g.IntN(4)/3, depth)
	rest := " FROM " + from + g.where(aliases, depth)
	column := func(name string) string { return g.of(aliases, name) }
	others := column("k") + ", " + column("a") + ", " + column("d") + ", " + column("s")
	switch plain := column("id") + ", " + others + rest; g.IntN(9) {
	case 0:
		return "SELECT DISTINCT " + plain
	case 1:
		return "SELECT " + plain + " ORDER BY 3" + g.pick("", " DESC") + ", 1, 2, 4, 5 LIMIT " + g.pick("", "2, ") + g.pick("1", "3", "6")
	case 2, 3:
		k, a := column("k"), column("a")
		return fmt.Sprintf("SELECT COUNT(*) AS id, %s, %s, SUM(%s) AS d, MAX(%s) AS s%s GROUP BY %[1]s, %[2]s", k, a, column("d"), column("s"), rest)
	case 4:
		return "SELECT RANK() OVER (PARTITION BY " + column(g.pick("k", "a")) + " ORDER BY " + column("id") + ") AS id, " + others + rest
	case 5:
		return "SELECT " + plain + g.pick(" UNION ", " UNION ALL ", " INTERSECT ", " EXCEPT ") + "(" + g.relation(0) + ")"
	default:
		return "SELECT " + plain
	}
}

func (g *worldGenerator) query() (sql string, ordered bool) {
	defer func(n int) { g.relations = g.relations[:n] }(len(g.relations))
	if g.IntN(8) == 0 {
		// MySQL 8.4 gets INTERSECT and EXCEPT wrong in a CTE that is used twice.
		sql, g.relations = "WITH c AS ("+strings.NewReplacer("INTERSECT", "UNION", "EXCEPT", "UNION").Replace(g.relation(0))+") ", append(g.relations, "c", "c", "c")
	}
	from, aliases := g.from(1+g.IntN(5)/2, 1)
	rest := " FROM " + from + g.where(aliases, 1)
	switch g.IntN(10) {
	case 0:
		table := g.relations[g.IntN(worldTables)]
		return sql + fmt.Sprintf("SELECT %s.*, %s%s", table, g.of(aliases, "id"),
			strings.Replace(rest, from, from+" LEFT JOIN "+table+" ON "+table+".id = "+g.of(aliases, "a"), 1)), false
	case 1:
		return sql + "SELECT " + g.aggregate(aliases) + " + 1, AVG(" + g.number(aliases) + ") * 2, GROUP_CONCAT(" + aliases[0] + ".a ORDER BY " + aliases[0] + ".a)" + rest, false
	case 2, 3, 4:
		key := g.pick(g.of(aliases, "k"), g.of(aliases, "s"), g.of(aliases, "a"), g.of(aliases, "id")+" % 3")
		return sql + "SELECT " + key + " AS label, " + g.aggregate(aliases) + ", " + g.pick("AVG("+g.number(aliases)+")", "COUNT(*) * 2") + rest + " GROUP BY " + g.pick("1", "label") +
			g.pick("", "", " WITH ROLLUP") + g.maybe(func() string { return " HAVING " + g.aggregate(aliases) + " > 2" }), false
	case 5:
		id := g.of(aliases, "id")
		return sql + "SELECT " + id + ", SUM(" + g.number(aliases) + ") OVER (PARTITION BY " + g.of(aliases, "k") + " ORDER BY " + id + ")" + rest, false
	case 6:
		one, other := g.of(aliases, "a"), g.of(aliases, "id")
		return sql + "SELECT " + one + ", " + other + " AS b" + rest + " ORDER BY " + g.pick(one, "1") + " DESC, b LIMIT " + g.param(int64(3), "3") + g.pick("", " OFFSET 2"), true
	case 7:
		return sql + "SELECT " + g.of(aliases, "id") + ", " + g.scalar(aliases, 0) + " AS v" + rest, false
	default:
		return sql + "SELECT " + g.pick("", "", "DISTINCT ") + strings.Join(aliases, ".id, ") + ".id, " + g.of(aliases, "k") + rest, false
	}
}

// write returns a statement that changes a table, and reads only others.
func (g *worldGenerator) write(table string) string {
	defer func(all []string) { g.relations = all }(g.relations)
	g.relations = slices.DeleteFunc(slices.Clone(g.relations[:worldTables]), func(name string) bool { return name == table })
	self := []string{table}
	from, aliases := g.from(1, 1)
	one, other := g.pair()
	joined := table + g.pick(" JOIN ", " LEFT JOIN ") + from + " ON " + g.of(self, one) + " = " + g.of(aliases, other)
	tail := g.where(self, 1) + g.maybe(func() string { return " ORDER BY a DESC, id LIMIT " + g.pick("1", "4") })
	switch g.IntN(6) {
	case 0:
		return fmt.Sprintf("INSERT INTO %s (id, k, a, d, s) SELECT 100 + ROW_NUMBER() OVER (ORDER BY id, k, a, d, s), k, a, d, s FROM (%s) q WHERE k IS NOT NULL", table, g.relation(1))
	case 1:
		return "DELETE FROM " + table + tail
	case 2:
		return "DELETE " + table + " FROM " + joined + g.where(append(aliases, table), 0)
	case 3:
		return fmt.Sprintf("UPDATE %s SET %s.k = %s, %[2]s.s = 'moved'%[4]s", joined, table, g.value("k"), g.where(aliases, 0))
	case 4:
		return "UPDATE " + table + " SET a = id, id = id + 101" + tail
	default:
		return "UPDATE " + table + " SET d = " + g.scalar(self, 0) + tail
	}
}

// plainPlans is the SET that turns off the plans in which a server is known to go wrong.
func (s *site) plainPlans() string {
	if s.flavor == "mariadb" { // its cache of subqueries confuses values that only the outer column's collation takes for equal
		return "SET optimizer_switch = 'derived_merge=off,semijoin=off,subquery_cache=off', join_cache_level = 0"
	}
	// A range that it checks for each row may miss the NULLs of <=>.
	return "SET optimizer_switch = 'derived_merge=off,semijoin=off', range_optimizer_max_mem_size = 1"
}

func TestGeneratedWorlds(t *testing.T) {
	const worlds, queries, writes = 2, 225, 25
	onBoth(t, func(t *testing.T, s *site) {
		total := &twin{T: t, verdicts: map[string]int{}}
		for world := range uint64(worlds * *rounds) {
			t.Run(fmt.Sprint(world), func(t *testing.T) {
				g := &worldGenerator{generator: generator{Rand: rand.New(rand.NewPCG(*seed, world))}}
				g.keyType = g.pick("INT", "INT", "INT", "DATE", "VARCHAR(8)", "CHAR(4) CHARSET latin1")
				g.splits = []string{""}
				if world%2 == 1 {
					g.splits = []string{"", "split: 2, ", "split: 2, ", g.pick("split: 3, ", "split: {tables: 2, key: id, algorithm: mod}, ", "split: {tables: 3, key: k}, ")}
					g.splits = append(g.splits, g.splits[3])
				}
				var rules string
				for i := range worldTables {
					g.relations, rules = append(g.relations, fmt.Sprint("t", i)), rules+fmt.Sprintf("t%d: %s\n", i, g.placement())
				}
				w := s.cluster(t, rules).serve().twin()
				tables := g.tables()
				w.verdicts, w.explains = total.verdicts, true
				w.same(tables...)
				w.plainPlans = s.plainPlans()
				for range queries {
					var ordered bool
					sql, args := g.statement(func() (sql string) {
						sql, ordered = g.query()
						return sql
					})
					w.check(sql, ordered, args)
				}
				w.plainPlans = ""
				for range writes {
					table := g.pick(g.relations...)
					sql, args := g.statement(func() string { return g.write(table) })
					w.same("BEGIN")
					if w.check(sql, false, args) {
						w.same("SELECT * FROM " + table)
					}
					w.same("ROLLBACK")
				}
				if t.Failed() {
					t.Log(rules, strings.Join(tables, ";\n"))
				}
			})
		}
		total.answered(0.99)
	})
}
