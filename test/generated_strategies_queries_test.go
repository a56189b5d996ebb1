package test

import (
	"fmt"
	"strings"
)

// Each function here returns a query whose answer no plan can change, and whether that includes the order of its rows.

// page orders a join by one table's columns, and takes a few rows.
func (g *strategyGenerator) page() (string, bool) {
	c := g.chain(strategyTables[:2+g.IntN(2)*g.IntN(6)], g.IntN(7)/2)
	var needed []string
	if len(c.all) == 1 {
		needed = []string{g.subquery(c.first)}
	}
	rest, id, key := " FROM "+c.sql+g.conditions(c, needed...), c.first+".id", g.exactKey(c.first)
	anyKey := strings.ReplaceAll(g.pick(key, key, key, "$.s", "$.s", "$.x", "$.ur", "UPPER($.s)", "BINARY $.s", "$.a IS NULL"), "$", c.first)
	order := " ORDER BY " + anyKey + g.direction() + g.pick("", "", ", "+g.exactKey(c.first)+g.direction()) + ", " + id + g.direction()
	columns := "SELECT " + idsOf(c.single) + ", " + g.pick(c.single...) + g.pick(".s", ".t", ".d")
	switch g.IntN(16) {
	case 0, 1: // rows that tie look the same
		return "SELECT " + g.pick("", "", "DISTINCT ") + key + " AS v" + rest + " ORDER BY " + g.pick("1", "v", key) + g.direction() + g.limit(), true
	case 2:
		return "SELECT " + idsOf(c.all) + rest + order + ", " + idsOf(c.all) + g.limit(), true
	case 3:
		return "SELECT DISTINCT " + key + " AS v, " + idsOf(c.single) + rest + " ORDER BY v" + g.direction() + ", " + id + g.limit(), true
	case 4, 5:
		keys := g.pick("v", "v, "+id)
		return "SELECT " + key + " AS v, " + g.aggregate(c.all) + rest + " GROUP BY " + keys + g.pick("", " HAVING COUNT(*) > 1") +
			" ORDER BY " + keys + g.direction() + g.limit(), true
	case 6: // these need rows beyond the page
		return columns + ", " + g.pick("COUNT(*) OVER ()", "SUM("+id+") OVER (PARTITION BY "+c.first+".a)", g.correlatedAggregate(c.first)) +
			" AS v" + rest + order + g.limit(), true
	case 7:
		return "SELECT " + id + ", " + g.pick(c.single...) + ".d AS v" + rest + " HAVING v > 3 ORDER BY " + id + g.direction() + g.limit(), true
	case 8:
		inner := "(SELECT " + id + ", " + c.first + ".r" + rest + order + g.limit() + ") p"
		return "SELECT p.id, o.id FROM " + g.pick(inner+" LEFT JOIN by_id o", inner+" JOIN by_id o", "by_id o LEFT JOIN "+inner) +
			" ON o.id = p.r" + g.pick("", " WHERE p.r > 20", " WHERE o.a < 4"), false
	case 9: // without an order, only the number of rows is sure
		return g.pick("SELECT 1"+rest+g.limit(), "SELECT COUNT(*) FROM (SELECT "+g.pick("", "DISTINCT ")+key+" AS v"+rest+g.limit()+") p"), false
	default:
		return columns + rest + order + g.limit() + g.pick("", "", "", "", "", "", " FOR UPDATE"), true
	}
}

// lookup follows a few rows through other tables.
func (g *strategyGenerator) lookup() (string, bool) {
	c := g.chain(strategyTables, 1+g.IntN(4))
	return "SELECT " + idsOf(c.all) + ", " + g.pick(c.all...) + ".s FROM " + c.sql + g.conditions(c, g.few(g.pick(c.first, g.pick(c.all...)))), false
}

// arms has an OR whose arms have conditions on each of two tables, and often the same join.
func (g *strategyGenerator) arms() (string, bool) {
	left, one := g.source(strategyTables)
	right, other := g.source(strategyTables[2:])
	on, _ := g.link(other, one)
	from, shared := left+g.pick(" JOIN ", " LEFT JOIN ", " RIGHT JOIN ")+right+" ON "+on, g.pick("TRUE", g.filter(one))
	if g.IntN(2) == 0 {
		from, shared = left+", "+right, on
	}
	var arms []string
	for range 2 + g.IntN(2) {
		terms := []string{shared, g.pick(g.filter(one), g.filter(one), g.few(one)), g.filter(other)}
		g.Shuffle(len(terms), func(i, j int) { terms[i], terms[j] = terms[j], terms[i] })
		arms = append(arms, "("+strings.Join(terms[g.IntN(8)/7:], " AND ")+")") // an arm may lack what the others share
	}
	clause := " WHERE "
	if shared != on {
		clause = g.pick(" WHERE ", " WHERE ", " AND ")
	}
	return fmt.Sprintf("SELECT COUNT(*), SUM(%s.id), SUM(%s.id) FROM %s%s(%s)", one, other, from, clause, strings.Join(arms, " OR ")), false
}

// tenant names a shard key only through a global table.
func (g *strategyGenerator) tenant() (string, bool) {
	tables := []string{g.pick("long_k", "by_k") + " m", "everywhere e"}
	first := g.IntN(2)
	column := g.pick("e.id", "e.id", "e.k")
	value := column + g.pick(" = "+g.integer(keyValues), " = "+g.integer(keyValues), " IN (3, "+g.integer(keyValues)+")", " IS NULL", " <=> 4")
	return "SELECT m.id, e.id FROM " + tables[first] + g.pick(" JOIN ", " JOIN ", " LEFT JOIN ", " RIGHT JOIN ") + tables[1-first] +
		" ON m.k" + g.pick(" = ", " = ", " = ", " <=> ") + column + g.pick(" WHERE ", " WHERE ", " AND ") + value, false
}

// nullKey asks for the rows without a shard key, which an outer join may also make.
func (g *strategyGenerator) nullKey() (string, bool) {
	from := g.pick("long_k m", "by_k m", "long_k m LEFT JOIN by_k o ON o.k = m.k", "by_k o LEFT JOIN long_k m ON m.k = o.k AND m.a = 1",
		"everywhere o LEFT JOIN by_k m ON m.k = o.id", "long_k m JOIN by_k o ON o.k <=> m.k", "by_id o LEFT JOIN by_k m ON m.id = o.r")
	return "SELECT m.id FROM " + g.pick(from, from, "long_k m") + " WHERE " +
		g.pick("m.k IS NULL", "m.k IS NULL", "(m.k IS NULL OR m.k = "+g.integer(keyValues)+")", "NOT m.k IS NULL"), false
}

// grouped joins, or compares with, a subquery that is grouped by what is mostly a shard key.
func (g *strategyGenerator) grouped() (string, bool) {
	c := g.chain(strategyTables, g.IntN(3))
	table, key, column := g.pick(strategyTables[:3]...), g.pick("k", "k", "r"), c.first+g.pick(".k", ".id")
	if g.IntN(2) == 0 { // all on the shards
		c = chain{sql: g.pick("long_k", "by_k") + " m", first: "m", all: []string{"m"}}
		table, key, column = g.pick("long_k", "by_k"), "k", "m.k"
	}
	rest := " FROM " + table + g.pick("", " WHERE "+g.filter(table)) + " GROUP BY " + key + g.pick("", "", "", ", a")
	having := " HAVING " + g.aggregate([]string{table}) + g.pick(" > ", " < ") + g.pick("2", "4", "15", "50")
	totals := "SELECT COUNT(*), SUM(" + g.pick(c.all...) + ".id)"
	if g.IntN(3) > 0 {
		return totals + " FROM " + c.sql + g.conditions(c, column+g.pick(" IN", " IN", " NOT IN")+" (SELECT "+key+rest+having+")"), false
	}
	return fmt.Sprintf("%s, SUM(sums.v) FROM %s%s (SELECT %s, SUM(d) AS v%s) sums ON sums.%[4]s = %[6]s%[7]s",
		totals, c.sql, g.pick(" JOIN", " LEFT JOIN", " RIGHT JOIN"), key, rest+g.pick("", having), column, g.conditions(c)), false
}

func (g *strategyGenerator) either(one, other []string) []string {
	return [][]string{one, other}[g.IntN(2)]
}

// report has aggregates above a join, mostly of one table's columns.
func (g *strategyGenerator) report() (string, bool) {
	c := g.chain(strategyTables, 1+g.IntN(5)/2)
	measured := g.either(c.all, []string{g.pick(c.all...)})
	rest := g.aggregate(measured) + " AS v" + g.pick("", ", "+g.aggregate(measured)) + " FROM " + c.sql + g.pick("", g.conditions(c))
	key := g.exactKey(g.pick(c.all...))
	switch g.IntN(8) {
	case 0:
		return "SELECT " + rest, false
	case 1:
		return "SELECT " + rest + " GROUP BY " + g.pick(c.all...) + g.pick(".s", ".ur"), false
	case 2:
		return "SELECT " + key + " AS label, " + rest + " GROUP BY 1 ORDER BY v DESC, label" + g.limit(), true
	case 3:
		return "SELECT v, COUNT(*) FROM (SELECT " + g.pick("COUNT(*)", "COUNT("+measured[0]+".id)") + " AS v FROM " + c.sql +
			" GROUP BY " + c.first + ".id) counts GROUP BY v", false
	case 4:
		return "SELECT " + rest + " GROUP BY " + key + ", " + g.pick(c.all...) + ".a", false
	default:
		return "SELECT " + key + " AS label, " + rest + " GROUP BY 1" + g.pick("", "", "", " WITH ROLLUP", " HAVING "+g.aggregate(measured)+" > 2"), false
	}
}

// correlated has subqueries that depend on each row.
func (g *strategyGenerator) correlated() (string, bool) {
	c := g.chain(strategyTables, g.IntN(3)/2)
	if g.IntN(2) == 0 {
		return "SELECT " + idsOf(c.all) + " FROM " + c.sql + g.conditions(c, g.subquery(g.pick(c.all...))), false
	}
	return "SELECT " + c.first + ".id, " + g.correlatedAggregate(c.first) + " AS v, " + g.pick(g.correlatedAggregate(c.first), g.subquery(c.first)) +
		" AS w FROM " + c.sql + " WHERE " + g.pick(g.few(c.first), g.filter(c.first)), false
}

// distinct is of expressions, or has an order that its columns only imply.
func (g *strategyGenerator) distinct() (string, bool) {
	table := g.pick(strategyTables[:5]...)
	rest := " FROM " + table + " m" + g.pick("", " WHERE "+g.filter("m"))
	switch choice := g.IntN(4); {
	case choice == 0 && g.isLoose:
		return "SELECT DISTINCT YEAR(t), MONTH(t)" + rest + " ORDER BY t" + g.direction() + g.pick("", g.limit()), true
	case choice == 1 && g.isLoose:
		return "SELECT DISTINCT e.id, m.a FROM everywhere e JOIN " + table + " m ON m.r = e.id ORDER BY e.u" + g.direction() + ", m.a" + g.limit(), true
	}
	columns := "SELECT DISTINCT " + g.pick("MONTH(t)", "a + r", "d / 3", "DATE(t)", "LENGTH(s)", "a > 3", "LEFT(u, 2)", "IF(a > 2, d, NULL)") +
		", " + g.exactKey("m")
	if g.IntN(2) == 0 {
		return columns + rest, false
	}
	return columns + rest + " ORDER BY 1" + g.direction() + ", 2" + g.pick("", g.limit()), true
}

// window is mostly partitioned by a shard key.
func (g *strategyGenerator) window() (string, bool) {
	from := g.pick("long_k m", "long_k m", "by_k m", "filtered m", "long_k m JOIN everywhere e ON e.id = m.r", "everywhere e LEFT JOIN by_k m ON m.r = e.id")
	over := func() string {
		partition := " OVER (PARTITION BY " + g.pick("m.k", "m.k", "m.k", "m.a, m.k", "m.k, m.s", "m.k % 3", "m.a")
		return g.pick("RANK()"+partition+" ORDER BY m.d DESC)", "COUNT(*)"+partition+")", "SUM(m.d)"+partition+" ORDER BY m.t)",
			"LAG(m.a)"+partition+" ORDER BY m.id)", "MAX(m.a)"+partition+" ORDER BY m.id ROWS 2 PRECEDING)")
	}
	sql := "SELECT m.id, " + over() + " AS v" + g.pick("", "", ", "+over()+" AS w") + " FROM " + from + g.pick("", " WHERE "+g.filter("m"))
	switch g.IntN(5) {
	case 0:
		return "SELECT id, v FROM (" + sql + ") ranked WHERE v <= 2", false
	case 1:
		return "SELECT v FROM (" + sql + ") ranked ORDER BY v" + g.direction() + g.limit(), true
	case 2:
		return sql + " ORDER BY v" + g.direction() + ", m.id" + g.limit(), true
	default:
		return sql, false
	}
}

// search filters by MATCH, whose truth does not depend on a shard's other rows.
func (g *strategyGenerator) search() (string, bool) {
	table, terms := g.pick(searchedTables...), g.pick("apple", "+brick -cloud", "+delta +eagle", "clo*", "absent", "apple eagle")
	match := " WHERE MATCH (m.words) AGAINST ('" + terms + "' IN BOOLEAN MODE)" + g.pick("", " AND "+g.filter("m"))
	if g.IntN(2) == 0 {
		return "SELECT m.id FROM " + table + " m" + match + " ORDER BY m.id" + g.pick("", g.limit()), true
	}
	on, _ := g.link("o", "m")
	return "SELECT m.id, o.id FROM " + table + " m" + g.pick(" JOIN ", " LEFT JOIN ") + g.pick(strategyTables...) + " o ON " + on + match, false
}
